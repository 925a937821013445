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

// refuseNesting goes by tokens, not names, so it is right across Clients,
// prefixes and servers.
func (a *acquisition) refuseNesting(holders []protocol.Holder) error {
	var inTheWay []*Lease
	var key string
	for l := range a.ownLeases() {
		if i := slices.IndexFunc(holders, func(h protocol.Holder) bool { return h.Token == l.Token() }); i >= 0 {
			inTheWay, key = append(inTheWay, l), holders[i].Key
		}
	}
	if len(inTheWay) == 0 || a.limit > 0 && !covers(inTheWay, a.keys) {
		return nil
	}
	return fmt.Errorf("%w: %q", ErrNested, key)
}

func covers(leases []*Lease, keys []string) bool {
	held := map[string]bool{}
	for _, l := range leases {
		for _, key := range l.keys {
			held[key] = true
		}
	}
	return !slices.ContainsFunc(keys, func(key string) bool { return !held[key] })
}

// barges reports whether the caller ignores reservations.
func (a *acquisition) barges() bool {
	for range a.ownLeases() {
		return true
	}
	return a.courtesy.exhausted
}

// courtesy runs out once one waiter's reservation alone has kept the caller
// out for a TTL. That waiter may want a lease that the caller holds under some
// other context. A line that is merely long keeps changing its head.
type courtesy struct {
	reserver  protocol.Ticket
	since     time.Time
	exhausted bool
}

func (c *courtesy) note(blocker protocol.Holder, ttl time.Duration) {
	if blocker.ReservedBy != c.reserver {
		c.reserver, c.since = blocker.ReservedBy, time.Now()
	}
	if c.reserver != "" && time.Since(c.since) >= ttl {
		c.exhausted = true
	}
}
