package sim

import (
	"slices"

	"github.com/leasehold/leasehold/internal/store"
)

// A question is a request whose reply says whether keys still have a token.
type question int

const (
	renewal question = iota
	release          // or a swap, which ends the token too
)

// An answer is Redis's reply, whatever it said, to a question.
type answer struct {
	to            question
	keys          []string
	sent, arrived moment
}

// A witness is a store that records the answers which reach its client.
type witness struct {
	store.Store
	world *world
}

func (s witness) Send(ops []store.Op) *store.Flight {
	w, sent := s.world, s.world.now()
	for i := range ops {
		op := &ops[i]
		q, subject, notify := release, op.Value, op.Notify
		switch op.Verb {
		case store.Release:
		case store.Renew:
			q = renewal
		case store.Swap:
			subject = op.Former
		default:
			continue
		}
		op.Notify = func(op *store.Op) {
			if op.Err == nil {
				w.noteAnswer(subject.Token(), answer{q, op.Keys, sent, w.now()})
			}
			if notify != nil {
				notify(op)
			}
		}
	}
	return s.Store.Send(ops)
}

func (w *world) noteAnswer(token string, a answer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answers[token] = append(w.answers[token], a)
}

// answered returns when the first answer came to a lease's renewal or release of key that was sent
// from a moment on, or never.
func (h *history) answered(c *call, q question, key string, since moment) moment {
	for _, a := range h.answers[c.token] {
		if a.to == q && a.sent >= since && slices.Contains(a.keys, key) {
			return a.arrived
		}
	}
	return never
}
