package lease

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// Inspect returns the holders of those keys that are held, in the order of
// keys. It includes locks that other libraries wrote.
func (c *Client) Inspect(ctx context.Context, keys []string) ([]Holder, error) {
	keys, err := distinctKeys(keys)
	if err != nil {
		return nil, err
	}
	found, err := c.holdersOf(ctx, keys)
	return holdersFrom(found), err
}

// List yields the holders of every lock that Leasehold wrote under the prefix,
// in no order. It scans every shard, and may miss a lock that is taken,
// released or moved during the scan. An error ends the sequence.
func (c *Client) List(ctx context.Context) iter.Seq2[Holder, error] {
	return func(yield func(Holder, error) bool) {
		if err := c.list(ctx, func(h Holder) bool { return yield(h, nil) }); err != nil {
			yield(Holder{}, err)
		}
	}
}

func (c *Client) list(ctx context.Context, yield func(Holder) bool) error {
	// A cluster node answers a plain client's SCAN with its own share, which
	// could pass for all the locks. It refuses a script.
	if _, err := c.holdersOf(ctx, []string{"list"}); err != nil {
		return err
	}
	scan, stop := c.untilClose(ctx)
	defer stop()

	type tenure struct{ key, token string }
	listed := map[tenure]bool{}
	for keys, err := range c.core.server.Scan(scan) {
		if err != nil {
			return cmp.Or(c.usable(ctx), failure(err))
		}
		holders, err := c.holdersOf(ctx, keys)
		if err != nil {
			return err
		}
		for _, h := range holders {
			if h.Token == "" || listed[tenure{h.Key, h.Token}] {
				continue
			}
			listed[tenure{h.Key, h.Token}] = true
			if !yield(holderFrom(h)) {
				return nil
			}
		}
	}
	return nil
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
	keys, err := distinctKeys([]string{key})
	if err != nil {
		return nil, err
	}
	var line store.WaitersResult
	err = c.query(ctx, func(ctx context.Context, s server) error {
		line = s.Waiters(ctx, time.Time{}, s.Split(keys))[0]
		return line.Err
	})
	if err != nil {
		return nil, err
	}
	for _, w := range line.Waiters {
		waiters = append(waiters, Waiter{Owner: w.Owner, Waited: w.Waited, KeyCount: w.KeyCount})
	}
	slices.SortStableFunc(waiters, func(a, b Waiter) int { return cmp.Compare(b.Waited, a.Waited) })
	return waiters, nil
}

// Break takes h's key away from h, and reports whether it did. It leaves the
// key alone if h no longer holds it, or if another library wrote it. Other
// holders of a shared key keep it. h must come from [Client.Inspect],
// [Client.List] or a [BusyError]: one that you build or decode yourself breaks
// nothing.
//
// If the lease is this Client's own, it ends with [ErrLost] before Break
// returns. Any other holder is told at once or, if that message is lost, at its
// next renewal. Either way it has no time to stop before the key's next holder
// starts. So break a lock only if its holder is dead, or if its writes check the fence.
func (c *Client) Break(ctx context.Context, h Holder) (bool, error) {
	if err := c.usable(ctx); err != nil || h.token == "" {
		return false, err
	}
	keys, err := distinctKeys([]string{h.Key})
	if err != nil {
		return false, err
	}
	request := store.BreakRequest{Value: store.ValueOf(h.token, ""), Receipt: c.core.server.IssueReceipt()}
	defer c.core.server.RecycleReceipt(request.Receipt)
	receiptEnds := time.Now().Add(store.ReceiptLife)
	var freed store.ReleaseResult
	err = c.query(ctx, func(ctx context.Context, s server) error {
		freed = s.Break(ctx, time.Time{}, request, s.Split(keys)[0])
		return freed.Err
	})
	// Even after an error the key is in doubt. Told any sooner, the holder
	// could start a minimum hold under a token that the caller does not have.
	for _, l := range c.calls.all() {
		l.loseBroken(h.token, h.Key)
	}
	switch {
	case err != nil:
		return false, err
	case freed.Gone != "" && passed(receiptEnds): // an earlier request may have broken it
		return false, unavailable(errNoReply)
	}
	return freed.Gone == "", nil
}

func (c *Client) holdersOf(ctx context.Context, keys []string) (holders []store.Holder, err error) {
	err = c.query(ctx, func(ctx context.Context, s server) (err error) {
		holders, err = look(ctx, time.Time{}, s, "", keys)
		return err
	})
	return holders, err
}

// query makes one request, outside any lease.
func (c *Client) query(ctx context.Context, send func(context.Context, server) error) error {
	if err := c.usable(ctx); err != nil {
		return err
	}
	sendCtx, stop := c.untilClose(ctx)
	defer stop()
	err := send(sendCtx, c.core.server)
	if err != nil && store.WorthRepeating(err) { // the server may have closed an idle connection
		err = send(sendCtx, c.core.server)
	}
	if err != nil {
		return cmp.Or(c.usable(ctx), failure(err))
	}
	return nil
}

// untilClose returns a context that also ends when Close is called.
func (c *Client) untilClose(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.core.pending.closing, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (c *Client) usable(ctx context.Context) error {
	if err := c.validate(); err != nil {
		return err
	}
	switch {
	case ctx == nil:
		return invalid("the context is nil")
	case c.core.pending.closing.Err() != nil:
		return ErrClosed
	case ctx.Err() != nil:
		return fmt.Errorf("lease: %w", interruption(ctx))
	}
	return nil
}
