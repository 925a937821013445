package lease

import "sync"

const mailboxCapacity = 65536

// A mailbox runs the caller's code in order, apart from the code that keeps
// leases alive. Its goroutine lives only while there is mail.
type mailbox struct {
	mu      sync.Mutex
	pending []func()
	emptied chan struct{} // set while the goroutine runs
	closed  bool
}

// post never blocks. It drops f if the mailbox is full or closed.
func (m *mailbox) post(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed || len(m.pending) == mailboxCapacity {
		return
	}
	m.pending = append(m.pending, f)
	if m.emptied == nil {
		m.emptied = make(chan struct{})
		go m.deliver()
	}
}

func (m *mailbox) deliver() {
	for batch := m.take(); batch != nil; batch = m.take() {
		for _, f := range batch {
			f()
		}
	}
}

func (m *mailbox) take() []func() {
	m.mu.Lock()
	defer m.mu.Unlock()
	batch := m.pending
	m.pending = nil
	if batch == nil {
		close(m.emptied)
		m.emptied = nil
	}
	return batch
}

// close refuses new mail, and waits for the rest until giveUp is closed.
func (m *mailbox) close(giveUp <-chan struct{}) {
	m.mu.Lock()
	m.closed = true
	emptied := m.emptied
	m.mu.Unlock()
	if emptied != nil {
		select {
		case <-emptied:
		case <-giveUp:
		}
	}
}
