package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// Inspect returns the holders of those keys that are held, in the order of keys.
func (c *Client) Inspect(ctx context.Context, keys []string) ([]store.Holder, error) {
	keys, err := distinctKeys(keys)
	if err != nil {
		return nil, err
	}
	return c.look(ctx, keys)
}

// List yields each lock under the prefix that Leasehold wrote.
func (c *Client) List(ctx context.Context) iter.Seq2[store.Holder, error] {
	return func(yield func(store.Holder, error) bool) {
		// A cluster node answers a plain client's SCAN with its own share, which
		// could pass for all the locks. It refuses a script.
		if _, err := c.look(ctx, []string{"list"}); err != nil {
			yield(store.Holder{}, err)
			return
		}
		scan, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(c.closing, stop)()

		listed := map[[2]string]bool{}
		for keys, err := range c.store.Scan(scan) {
			var holders []store.Holder
			if err == nil {
				holders, err = c.look(ctx, keys)
			} else if why := c.usable(ctx); why != nil {
				err = why
			} else {
				err = failure(err)
			}
			if err != nil {
				yield(store.Holder{}, err)
				return
			}
			for _, h := range holders {
				id := [...]string{h.Key, h.Token}
				if h.Token == "" || listed[id] {
					continue
				}
				listed[id] = true
				if !yield(h, nil) {
					return
				}
			}
		}
	}
}

// Waiters returns who stands in key's line, first in line first.
func (c *Client) Waiters(ctx context.Context, key string) ([]store.Waiter, error) {
	keys, err := distinctKeys([]string{key})
	if err != nil {
		return nil, err
	}
	ops, err := c.query(ctx, store.Request{Verb: store.Line}, keys)
	if err != nil {
		return nil, err
	}
	return slices.SortedStableFunc(slices.Values(ops[0].Waiters), func(a, b store.Waiter) int { return cmp.Compare(b.Waited, a.Waited) }), nil
}

// Break deletes key if token still holds it, and reports whether it did.
func (c *Client) Break(ctx context.Context, key, token string) (bool, error) {
	if err := c.usable(ctx); err != nil || token == "" {
		return false, err
	}
	keys, err := distinctKeys([]string{key})
	if err != nil {
		return false, err
	}
	receipt, receiptEnds := c.receipts.issue(), time.Now().Add(store.ReceiptLife)
	defer c.receipts.recycle(receipt)
	ops, err := c.query(ctx, store.Request{Verb: store.Release, Value: store.ValueOf(token, ""), Receipt: receipt}, keys)
	// Even after an error the key is in doubt. Told any sooner, the holder
	// could start a minimum hold under a token that the caller does not have.
	for _, l := range c.openCalls() {
		if l.hasStarted() && l.Token() == token && l.has(key) {
			l.lose(fmt.Errorf("%w: %q was broken", ErrLost, key))
		}
	}
	if err == nil && ops[0].Gone != "" && passed(receiptEnds) { // an earlier request may have broken it
		err = unavailable(errReleaseUnanswered)
	}
	return err == nil && ops[0].Gone == "", err
}

func (c *Client) look(ctx context.Context, keys []string) ([]store.Holder, error) {
	ops, err := c.query(ctx, store.Request{Verb: store.Look}, keys)
	if err != nil {
		return nil, err
	}
	held := map[string][]store.Holder{}
	for i := range ops {
		for _, h := range ops[i].Holders {
			held[h.Key] = append(held[h.Key], h)
		}
	}
	var holders []store.Holder
	for _, key := range keys {
		holders = append(holders, held[key]...)
	}
	return holders, nil
}

// query makes one request, outside any lease.
func (c *Client) query(ctx context.Context, r store.Request, keys []string) ([]store.Op, error) {
	if err := c.usable(ctx); err != nil {
		return nil, err
	}
	r.Caller = &ctx
	ops := store.Ops(r, c.store.Split(keys)...)
	err := c.complete(ctx, ops)
	if errors.Is(err, ErrUnavailable) && store.WorthRepeating(err) { // the server may have closed an idle connection
		ops = store.Ops(r, c.store.Split(keys)...)
		err = c.complete(ctx, ops)
	}
	return ops, err
}

// complete sends ops. With no error, all have ended.
func (c *Client) complete(ctx context.Context, ops []store.Op) error {
	f := c.store.Send(ops)
	defer f.Withdraw()
	select {
	case <-f.Landed():
	case <-ctx.Done():
		return c.usable(ctx)
	case <-c.closing.Done():
		return ErrClosed
	}
	for i := range ops {
		if err := ops[i].Err; err != nil {
			return failure(err)
		}
	}
	return nil
}

func (c *Client) usable(ctx context.Context) error {
	if err := c.validate(); err != nil {
		return err
	}
	switch {
	case ctx == nil:
		return Invalid("the context is nil")
	case c.closing.Err() != nil:
		return ErrClosed
	case ctx.Err() != nil:
		return fmt.Errorf("lease: %w", interruption(ctx))
	}
	return nil
}
