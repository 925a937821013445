package lease

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasehold/leasehold/internal/protocol"
)

// A Lease is the right to a batch of keys, from one grant until it ends. It is
// safe for concurrent use.
type Lease struct {
	client   *Client
	call     *call
	settings *settings
	outer    *Lease // the lease that the caller's context came from
	ctx      context.Context
	cancel   context.CancelCauseFunc

	keys     []string
	parts    []heldPart
	value    protocol.Value
	fence    int64
	granted  time.Time
	waited   time.Duration
	attempts int

	// safeFor is a time since the grant before which no deadline falls. Deadlines
	// only move forward, so Err need not look at every part each time.
	safeFor atomic.Int64

	mu         sync.Mutex
	endedAt    time.Time // zero while held
	lost       error
	releasing  bool
	triggers   []func() bool // each stops a timer or a context.AfterFunc
	quietUntil time.Duration // since the grant: no failed renewal is reported before then

	sortedKeys atomic.Pointer[[]string] // made on first use

	releaseOnce sync.Once
	releaseErr  error
}

// startLease turns a grant into a lease. A scoped lease outlives the caller's
// cancel; any other is released by it.
func startLease(caller context.Context, call *call, a *acquisition, g *grant, scoped bool) *Lease {
	c, now := a.client, time.Now()
	l := &Lease{
		client: c, call: call, settings: a.settings, outer: a.outer, ctx: call.ctx, cancel: call.cancel,
		keys: g.keys, parts: make([]heldPart, len(g.parts)), value: g.value, fence: g.fence,
		granted: now, waited: now.Sub(a.began), attempts: a.attempts,
	}
	if scoped {
		l.ctx, l.cancel = context.WithCancelCause(context.WithoutCancel(caller))
	}
	l.ctx = l.mark(l.ctx)
	l.observe(Acquired, nil)

	l.mu.Lock()
	for i, part := range g.parts {
		p := &l.parts[i]
		p.lease, p.Part = l, part
		p.item = c.watchdog.Watch(p, a.ttl, g.sent)
	}
	if a.maxHold > 0 {
		l.triggers = append(l.triggers, time.AfterFunc(a.maxHold, l.checkClock).Stop)
	}
	if !scoped {
		l.triggers = append(l.triggers, context.AfterFunc(call.ctx, func() { l.releaseUnasked(caller) }))
	}
	l.mu.Unlock()

	call.lease.Store(l)
	if isClosed(c.closed) {
		l.abandon()
	}
	return l
}

// Context returns a context that is done when the lease ends. [context.Cause]
// says why.
func (l *Lease) Context() context.Context { return l.ctx }

// Err returns nil while the lease is held, and afterwards why it ended. It
// reads the clock, so it is right even straight after the process was paused.
func (l *Lease) Err() error {
	if l.ctx.Err() == nil && time.Since(l.granted) >= time.Duration(l.safeFor.Load()) {
		l.checkClock()
	}
	return context.Cause(l.ctx)
}

// ValidUntil returns when the lease is lost unless it is renewed first, or, if
// it has ended, when that was. Keys that were neither released nor removed last
// for a fifth of the TTL beyond it.
func (l *Lease) ValidUntil() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	until, _ := l.deadline()
	if !l.endedAt.IsZero() {
		return earlier(until, l.endedAt)
	}
	return until
}

// Keys returns a copy of the keys, as the caller named them and in that order,
// without duplicates.
func (l *Lease) Keys() []string { return slices.Clone(l.keys) }

// Token returns the UUID that marks this lease's keys in Redis.
func (l *Lease) Token() string { return l.value.Token() }

// Fence returns a number that is greater than that of every earlier lease on
// any of these keys. A store that refuses writes with a lower fence than it has
// seen is safe even from a holder that does not know it has lost.
func (l *Lease) Fence() int64 { return l.fence }

// deadline returns the earliest deadline, and the part that has it, or nil for
// the maximum hold. The caller holds mu.
func (l *Lease) deadline() (at time.Time, first *heldPart) {
	for i := range l.parts {
		if t := l.parts[i].item.Deadline(); first == nil || t.Before(at) {
			at, first = t, &l.parts[i]
		}
	}
	if limit := l.settings.maxHold; limit > 0 && limit <= at.Sub(l.granted) {
		return l.granted.Add(limit), nil
	}
	return at, first
}

// checkClock loses the lease if a deadline has passed.
func (l *Lease) checkClock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.endedAt.IsZero() {
		return
	}
	now := time.Now() // read first: a renewal confirmed after this was in time
	switch at, part := l.deadline(); {
	case now.Before(at):
		l.safeFor.Store(int64(at.Sub(l.granted)))
	case part == nil:
		l.loseLocked(fmt.Errorf("%w (%v)", ErrMaxHold, l.settings.maxHold))
	default:
		l.loseLocked(part.unrenewed())
	}
}

// lose ends the lease with err, and reports whether it was still held.
func (l *Lease) lose(err error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.endedAt.IsZero()
	if held {
		l.loseLocked(err)
	}
	return held
}

func (l *Lease) loseLocked(err error) {
	l.lost = err
	l.endLocked(err)
	l.reportLoss(err)
}

func (l *Lease) reportLoss(err error) {
	l.observe(Lost, err)
	l.client.warn("lease lost", l.settings.name, err)
}

// endLocked cancels under mu, so that whoever finds the lease ended also finds
// its context done.
func (l *Lease) endLocked(cause error) {
	l.endedAt = time.Now()
	l.cancel(cause)
	l.call.cancel(cause)
	for i := range l.parts {
		l.parts[i].item.Stop()
	}
}

// abandon is for a Close that can wait no longer. It reports whether the work
// is still running.
func (l *Lease) abandon() bool {
	l.lose(fmt.Errorf("%w: %w, and no longer renews %q", ErrLost, ErrClosed, l.keys[0]))
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.releasing
}

func keyGone(key string) error {
	return fmt.Errorf("%w: %q was deleted, ran out or was taken", ErrLost, key)
}
