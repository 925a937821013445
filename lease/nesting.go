package lease

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/protocol"
)

// This file keeps a caller that already holds a lease from waiting for ever:
// on its own keys, or on a reservation by a batch that is waiting for them.

type leaseKey struct{}

func (l *Lease) mark(ctx context.Context) context.Context {
	return context.WithValue(ctx, leaseKey{}, l)
}

func enclosingLease(ctx context.Context) *Lease {
	l, _ := ctx.Value(leaseKey{}).(*Lease)
	return l
}

// ownLeases yields the live leases that the caller's context comes from.
func (a *acquisition) ownLeases() iter.Seq[*Lease] {
	return func(yield func(*Lease) bool) {
		for l := a.outer; l != nil; l = l.outer {
			if l.Err() == nil && !yield(l) {
				return
			}
		}
	}
}

// refuseNesting compares names with this Client's leases. Another Client may
// have another prefix or server, so its leases count once their token is met.
func (a *acquisition) refuseNesting(holders []protocol.Holder) error {
	var relevant []*Lease
	for l := range a.ownLeases() {
		if l.client == a.client || slices.ContainsFunc(holders, func(h protocol.Holder) bool { return h.Token == l.Token() }) {
			relevant = append(relevant, l)
		}
	}
	if len(relevant) == 0 {
		return nil
	}
	own := func(key string) bool { return slices.ContainsFunc(relevant, func(l *Lease) bool { return l.has(key) }) }
	i := slices.IndexFunc(a.keys, own)
	if i < 0 || a.limit > 0 && slices.ContainsFunc(a.keys, func(key string) bool { return !own(key) }) {
		return nil
	}
	return fmt.Errorf("%w: %q", ErrNested, a.keys[i])
}

func (l *Lease) has(key string) bool {
	if l.sortedKeys.Load() == nil {
		l.sortedKeys.Store(new(slices.Sorted(slices.Values(l.keys))))
	}
	_, found := slices.BinarySearch(*l.sortedKeys.Load(), key)
	return found
}

// barges reports whether the caller ignores reservations.
func (a *acquisition) barges() bool {
	for range a.ownLeases() {
		return true
	}
	return a.courtesy.exhausted
}

// courtesy runs out once one waiter's reservation alone has kept the caller out
// for a TTL in all. That waiter may want a lease that the caller holds under
// some other context. A line that is merely long keeps changing its head.
type courtesy struct {
	reserver  protocol.Ticket
	keptOut   time.Duration
	lastSeen  time.Time // zero while a real holder is in the way, which pauses the count
	exhausted bool
}

func (c *courtesy) note(blocker protocol.Holder, ttl time.Duration) {
	switch {
	case blocker.ReservedBy == "":
		c.lastSeen = time.Time{}
		return
	case blocker.ReservedBy != c.reserver:
		c.reserver, c.keptOut = blocker.ReservedBy, 0
	case !c.lastSeen.IsZero():
		c.keptOut += time.Since(c.lastSeen)
	}
	c.lastSeen = time.Now()
	c.exhausted = c.exhausted || c.keptOut >= ttl
}
