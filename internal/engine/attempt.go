package engine

import (
	"cmp"
	"errors"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
	"github.com/leasehold/leasehold/internal/store"
)

var (
	errInterrupted = errors.New("the context ended")
	errTooSlow     = errors.New("no reply in time for the TTL")
)

// freshShare divides the TTL. A grant that may be older than that is extended before its work starts.
const freshShare = 10

// A grant is an attempt's claim on keys. It becomes a lease only if every
// request was answered in time. A token that has been rolled back is never used
// again, so no late rollback can touch a later grant.
type grant struct {
	value  store.Value
	sent   time.Time // the keys last for the TTL from here
	fence  int64
	keys   []string
	parts  []store.Part
	handed bool // by a release

	writes []*store.Flight // to roll back
}

func (a *acquisition) attempt(scheduled bool) outcome {
	if a.Resumes {
		return a.resume()
	}
	if out := a.finishRollback(); out.err != nil {
		return out
	}
	w := a.waiter
	if w != nil {
		if g := a.accept(w.collect()); g != nil {
			return outcome{grant: g}
		}
		// Asking about one key is cheap. A large batch would have to be sent whole,
		// and then rolled back.
		if w.blocked && !w.service.Hands() {
			if out := a.checkIn(); out.err != nil || out.holders != nil && (w.coversAll || !scheduled) {
				return out
			}
		}
	}

	g := &a.grant
	*g = grant{sent: time.Now(), keys: a.keys, parts: a.parts}
	if w.hands() {
		g.value = w.value
	} else {
		g.value = a.newValue()
	}
	var out outcome
	switch {
	case a.limit > 0:
		out = a.takeSome(g)
	case len(a.parts) > 1:
		out = a.takeParts(g)
	default:
		_, out = a.write(g, store.Request{Verb: store.Take}, a.parts)
	}
	if out.standing.Bypassed && w.hands() && w.stands != nil {
		// After a loss its entry could be handed the keys again, and hide that. So it takes a new token.
		a.rollBack(g, false)
		return a.attempt(scheduled)
	}
	if out.holders == nil && out.err == nil {
		out.err = a.confirm(g)
	}
	if out.holders == nil && out.err == nil {
		g.handed, g.writes = out.standing.Handed, nil
		return outcome{grant: g}
	}
	if w != nil && out.holders != nil {
		w.refusedAt = g.sent
		w.refused(out)
	}
	a.rollBack(g, out.holders != nil)
	return out
}

// accept turns a notice into a grant, if it hands over the keys and is fresh.
// Their life counts from when the check-in that it names was sent, since the
// notice may have taken any time. Otherwise a take extends them, and waits for
// replicas.
func (a *acquisition) accept(n store.Notice) *grant {
	if n.Fence == 0 || a.Replicas > 0 {
		return nil
	}
	// Not from the epoch itself, since the wall clock may have stepped since then.
	refusedAt := a.waiter.refusedAt
	sent := refusedAt.Add(n.Stamp - refusedAt.Sub(a.client.lobby.epoch))
	if passed(sent.Add(a.TTL/freshShare)) || sent.Before(refusedAt) { // or a later take found the keys gone
		return nil
	}
	return &grant{value: a.waiter.value, sent: sent, fence: n.Fence, keys: a.keys, parts: a.parts, handed: true}
}

// write sends a request that takes keys for g.
func (a *acquisition) write(g *grant, r store.Request, parts []store.Part) (*store.Flight, outcome) {
	r.Value, r.TTL, r.Replicas, r.Place = g.value, a.TTL, a.Replicas, a.placeInTake()
	f, out := a.exchange(store.Ops(r, parts...), g.sent)
	if f != nil {
		g.writes = append(g.writes, f)
	}
	if out.err == nil {
		for i := range f.Ops {
			g.fence = max(g.fence, f.Ops[i].Fence)
		}
	}
	return f, out
}

func (a *acquisition) tooLate(sent time.Time) error {
	switch {
	case a.ctx.Err() != nil:
		return errInterrupted
	case passed(lifetime.Deadline(sent, a.TTL)):
		return errTooSlow
	}
	return nil
}

// exchange sends ops and sums up their results. With no error in the outcome,
// all have ended. The Flight is nil if it was too late to send anything.
func (a *acquisition) exchange(ops []store.Op, began time.Time) (*store.Flight, outcome) {
	return a.exchangeWith(a.client.store, ops, began)
}

func (a *acquisition) exchangeWith(s store.Store, ops []store.Op, began time.Time) (*store.Flight, outcome) {
	if err := a.tooLate(began); err != nil {
		return nil, outcome{err: err}
	}
	for i := range ops {
		ops[i].Caller = a.caller
	}
	f := s.Send(ops)
	if err := a.awaitLanding(s, f, a.withinOutage(lifetime.Deadline(began, a.TTL))); err != nil {
		f.Withdraw()
		return f, outcome{err: cmp.Or(a.tooLate(began), err)}
	}

	var out outcome
	for i := range f.Ops {
		switch op := &f.Ops[i]; {
		case op.Err == nil:
			if out.holders == nil {
				out.standing = op.Standing
			}
			out.holders = append(out.holders, op.Holders...)
		case !store.MayPass(op.Err):
			return f, outcome{err: op.Err}
		case out.err == nil || errors.Is(out.err, store.ErrWithdrawn):
			out.err = op.Err
		}
	}
	if out.holders != nil && ops[0].Verb == store.Take {
		out.err = nil // one refusal settles the matter, whatever befell the other parts
	}
	if out.err != nil {
		out.holders = nil
	}
	return f, out
}
