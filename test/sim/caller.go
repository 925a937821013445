package sim

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

var errWork = errors.New("the work failed")

// call makes a request through the seat's present client, and records what happens.
func (s *seat) call(r request) *call {
	p := s.process.Load()
	p.link.AwaitResume()
	return p.call(s.world.ctx, r, nil)
}

// probe asks for a key in each slot that nobody else wants.
func (s *seat) probe() {
	keys := s.world.keys(s.world.slots)
	for i := range keys {
		keys[i] = "probe-" + keys[i]
	}
	s.call(request{verb: do, keys: keys, policy: retry.Constant(100 * ms), probes: true})
}

func (p *process) call(ctx context.Context, r request, outer *call) *call {
	w := p.world
	r.ttl = cmp.Or(r.ttl, w.ttl)
	if w.seldomPolls && r.minHold == 0 && !r.probes { // a policy would make that wait
		r.policy = retry.Constant(5 * time.Second)
	}
	c := &call{
		request: r, client: p.life, outer: outer, began: w.now(),
		cancelled: never, returned: never, granted: never, told: never, workEnded: never, ended: never, handedOff: never,
	}
	w.mu.Lock()
	c.id, w.calls = len(w.calls), append(w.calls, c)
	w.mu.Unlock()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.ctx = ctx
	switch {
	case r.cancelAfter < 0:
		cancel()
		c.cancelled = c.began
	case r.cancelAfter > 0:
		defer time.AfterFunc(r.cancelAfter, cancel).Stop()
		c.cancelled = c.began + r.cancelAfter
	}

	work := func(ctx context.Context, l *lease.Lease) error { return p.work(ctx, l, c) }
	switch r.verb {
	case do:
		c.err = p.client.Do(ctx, r.keys, work, p.options(c)...)
	case doSome:
		c.err = p.client.DoSome(ctx, r.keys, r.limit, work, p.options(c)...)
	case acquire:
		var l *lease.Lease
		if l, c.err = p.client.Acquire(ctx, r.keys, p.options(c)...); c.err == nil {
			_ = work(l.Context(), l) // only Do and DoSome are given work that fails
			c.err = l.Release()
			c.secondResult = l.Release()
		}
	}
	c.returned = w.now()
	if c.cancelled > c.returned {
		c.cancelled = never
	}
	return c
}

// options label the call, so that what it stores can be traced to it.
func (p *process) options(c *call) []lease.Option {
	options := []lease.Option{
		lease.WithOwner(label(c.id)), lease.WithTTL(c.ttl), lease.WithWait(c.wait), lease.WithRetry(c.policy),
		lease.WithMinHold(c.minHold), lease.WithMaxHold(c.maxHold),
	}
	if c.noWait {
		options = append(options, lease.NoWait())
	}
	switch {
	case c.resumes != nil:
		options = append(options, lease.Resume(c.resumes.voucher))
	case c.permits == anyNumber:
		options = append(options, lease.Shared())
	case c.permits > 0:
		options = append(options, lease.WithPermits(c.permits))
	}
	if p.world.withReplicas {
		options = append(options, lease.WithReplicas(1))
	}
	return options
}

func (p *process) work(ctx context.Context, l *lease.Lease, c *call) error {
	w := p.world
	c.granted, c.held, c.token, c.fence = w.now(), l.Keys(), l.Token(), l.Fence()
	c.validUntil = l.ValidUntil().Sub(w.start)
	c.peekTook = w.now() - c.granted
	context.AfterFunc(l.Context(), func() {
		c.ended, c.cause = w.now(), l.Err()
		if c.verb == acquire && errors.Is(c.cause, context.Cause(c.ctx)) {
			c.cause = c.ctx.Err() // the loss of an outer lease is not this one's
		}
	})
	if c.mishap != nil {
		w.chores.Go(func() { c.mishap(p) })
	}
	failure := errWork
	if c.inner != nil && sleep(ctx, c.innerAfter) {
		if inner := p.call(ctx, *c.inner, c); !inner.wasGranted() && !lost(inner.err) {
			failure = errors.Join(errWork, inner.err)
		}
	}
	step := c.hold / time.Duration(len(c.frees)+1)
	for _, n := range c.frees {
		if sleep(ctx, step) {
			p.free(l, c, n)
		}
	}
	if !sleep(ctx, step) {
		c.told = w.now()
		time.Sleep(c.linger)
	}
	p.link.AwaitResume()
	c.workEnded = w.now()
	if c.within > 0 {
		p.handOff(l, c)
	}
	if c.fails {
		return failure
	}
	return nil
}

func (p *process) free(l *lease.Lease, c *call, n int) {
	p.link.AwaitResume()
	keys, began := l.Keys(), p.world.now()
	keys = keys[:min(n, len(keys)-1)]
	if len(keys) == 0 || l.Err() != nil {
		return
	}
	_ = l.ReleaseKeys(keys...) // a loss also shows in the call's result
	if c.kept = l.Keys(); c.freed == nil {
		c.freed = map[string]period{}
	}
	for _, key := range keys {
		c.freed[key] = period{began, p.world.now()}
	}
}

func (p *process) handOff(l *lease.Lease, c *call) {
	keys := l.Keys()
	voucher, err := l.Handoff(c.within)
	if err != nil {
		return // it also shows in the call's result
	}
	c.voucher, c.handedOff = voucher, p.world.now()
	for _, h := range c.heirs {
		h.keys, h.permits, h.resumes = keys, c.permits, c
		p.world.callers.Go(func() {
			time.Sleep(h.after)
			h.seat.call(h.request)
		})
	}
}

// sleep reports whether ctx lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
