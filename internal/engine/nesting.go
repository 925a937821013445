package engine

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// This file keeps a caller that already holds a lease from waiting for ever:
// on its own keys, or on a reservation by a batch that is waiting for them.

type leaseKey struct{}

// A marked context tells the calls made under it which lease they are inside.
type marked struct {
	context.Context
	lease *Lease
}

func (m *marked) Value(key any) any {
	if key == (leaseKey{}) {
		return m.lease
	}
	return m.Context.Value(key)
}

func enclosingLease(ctx context.Context) *Lease {
	l, _ := ctx.Value(leaseKey{}).(*Lease)
	return l
}

// withOuter yields l, which may be nil, and the leases that it is inside, if they are live.
func (l *Lease) withOuter() iter.Seq[*Lease] {
	return func(yield func(*Lease) bool) {
		for l := l; l != nil; l = l.outer {
			if l.Err() == nil && !yield(l) {
				return
			}
		}
	}
}

// refuseNesting compares names with this Client's leases. Another Client may
// have another prefix or server, so its leases count once their token is met.
func (a *acquisition) refuseNesting(holders []store.Holder) error {
	var relevant []*Lease
	for l := range a.outer.withOuter() {
		if l.client == a.client || slices.ContainsFunc(holders, func(h store.Holder) bool { return h.Token == l.Token() }) {
			relevant = append(relevant, l)
		}
	}
	if len(relevant) == 0 {
		return nil
	}
	own := func(key string) bool { return slices.ContainsFunc(relevant, func(l *Lease) bool { return l.has(key) }) }
	i := slices.IndexFunc(a.keys, own)
	switch {
	case i < 0:
		return nil
	case a.limit == 0 || !slices.ContainsFunc(a.keys, func(key string) bool { return !own(key) }):
		return fmt.Errorf("%w: %q", ErrNested, a.keys[i])
	case a.Permits > 1: // they would admit it
		a.keys = slices.DeleteFunc(slices.Clone(a.keys), own)
	}
	return nil
}

// mayJump reports whether a waiter that keeps the caller out is itself in line
// for one of the caller's keys, and so cannot go first.
func (a *acquisition) mayJump(holders []store.Holder) bool {
	i := slices.IndexFunc(holders, func(h store.Holder) bool { return h.ReservedBy != "" })
	if i < 0 {
		return false
	}
	if a.suspect != nil && a.suspect.jumps.Load() {
		return true
	}
	for l := range a.outer.withOuter() {
		ask := store.Request{Verb: store.Wants, Rival: holders[i].ReservedBy}
		f, out := a.exchangeWith(l.client.store, store.Ops(ask, l.storeParts()...), time.Now())
		for i := 0; out.err == nil && i < len(f.Ops); i++ {
			if f.Ops[i].Wanted {
				return true
			}
		}
	}
	return false
}
