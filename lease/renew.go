package lease

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/leasehold/leasehold/internal/protocol"
	"github.com/leasehold/leasehold/watchdog"
)

// A heldPart is the keys of a lease that one script renews. Each has its own
// deadline, so a slow shard makes nobody renew the other parts again.
type heldPart struct {
	protocol.Part
	lease   *Lease
	item    *watchdog.Item[*heldPart]
	renewal atomic.Pointer[protocol.Op] // the latest, until it ends
	lastErr error                       // since the last confirmed renewal; guarded by lease.mu
}

func (c *Client) renew(_ context.Context, due []watchdog.Renewal[*heldPart]) {
	ops := make([]protocol.Op, 0, len(due))
	for _, r := range due {
		p, l := r.Value, r.Value.lease
		// A second renewal behind one that has not even left would only add load.
		if earlier := p.renewal.Load(); earlier != nil && earlier.Queued() || l.Err() != nil {
			continue
		}
		ops = append(ops, protocol.Op{
			Request: protocol.Request{Verb: protocol.Renew, Value: l.value, TTL: l.settings.ttl, Replicas: l.settings.replicas},
			Part:    p.Part,
			Notify:  func(op *protocol.Op) { p.renewed(op, r) },
		})
		p.renewal.Store(&ops[len(ops)-1])
	}
	c.conn.Send(ops)
}

func (p *heldPart) renewed(op *protocol.Op, r watchdog.Renewal[*heldPart]) {
	p.renewal.CompareAndSwap(op, nil)
	l := p.lease
	if op.Gone != "" {
		l.lose(keyGone(op.Gone))
		return
	}
	r.Done(op.Err)

	l.mu.Lock()
	defer l.mu.Unlock()
	p.lastErr = op.Err
	// Tries come fast, and for every part: one report a renewal period is enough.
	if age := time.Since(l.granted); op.Err != nil && l.endedAt.IsZero() && age >= l.quietUntil {
		l.quietUntil = age + l.settings.ttl/3
		err := failure(op.Err)
		l.observe(RenewalFailed, err)
		l.client.warn("lease renewal failed", l.settings.name, err)
	}
}

func (p *heldPart) expired() { p.lease.checkClock() }

// unrenewed quotes the last error without wrapping it: a loss must not match
// ErrUnavailable, or a context's error. The caller holds lease.mu.
func (p *heldPart) unrenewed() error {
	why := "no reply came, or this process was paused"
	if p.lastErr != nil {
		why = serverError{p.lastErr}.Error()
	}
	return fmt.Errorf("%w: %q was not renewed within 80%% of its %v TTL: %s", ErrLost, p.Keys[0], p.lease.settings.ttl, why)
}
