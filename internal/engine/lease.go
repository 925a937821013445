package engine

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
	"github.com/leasehold/leasehold/internal/store"
)

// A Lease is one call, from its first attempt until its release. Its caller sees
// it only once it has started.
type Lease struct {
	client     *Client
	settings   *Settings
	outer      *Lease // the lease that the caller's context came from
	caller     context.Context
	follower   *follower // or nil
	call       marked    // ends with the caller's context, the Client or the lease
	cancelCall context.CancelCauseFunc
	scoped     bool

	// Set by start.
	held     marked // ends with the lease
	cancel   context.CancelCauseFunc
	keys     []string
	parts    []heldPart
	value    store.Value
	fence    int64
	granted  time.Time
	waited   time.Duration
	attempts int
	queued   bool // the lobby knows its token
	handed   bool // by the last holder's release

	// safeFor is a time since the grant before which no deadline falls. Deadlines
	// only move forward, so Err need not look at every part each time.
	safeFor atomic.Int64
	index   atomic.Pointer[keyIndex]

	mu          sync.Mutex
	started     bool
	ended       bool
	releasing   bool
	released    bool
	handedOff   bool
	heldFor     time.Duration // once it has ended
	lost        error
	triggers    []func() bool // each stops a timer or a context.AfterFunc
	quietUntil  time.Duration // since the grant: no failed renewal is reported before then
	releaseOver chan struct{} // made only for a second caller of Release
	releaseErr  error
}

func newLease(caller context.Context, c *Client, s *Settings, scoped bool, f *follower) *Lease {
	l := &Lease{client: c, settings: s, outer: enclosingLease(caller), caller: caller, follower: f, scoped: scoped}
	l.call.lease = l
	l.call.Context, l.cancelCall = context.WithCancelCause(f.contextOr(caller))
	return l
}

// OrInvalid returns l or, if l is nil or zero, a lease that has ended with ErrInvalid.
func (l *Lease) OrInvalid() *Lease {
	if l != nil && l.client != nil {
		return l
	}
	err := Invalid("the Lease did not come from a successful call")
	l = newLease(context.Background(), &Client{}, &Settings{}, false, nil)
	l.cancelCall(err)
	l.held, l.ended, l.releasing, l.released, l.releaseErr = l.call, true, true, true, err
	return l
}

// start turns a grant into a lease. A scoped lease outlives the caller's
// cancel; any other is released by it.
func (l *Lease) start(a *acquisition, g *grant) {
	c, now := l.client, time.Now()
	l.mu.Lock()
	l.keys, l.parts, l.value, l.fence, l.handed = g.keys, make([]heldPart, len(g.parts)), g.value, g.fence, g.handed
	l.granted, l.waited, l.attempts, l.queued = now, now.Sub(a.began), a.attempts, a.waitedUnderToken()
	l.held, l.cancel = l.call, l.cancelCall
	if l.scoped {
		l.held.Context, l.cancel = context.WithCancelCause(context.WithoutCancel(l.call.Context))
	}
	l.observe(Acquired, nil)
	for i, part := range g.parts {
		p := &l.parts[i]
		p.lease, p.Part = l, part
		p.item = c.watchdog.Watch(p, a.TTL, g.sent)
	}
	if a.MaxHold > 0 {
		l.triggers = append(l.triggers, time.AfterFunc(a.MaxHold, l.checkClock).Stop)
	}
	if !l.scoped && l.caller.Done() != nil {
		l.triggers = append(l.triggers, context.AfterFunc(l.caller, l.releaseSoon))
	}
	l.started = true
	l.mu.Unlock()

	if c.closing.Err() != nil {
		l.clientClosing()
	}
	if isClosed(c.closed) {
		l.abandon()
	}
}

// Context is done when the lease ends.
func (l *Lease) Context() context.Context { return &l.held }

