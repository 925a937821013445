package lease

import (
	"context"
	"iter"
	"time"
)

// Inspect returns the holders of those keys that are held, in the order of
// keys. It includes locks that other libraries wrote.
func (c *Client) Inspect(ctx context.Context, keys []string) ([]Holder, error) {
	found, err := c.core().Inspect(ctx, keys)
	return holdersFrom(found), err
}

// List yields the holders of every lock that Leasehold wrote under the prefix,
// in no order. It scans every shard, and may miss a lock that is taken,
// released or moved during the scan. An error ends the sequence.
func (c *Client) List(ctx context.Context) iter.Seq2[Holder, error] {
	return func(yield func(Holder, error) bool) {
		for h, err := range c.core().List(ctx) {
			if !yield(holderFrom(h), err) {
				return
			}
		}
	}
}

// A Waiter is a caller that stands in line for a key.
type Waiter struct {
	Owner    string
	Waited   time.Duration // since it first stood in any line, by the server's clock
	KeyCount int           // how many keys its call asks for

	_ struct{} // so that fields can be added
}

// Waiters lists who waits for key, first in line first. A caller that wants
// several keys is listed only under the one that is keeping it out, unless it
// has waited through enough turns to reserve them all. Other libraries stand in
// no line, and are not listed.
func (c *Client) Waiters(ctx context.Context, key string) (waiters []Waiter, err error) {
	found, err := c.core().Waiters(ctx, key)
	for _, w := range found {
		waiters = append(waiters, Waiter{Owner: w.Owner, Waited: w.Waited, KeyCount: w.KeyCount})
	}
	return waiters, err
}

// Break takes h's key away from h, and reports whether it did. It leaves the
// key alone if h no longer holds it, or if another library wrote it. Other
// holders of a shared key keep it. h must come from [Client.Inspect],
// [Client.List] or a [BusyError]: one that you build or decode yourself breaks
// nothing.
//
// If the lease is this Client's own, it ends with [ErrLost] before Break
// returns. Any other holder finds out at its next renewal, and until then works
// on beside the key's next holder. So break a lock only if its holder is dead,
// or if its writes check the fence.
func (c *Client) Break(ctx context.Context, h Holder) (bool, error) {
	return c.core().Break(ctx, h.Key, h.token)
}
