package lease

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/leasehold/leasehold/internal/protocol"
)

const maxHolders = 100

var (
	errInterrupted = errors.New("the context ended")
	errTooSlow     = errors.New("no reply in time for the TTL")
)

// A grant is an attempt's claim on keys. It becomes a lease only if every
// request was answered in time. Each attempt has a fresh token, so no late
// rollback can touch a later grant.
type grant struct {
	value protocol.Value
	sent  time.Time // the keys last for a TTL from here, at least
	fence int64
	keys  []string
	parts []protocol.Part

	writes []*protocol.Flight // to roll back
}

func (a *acquisition) attempt() outcome {
	if out := a.finishRollback(); out.err != nil {
		return out
	}
	if w := a.waiter; w != nil {
		w.forgetWakeUp()
		// Asking about one key is cheap. A batch of several parts would have
		// to be sent whole, and then rolled back.
		if w.isBlocked() && (len(a.parts) > 1 || passed(w.checkInAt)) {
			if out := a.checkIn(); out.holders != nil || out.err != nil {
				return out
			}
		}
	}

	g := &grant{value: protocol.NewValue(a.owner), sent: time.Now()}
	var out outcome
	if a.limit > 0 {
		out = a.takeSome(g)
	} else {
		out = a.takeAll(g)
	}
	if out.grant != nil {
		if err := a.confirm(g); err != nil {
			out = outcome{err: err}
		}
	}
	if out.grant == nil {
		a.rollBack(g)
	}
	g.writes = nil
	return out
}

func (a *acquisition) takeAll(g *grant) outcome {
	place := a.place()
	f, out := a.write(g, protocol.Request{Verb: protocol.Take, Place: place}, a.parts)
	if a.waiter != nil {
		a.waiter.afterTake(f, out.holders, place.Barge)
	}
	if out.holders != nil || out.err != nil {
		return out
	}
	g.keys, g.parts = a.keys, a.parts
	return outcome{grant: g}
}

// write sends a request that takes keys for g.
func (a *acquisition) write(g *grant, r protocol.Request, parts []protocol.Part) (*protocol.Flight, outcome) {
	r.Value, r.TTL, r.Replicas = g.value, a.ttl, a.replicas
	f, out := a.exchange(protocol.Ops(r, parts...), g.sent)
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

// confirm finishes a grant. Each slot has its own fence counter, so a lease
// over several must raise them all to its fence, or a later one could get less.
func (a *acquisition) confirm(g *grant) error {
	if protocol.SpanSlots(g.parts) {
		raise := protocol.Request{Verb: protocol.Renew, Value: g.value, TTL: a.ttl, Replicas: a.replicas, RaiseFence: g.fence}
		f, out := a.exchange(protocol.Ops(raise, g.parts...), g.sent)
		if out.err != nil {
			return out.err
		}
		for i := range f.Ops {
			if key := f.Ops[i].Gone; key != "" {
				return fmt.Errorf("%q vanished as it was being granted", key)
			}
		}
	}
	return a.tooLate(g.sent)
}

// deadlineFrom returns when the watchdog would lose a lease asked for at sent.
func (a *acquisition) deadlineFrom(sent time.Time) time.Time { return sent.Add(a.ttl - a.ttl/5) }

func (a *acquisition) tooLate(sent time.Time) error {
	switch {
	case a.ctx.Err() != nil:
		return errInterrupted
	case passed(a.deadlineFrom(sent)):
		return errTooSlow
	}
	return nil
}

// exchange sends ops and sums up their results. With no error in the outcome,
// all have ended. The Flight is nil if it was too late to send anything.
func (a *acquisition) exchange(ops []protocol.Op, began time.Time) (*protocol.Flight, outcome) {
	if err := a.tooLate(began); err != nil {
		return nil, outcome{err: err}
	}
	f := a.client.conn.Send(ops)
	a.stray = nil
	if !a.client.await(f.Landed(), a.ctx.Done(), a.withinOutage(a.deadlineFrom(began))) {
		f.Withdraw()
		a.stray = f
		return f, outcome{err: cmp.Or(a.tooLate(began), errTooSlow)}
	}

	var out outcome
	for i := range f.Ops {
		switch op := &f.Ops[i]; {
		case op.Err == nil:
			out.holders = append(out.holders, op.Holders...)
		case !protocol.Transient(op.Err):
			return f, outcome{err: op.Err}
		case out.err == nil || errors.Is(out.err, protocol.ErrWithdrawn):
			out.err = op.Err
		}
	}
	if out.holders != nil && ops[0].Verb == protocol.Take {
		out.err = nil // one refusal settles the matter, whatever befell the other parts
	}
	if out.err != nil {
		out.holders = nil
	}
	return f, out
}