// Err returns nil while the lease is held, and afterwards why it ended.
func (l *Lease) Err() error {
	if l.held.Err() == nil && passed(l.granted.Add(time.Duration(l.safeFor.Load()))) {
		l.checkClock()
	}
	return context.Cause(l.held.Context)
}

// ValidUntil returns the deadline, or when the lease ended.
func (l *Lease) ValidUntil() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	until, _ := l.deadline()
	if l.ended {
		return earlier(until, l.granted.Add(l.heldFor))
	}
	return until
}

// Token returns the UUID that marks the keys.
func (l *Lease) Token() string { return l.value.Token() }

// Fence returns the lease's fence.
func (l *Lease) Fence() int64 { return l.fence }

// Prefix returns what goes before each key in the store.
func (l *Lease) Prefix() string { return l.client.prefix }

// Exclusive reports whether the lease allows no other holder.
func (l *Lease) Exclusive() bool { return l.settings.Permits <= 1 }

// deadline returns the earliest deadline, and the part that has it, or nil for
// the maximum hold. The caller holds mu.
func (l *Lease) deadline() (at time.Time, first *heldPart) {
	for i := range l.parts {
		if t := l.parts[i].item.Deadline(); !l.parts[i].emptied() && (first == nil || t.Before(at)) {
			at, first = t, &l.parts[i]
		}
	}
	if l.settings.MaxHold > 0 {
		if limit := lifetime.Recount(time.Now(), l.granted.Add(l.settings.MaxHold)); !limit.After(at) {
			return limit, nil
		}
	}
	return at, first
}

// checkClock loses the lease if a deadline has passed.
func (l *Lease) checkClock() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkClockLocked()
}

func (l *Lease) checkClockLocked() {
	if l.held.Err() != nil { // it has ended, or its holder was told to stop in time
		return
	}
	now := time.Now() // read first: a renewal confirmed after this was in time
	switch at, part := l.deadline(); {
	case now.Before(at):
		l.safeFor.Store(int64(lifetime.Left(l.granted, at)))
	case part == nil:
		l.loseLocked(fmt.Errorf("%w (%v)", ErrMaxHold, l.settings.MaxHold))
	default:
		l.loseLocked(part.unrenewed())
	}
}

// lose ends the lease with err, if it is held.
func (l *Lease) lose(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.ended {
		l.loseLocked(err)
	}
}

// loseLocked leaves the remaining keys locked, since they still protect a holder
// that is stopping. Unless it releases them, they are given up at its cancel, or
// once they have run out.
func (l *Lease) loseLocked(err error) {
	l.lost = err
	l.endLocked(err)
	l.reportLoss(err)
	if !l.scoped {
		l.triggers = append(l.triggers, time.AfterFunc(l.settings.TTL, l.releaseSoon).Stop)
	}
}

func (l *Lease) reportLoss(err error) {
	l.observe(Lost, err)
	l.client.warn("lease lost", l.settings.Name, err)
}

// endLocked cancels under mu, so that whoever finds the lease ended also finds
// its context done.
func (l *Lease) endLocked(cause error) {
	l.ended, l.heldFor = true, time.Since(l.granted)
	l.cancel(cause)
	l.cancelCall(cause)
	for i := range l.parts {
		l.parts[i].item.Stop()
	}
}

func (l *Lease) hasStarted() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.started
}

func (l *Lease) clientClosing() {
	l.cancelCall(ErrClosed)
	if !l.scoped && l.hasStarted() {
		l.releaseSoon()
	}
}

// abandon is for a Close that can wait no longer. It reports whether the work
// is still running.
func (l *Lease) abandon() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.started || !l.scoped { // Close has ended those already
		return false
	}
	if !l.ended {
		l.loseLocked(fmt.Errorf("%w: %w, and no longer renews %q", ErrLost, ErrClosed, cmp.Or(l.withoutFreed(l.keys)...)))
	}
	return !l.releasing
}

func keyGone(key string) error {
	return fmt.Errorf("%w: %q was deleted, ran out or was taken", ErrLost, key)
}
