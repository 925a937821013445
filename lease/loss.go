package lease

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
)

// A lease learns that it is lost in one of the ways below, and each ends in loseLocked.
//
//	checkClock  a deadline has passed: asked by the watchdog, a timer, Err and each release
//	loseKey     Redis says that a key is no longer ours: in reply to a renewal, a reclaim or ReleaseKeys
//	loseBroken  a Break, or another's reclaim, has taken a key away
//	abandon     Close can wait no longer
//
// A key that Release or Handoff finds gone is reported by reportLoss alone, since
// the lease has ended by then.

// Err returns nil while the lease is held, and afterwards why it ended. It
// reads the clock, so it is right even straight after the process was paused or
// the machine suspended.
func (l *Lease) Err() error {
	l = l.orInvalid()
	if l.ctx.Err() == nil && passed(l.granted.Add(time.Duration(l.safeFor.Load()))) {
		l.checkClock()
	}
	return context.Cause(l.ctx.Context)
}

// ValidUntil returns the time at which the lease will be lost unless it is
// renewed first. For a lease that has ended, it returns when it ended. After a
// lease is lost for want of renewal, its keys stay locked for another fifth of
// the TTL, which is the work's time to stop.
func (l *Lease) ValidUntil() time.Time {
	l = l.orInvalid()
	l.mu.Lock()
	defer l.mu.Unlock()
	until, _ := l.deadline()
	if l.state > held {
		return earlier(until, l.granted.Add(l.heldFor))
	}
	return until
}

// deadline returns the earliest deadline, and the part that has it, or nil for
// the maximum hold. The caller holds mu.
func (l *Lease) deadline() (at time.Time, first *heldPart) {
	for i := range l.parts {
		p := &l.parts[i]
		if t := p.item.Deadline(); !p.emptied() && (first == nil || t.Before(at)) {
			at, first = t, p
		}
	}
	if l.settings.maxHold > 0 {
		if limit := lifetime.Recount(time.Now(), l.granted.Add(l.settings.maxHold)); !limit.After(at) {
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
	if l.ctx.Err() != nil { // it has ended, or its holder was told to stop in time
		return
	}
	now := time.Now() // read first: a renewal confirmed after this was in time
	switch at, part := l.deadline(); {
	case now.Before(at):
		l.safeFor.Store(int64(lifetime.Left(l.granted, at)))
	case part == nil:
		l.loseLocked(fmt.Errorf("%w (%v)", ErrMaxHold, l.settings.maxHold))
	default:
		l.loseLocked(part.unrenewed())
	}
}

// unrenewed quotes the last error without wrapping it: a loss must not match
// ErrUnavailable, or a context's error. The caller holds lease.mu.
func (p *heldPart) unrenewed() error {
	why := "no reply came, or this process was paused"
	if p.lastErr != nil {
		why = p.lastErr.Error()
	}
	return fmt.Errorf("%w: %q was not renewed within 80%% of its %v TTL: %s", ErrLost, p.currentLocked().Keys[0], p.lease.settings.ttl, why)
}

func keyGone(key string) error {
	return fmt.Errorf("%w: %q was deleted, ran out or was taken", ErrLost, key)
}

func (l *Lease) loseKey(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.robbed = true
	l.loseLocked(keyGone(key))
}

// loseBroken loses the lease if it has token and key.
func (l *Lease) loseBroken(token, key string) {
	if l.currentState() == acquiring || l.value.Token() != token || !l.has(key) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.robbed = true
	l.loseLocked(fmt.Errorf("%w: %q was broken", ErrLost, key))
}

// abandon loses a lease whose work has outlasted Close, and reports whether that is still running.
func (l *Lease) abandon() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state == acquiring || !l.scoped { // Close has ended those already
		return false
	}
	l.loseLocked(fmt.Errorf("%w: %w, and no longer renews %q", ErrLost, ErrClosed, cmp.Or(l.withoutFreed(l.keys)...)))
	return l.state == lost
}

// loseLocked ends a held lease. It leaves the remaining keys locked, since they
// still protect a holder that is stopping. Unless that releases them, they are
// given up at its cancel, or once they have run out.
func (l *Lease) loseLocked(err error) {
	if l.state != held {
		return
	}
	l.loss = err
	l.endLocked(lost, err)
	l.reportLoss(err)
	if !l.scoped {
		l.triggers = append(l.triggers, time.AfterFunc(l.settings.ttl, l.unattended).Stop)
	}
}

func (l *Lease) reportLoss(err error) {
	l.observe(Lost, err)
	l.core.report.warn("lease lost", l.settings.name, err)
}
