package lease

import (
	"context"
	"fmt"
	"iter"

	"github.com/leasehold/leasehold/internal/protocol"
)

// Inspect returns the holders of those keys that are held, in the order of
// keys. It includes locks that other libraries wrote.
func (c *Client) Inspect(ctx context.Context, keys []string) ([]Holder, error) {
	keys, err := distinctKeys(keys)
	if err != nil {
		return nil, err
	}
	return c.look(ctx, keys)
}

// List yields, in no order, each lock under the prefix that Leasehold wrote.
// It scans every shard, so a lock that is taken, released or moved meanwhile
// may be missed. An error ends the sequence.
func (c *Client) List(ctx context.Context) iter.Seq2[Holder, error] {
	return func(yield func(Holder, error) bool) {
		// A cluster node answers a plain client's SCAN with its own share, which
		// could pass for all the locks. It refuses a script.
		if _, err := c.look(ctx, []string{"list"}); err != nil {
			yield(Holder{}, err)
			return
		}
		listed := map[string]bool{}
		for keys, err := range c.conn.Scan(ctx) {
			var holders []Holder
			if err != nil {
				err = queryFailure(ctx, err)
			} else {
				holders, err = c.look(ctx, keys)
			}
			if err != nil {
				yield(Holder{}, err)
				return
			}
			for _, h := range holders {
				if h.token == "" || listed[h.Key] {
					continue
				}
				listed[h.Key] = true
				if !yield(h, nil) {
					return
				}
			}
		}
	}
}

// Break deletes h's key if Leasehold wrote it and h still holds it, and reports
// whether it did. h must come from Inspect, List or a [BusyError].
//
// If this Client has handed out that lease, it ends before Break returns. Any
// other holder learns at its next renewal, and until then shares the key with
// its successor. So break only the locks of holders that are dead or fenced.
func (c *Client) Break(ctx context.Context, h Holder) (bool, error) {
	if err := c.usable(ctx); err != nil || h.token == "" {
		return false, err
	}
	keys, err := distinctKeys([]string{h.Key})
	if err != nil {
		return false, err
	}
	ops, err := c.query(ctx, protocol.Request{Verb: protocol.Release, Value: protocol.ValueOf(h.token, "")}, keys)
	// Even after an error the key is in doubt. Told any sooner, the holder
	// could start a minimum hold under a token that h does not have.
	for _, call := range c.openCalls() {
		if l := call.lease.Load(); l != nil && l.Token() == h.token && l.has(h.Key) {
			l.lose(fmt.Errorf("%w: %q was broken", ErrLost, h.Key))
		}
	}
	return err == nil && ops[0].Gone == "", err
}

func (c *Client) look(ctx context.Context, keys []string) ([]Holder, error) {
	ops, err := c.query(ctx, protocol.Request{Verb: protocol.Look}, keys)
	if err != nil {
		return nil, err
	}
	held := map[string]protocol.Holder{}
	for i := range ops {
		for _, h := range ops[i].Holders {
			held[h.Key] = h
		}
	}
	var holders []Holder
	for _, key := range keys {
		if h, ok := held[key]; ok {
			holders = append(holders, holderFrom(h))
		}
	}
	return holders, nil
}

// query makes one request, outside any lease.
func (c *Client) query(ctx context.Context, r protocol.Request, keys []string) ([]protocol.Op, error) {
	if err := c.usable(ctx); err != nil {
		return nil, err
	}
	f := c.conn.Send(protocol.Ops(r, c.conn.Split(keys)...))
	defer f.Withdraw()
	select {
	case <-f.Landed():
	case <-ctx.Done():
		return nil, queryFailure(ctx, ctx.Err())
	case <-c.closing.Done():
		return nil, ErrClosed
	}
	for i := range f.Ops {
		if err := f.Ops[i].Err; err != nil {
			return nil, failure(err)
		}
	}
	return f.Ops, nil
}

func (c *Client) usable(ctx context.Context) error {
	if err := c.validate(); err != nil {
		return err
	}
	switch {
	case ctx == nil:
		return invalid("the context is nil")
	case c.closing.Err() != nil:
		return ErrClosed
	case ctx.Err() != nil:
		return queryFailure(ctx, ctx.Err())
	}
	return nil
}

func queryFailure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return fmt.Errorf("lease: %w", interruption(ctx))
	}
	return failure(err)
}
