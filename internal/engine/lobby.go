package engine

import (
	"container/list"
	"sync"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// A lobby holds a Client's waiters. It passes them their notices, and lets
// those that want the same single key share their check-ins.
type lobby struct {
	epoch    time.Time // stamps count from here
	giveBack func(store.Notice)
	deaf     func(why error)

	mu      sync.Mutex
	waiters map[string]*waiter // by token; nil once the token is a lease's, whose notice may yet come
	parties map[string]*party  // by key
}

// A party is the waiters for one key, oldest first. They have one presence on
// the server, and only the oldest checks in, so a long line costs no more than
// a short one.
type party struct {
	members   list.List
	checkInAt time.Time
	troubled  bool // a request failed or found no line, so the members fend for themselves
	rallied   bool // since the last refusal
}

func newLobby(giveBack func(store.Notice), deaf func(error)) *lobby {
	return &lobby{epoch: time.Now(), giveBack: giveBack, deaf: deaf, waiters: map[string]*waiter{}, parties: map[string]*party{}}
}

// Notice implements [store.Listener]. An entry can outlive its waiter, as when
// it leaves while its slot is moving. What it is handed goes straight back.
func (l *lobby) Notice(n store.Notice) {
	l.mu.Lock()
	w, known := l.waiters[n.Token]
	if w != nil {
		if n.Fence >= w.notice.Fence {
			w.notice = n
		}
		w.alert()
	}
	l.mu.Unlock()
	if !known && n.Keys != nil {
		l.giveBack(n)
	}
}

// Reconnected implements [store.Listener].
func (l *lobby) Reconnected() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range l.waiters {
		if w != nil && !w.isFollower() {
			w.alert()
		}
	}
}

// Deaf implements [store.Listener].
func (l *lobby) Deaf(why error) { l.deaf(why) }

// enrol sends notices for value, and no longer for its former one, to w.
func (l *lobby) enrol(w *waiter, value store.Value) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remove(w, true)
	w.value, w.notice = value, store.Notice{}
	l.waiters[value.Token()] = w
}

// dismiss ends w's wait. With leased, its token lives on until forget.
func (l *lobby) dismiss(w *waiter, leased bool) {
	if w.value == "" {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.party != nil && leased && !w.woken && w.settings.Permits > 1 {
		w.party.rally(w.settings.Permits)
	}
	// A waiter that got the key unbidden says nothing of whether its party is still in line.
	l.remove(w, leased && !w.woken)
	if leased {
		l.waiters[w.value.Token()] = nil
	}
}

func (l *lobby) forget(token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.waiters, token)
}

func (l *lobby) remove(w *waiter, successorChecksIn bool) {
	if w.value != "" {
		delete(l.waiters, w.value.Token())
	}
	p := w.party
	if p == nil {
		return
	}
	led := !w.isFollower()
	p.members.Remove(w.member)
	w.party, w.member = nil, nil
	switch {
	case p.members.Len() == 0:
		delete(l.parties, w.partyKey)
	case led && successorChecksIn:
		p.members.Front().Value.(*waiter).alert()
	case led:
		p.members.Front().Value.(*waiter).stir()
	}
}

// seat records that w has checked in.
func (l *lobby) seat(w *waiter, lapsed bool) {
	if w.service != store.HandKey {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	key := w.parts[0].Keys[0]
	p := l.parties[key]
	// A waiter that has the key may have missed its notice. A newcomer to a busy
	// key proves nothing, since its refusal often comes just ahead of that.
	if holder := l.waiters[w.blocker.Token]; holder != nil && w.party != nil {
		holder.alert()
	}
	if p != nil && lapsed {
		p.alertAll(w)
	}
	if w.partyKey == "" {
		return
	}
	if p == nil {
		p = &party{}
		l.parties[key] = p
	}
	if w.party == nil {
		before := p.members.Back()
		for before != nil && before.Value.(*waiter).rank > w.ticket {
			before = before.Prev()
		}
		if w.party, w.rank = p, w.ticket; before == nil {
			w.member = p.members.PushFront(w)
		} else {
			w.member = p.members.InsertAfter(w, before)
		}
	}
	p.troubled, p.rallied = false, false
	if !w.isFollower() {
		p.checkInAt = w.checkInAt
	}
}

// trouble records that w's request failed, so its party's entries may lapse.
func (l *lobby) trouble(w *waiter) {
	if w.service != store.HandKey {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.parties[w.parts[0].Keys[0]]; p != nil {
		p.checkInAt = w.checkInAt
		if !p.troubled {
			p.troubled = true
			p.alertAll(w)
		}
	}
}

// rally alerts those who may share a key that came with no notice. Theirs may be
// lost too, and they would otherwise find out one after another.
func (p *party) rally(permits int) {
	for m := p.members.Front(); !p.rallied && m != nil && permits > 1 && m.Value.(*waiter).settings.Permits > 1; m = m.Next() {
		m.Value.(*waiter).alert()
		permits--
	}
	p.rallied = true
}

func (p *party) alertAll(except *waiter) {
	for member := p.members.Front(); member != nil; member = member.Next() {
		if w := member.Value.(*waiter); w != except {
			w.alert()
		}
	}
}

// follows reports whether w has no reason to send anything itself.
func (l *lobby) follows(w *waiter) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return w.isFollower() && !w.alerted && !w.party.troubled
}

// nextTurn returns when w should next ask, at latest by until, and a channel
// that signals when that may have changed.
func (l *lobby) nextTurn(w *waiter, until time.Time) (<-chan struct{}, time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.signal == nil {
		w.signal = make(chan struct{}, 1)
	}
	switch {
	case w.alerted:
		return nil, time.Time{}
	case w.party == nil || w.party.troubled:
		return w.signal, earlier(until, w.checkInAt)
	case w.isFollower():
		return w.signal, until
	}
	return w.signal, earlier(until, w.party.checkInAt)
}

// collect takes w's latest notice, if it has one.
func (l *lobby) collect(w *waiter) (n store.Notice) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n, w.notice, w.alerted = w.notice, store.Notice{}, false
	return n
}

// The rest need the lobby's mutex.

func (w *waiter) isFollower() bool { return w.party != nil && w.party.members.Front() != w.member }

// alert makes w ask at once.
func (w *waiter) alert() {
	w.alerted = true
	w.stir()
}

// stir makes w look at the time of its next turn again.
func (w *waiter) stir() {
	select {
	case w.signal <- struct{}{}:
	default:
	}
}
