package lease

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/engine"
)

// A Lease is the right to a batch of keys, from when they are granted until
// they are released or lost. It is safe for concurrent use. A nil or zero Lease
// has no keys, and has ended with [ErrInvalid].
type Lease engine.Lease

func (l *Lease) core() *engine.Lease { return (*engine.Lease)(l).OrInvalid() }

// Context returns a context that is done when the lease ends. [context.Cause]
// says why. Pass it, or the work's context, when you take another lease inside
// this one, so that [ErrNested] and [ErrDeadlock] can be detected.
func (l *Lease) Context() context.Context { return l.core().Context() }

// Err returns nil while the lease is held, and afterwards why it ended. It
// reads the clock, so it is right even straight after the process was paused or
// the machine suspended.
func (l *Lease) Err() error { return l.core().Err() }

// ValidUntil returns the time at which the lease will be lost unless it is
// renewed first. For a lease that has ended, it returns when it ended. After a
// lease is lost for want of renewal, its keys stay locked for another fifth of
// the TTL, which is the work's time to stop.
func (l *Lease) ValidUntil() time.Time { return l.core().ValidUntil() }

// Keys returns a copy of the keys, as the caller named them and in that order,
// without duplicates and without those given to [Lease.ReleaseKeys].
func (l *Lease) Keys() []string { return l.core().Keys() }

// Token returns the UUID that marks this lease's keys in Redis.
func (l *Lease) Token() string { return l.core().Token() }

// Fence returns a number that is greater than that of every earlier lease on
// any of these keys. A store that refuses writes with a lower fence than it has
// seen is safe even from a holder that does not know it has lost.
func (l *Lease) Fence() int64 { return l.core().Fence() }

// Prefix returns the Client's prefix: see [WithPrefix]. Compare fences only
// between leases that have the same prefix.
func (l *Lease) Prefix() string { return l.core().Prefix() }

// Exclusive reports whether the lease allows no other holder: see [Shared].
func (l *Lease) Exclusive() bool { return l.core().Exclusive() }

// Release ends the lease, and then frees each key that it still holds. It takes
// no context, so that a cancelled one cannot leave the keys locked, and it
// returns within 5 s. Calling it again returns the same result.
//
// The error matches [ErrLost] if the lease had been lost, or a key was no
// longer its own. It matches [ErrUnavailable] if Redis did not confirm the
// release, which then carries on in the background until the keys would have
// run out.
func (l *Lease) Release() error { return l.core().Release() }

// ReleaseKeys frees these keys now, and keeps the rest. Freeing the last key is
// the same as [Lease.Release], and so ends the work's context. Under
// [WithMinHold], freed keys stay locked until the minimum hold ends.
//
// A key that was freed before is ignored. If the lease never had one of the
// keys, the error is [ErrInvalid] and nothing is freed. Other errors are those
// of Release, and after them the lease has still given the keys up.
func (l *Lease) ReleaseKeys(keys ...string) error { return l.core().ReleaseKeys(keys...) }

// Handoff passes the lease on, for example to another process. It ends this
// Lease and the work's context, but leaves the keys locked for the given time,
// from 100 ms to 24 h. Whoever gives the voucher to [Resume] in that time takes
// the keys over, and they are never free in between. The voucher is a short
// string that works once. A hand-off inside [Client.Do] is not a loss: Do
// returns whatever the work returns.
//
// A time out of range, or a lease with [WithMinHold], gives [ErrInvalid], and
// the lease is still held. After any other error there is no voucher, and the
// keys are released. A lease that was released already gives [ErrReleased].
func (l *Lease) Handoff(within time.Duration) (voucher string, err error) {
	return l.core().Handoff(within)
}
