package store

import (
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// A Listener hears what the server tells a client's waiters. Notices can be
// late or lost. Its methods must not block.
type Listener interface {
	Notice(Notice)
	// Subscribed means that notices for waiters in slot, as Part has it, may have been missed until now.
	Subscribed(slot int)
	// Deaf means that the server will send none.
	Deaf(why error)
}

// A Notice tells the waiter that stands in line under Token to check in or, if
// Fence is above 0, that a release has handed it its keys. Those last for its
// TTL, from when the check-in that carried Stamp was sent.
type Notice struct {
	Token string
	Fence int64
	Stamp time.Duration
	Keys  []string // those that were handed over
}

// A subscriber passes notices to the listener, and news to the guard.
type subscriber struct {
	layout *atomic.Pointer[layout]
	guard  Guard

	listener atomic.Pointer[Listener] // nil until someone waits
	refusal  atomic.Pointer[Failure]  // why there will be no messages
	told     atomic.Bool              // the listener knows that
}

func (s *subscriber) attach(l Listener) {
	if s.listener.Load() == nil {
		s.listener.Store(&l)
		s.tellRefusal()
	}
}

func (s *subscriber) Live(channel string) {
	s.refusal.Store(nil)
	s.told.Store(false)
	if l := s.layout.Load(); channel == NewsChannel(l.prefix) {
		s.guard.Heard(News{Resumed: true})
	} else {
		(*s.listener.Load()).Subscribed(l.slotOf(channel))
	}
}

func (s *subscriber) Message(channel, payload string) {
	if prefix := s.layout.Load().prefix; channel == NewsChannel(prefix) {
		s.guard.Heard(parseNews(payload, prefix))
	} else {
		s.notify(*s.listener.Load(), payload)
	}
}

// notify takes one notice from each line: a token, and for a grant its fence, its
// stamp and the length of each key. Those keys follow, run together on a line of their own.
func (s *subscriber) notify(listener Listener, payload string) {
	l := s.layout.Load()
	for payload != "" {
		var line string
		line, payload, _ = strings.Cut(payload, "\n")
		token, rest, _ := strings.Cut(line, " ")
		var numbers []int64
		for field := range strings.FieldsSeq(rest) {
			number, err := strconv.ParseInt(field, 10, 64)
			if err != nil {
				return
			}
			numbers = append(numbers, number)
		}

		n := Notice{Token: token}
		if len(numbers) > 2 {
			for _, length := range numbers[2:] {
				if length < 1 || length > int64(len(payload)) {
					return
				}
				n.Keys = append(n.Keys, strings.TrimPrefix(payload[:length], l.prefix))
				payload = payload[length:]
			}
			payload = strings.TrimPrefix(payload, "\n")
			// Under learned slots the fence comes from another counter, so the waiter must ask.
			if !l.learned {
				n.Fence, n.Stamp = numbers[0], time.Duration(numbers[1])
			}
		}
		listener.Notice(n)
	}
}

func (s *subscriber) Refused(err error) bool {
	failure := Classify(err)
	lasting := failure.Class != Passing
	if lasting {
		s.refusal.Store(failure)
		s.tellRefusal()
	}
	return lasting
}

func (s *subscriber) tellRefusal() {
	if listener, why := s.listener.Load(), s.refusal.Load(); listener != nil && why != nil && !s.told.Swap(true) {
		(*listener).Deaf(why)
	}
}
