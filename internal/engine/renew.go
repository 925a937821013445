package engine

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/watchdog"
)

// A heldPart is the keys of a lease that one operation renews. Each has its own
// deadline, so a slow shard makes nobody renew the other parts again.
type heldPart struct {
	lease   *Lease
	renewal atomic.Pointer[store.Op] // the latest, until it ends

	// Guarded by lease.mu.
	store.Part
	freed   int // of Keys, by ReleaseKeys
	item    *watchdog.Item[*heldPart]
	lastErr error // since the last confirmed renewal
}

func (c *Client) renewDue(_ context.Context, due []watchdog.Renewal[*heldPart]) {
	ops := make([]store.Op, 0, len(due))
	for _, r := range due {
		// A second renewal behind one that has not even left would only add load.
		if earlier := r.Value.renewal.Load(); earlier != nil && earlier.Queued() || r.Value.lease.Err() != nil {
			continue
		}
		ops = ops[:len(ops)+1]
		r.Value.prepare(&ops[len(ops)-1], r)
	}
	c.store.Send(ops)
}

func (p *heldPart) prepare(op *store.Op, r watchdog.Renewal[*heldPart]) {
	l := p.lease
	op.Request = store.Request{Verb: store.Renew, Value: l.value, TTL: l.settings.TTL, Replicas: l.settings.Replicas, Caller: &l.caller}
	op.Part, op.Notify = p.current(), func(op *store.Op) { p.renewed(op, r) }
	p.renewal.Store(op)
}

func (p *heldPart) renewed(op *store.Op, r watchdog.Renewal[*heldPart]) {
	p.renewal.CompareAndSwap(op, nil)
	l := p.lease
	for _, key := range append(op.Missing, op.Gone) {
		if key != "" && (l.index.Load() == nil || l.has(key)) {
			l.lose(keyGone(key))
			return
		}
	}
	r.Done(op.Err)

	l.mu.Lock()
	defer l.mu.Unlock()
	p.lastErr = op.Err
	// Tries come fast, and for every part: one report a renewal period is enough.
	if age := time.Since(l.granted); op.Err != nil && !l.ended && age >= l.quietUntil {
		l.quietUntil = age + l.settings.TTL/3
		err := failure(op.Err)
		l.observe(RenewalFailed, err)
		l.client.warn("lease renewal failed", l.settings.Name, err)
	}
}

func (p *heldPart) expired() { p.lease.checkClock() }

// unrenewed quotes the last error without wrapping it: a loss must not match
// ErrUnavailable, or a context's error. The caller holds lease.mu.
func (p *heldPart) unrenewed() error {
	l, why := p.lease, "no reply came, or this process was paused"
	if p.lastErr != nil {
		why = p.lastErr.Error()
	}
	return fmt.Errorf("%w: %q was not renewed within 80%% of its %v TTL: %s", ErrLost, p.currentLocked().Keys[0], l.settings.TTL, why)
}
