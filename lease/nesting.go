package lease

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

// enclosing yields the live leases that the caller is inside, innermost first.
func (r *request) enclosing() iter.Seq[*Lease] {
	return func(yield func(*Lease) bool) {
		for l := r.outer; l != nil; l = l.outer {
			if l.Err() == nil && !yield(l) {
				return
			}
		}
	}
}

// refuseNesting compares names with this Client's leases. Another Client may
// have another prefix or server, so its leases count once their token is met.
func (r *request) refuseNesting(holders []store.Holder) error {
	var relevant []*Lease
	for l := range r.enclosing() {
		if l.core == r.core || slices.ContainsFunc(holders, func(h store.Holder) bool { return h.Token == l.Token() }) {
			relevant = append(relevant, l)
		}
	}
	if len(relevant) == 0 {
		return nil
	}
	own := func(key string) bool { return slices.ContainsFunc(relevant, func(l *Lease) bool { return l.has(key) }) }
	if r.limit == 0 {
		if i := slices.IndexFunc(r.keys, own); i >= 0 {
			return fmt.Errorf("%w: %q", ErrNested, r.keys[i])
		}
		return nil
	}

	first := r.keys[0]
	isNew := func(l *Lease) bool { return !slices.Contains(r.avoided, l) }
	if r.permits > 1 && slices.ContainsFunc(relevant, isNew) { // they would admit it
		r.avoided = relevant
		r.exclude(own)
	}
	for i := 0; r.reach(i+1) > i; i++ {
		if !own(r.keys[i]) {
			return nil
		}
	}
	return fmt.Errorf("%w: %q", ErrNested, first)
}

// awaitedBy reports whether a waiter is in line for one of the keys that the caller
// holds. If so, it cannot go first.
func (r *request) awaitedBy(ctx context.Context, by time.Time, waiter store.Entry) bool {
	for l := range r.enclosing() {
		for _, result := range l.core.server.InLine(ctx, by, waiter, l.remainingParts()) {
			if result.Err == nil && result.Found {
				return true
			}
		}
	}
	return false
}
