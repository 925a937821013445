package lease

import (
	"fmt"

	"github.com/leasehold/leasehold/internal/engine"
	"github.com/leasehold/leasehold/internal/store"
)

// Test for these with [errors.Is]. An error that trying again cannot mend, such
// as a wrong password or an ACL denial, matches none but ErrNotGranted.
var (
	// ErrNotGranted matches the error of a call whose own work never ran, beside
	// the cause: ErrBusy, ErrUnavailable, a cancel and so on. It never matches once
	// the work has run, not even if the work returned an inner call's error.
	ErrNotGranted = engine.ErrNotGranted
	// ErrBusy means that someone else holds a key, or is ahead in line for it.
	// [errors.As] gives a [*BusyError].
	ErrBusy = engine.ErrBusy
	// ErrDeadlock means that callers inside leases are waiting for each other's
	// keys. Only the one that began waiting last gets it, and must leave its outer
	// lease so that the others can go on. The error names the callers and keys. It
	// also matches ErrBusy, so test for ErrDeadlock first.
	ErrDeadlock = engine.ErrDeadlock
	// ErrLost means that the lease was not renewed in time, or that one of its keys
	// has gone. Another holder may have overlapped with the work.
	ErrLost = engine.ErrLost
	// ErrMaxHold means that the time given to [WithMaxHold] passed. It also matches ErrLost.
	ErrMaxHold = engine.ErrMaxHold
	// ErrReleased is what [Lease.Err] returns after a release or a hand-off.
	ErrReleased = engine.ErrReleased
	// ErrUnavailable means that Redis cannot serve now, and that trying later may
	// work. The error also wraps the last failure.
	ErrUnavailable = engine.ErrUnavailable
	// ErrNested means that the call's context comes from a lease that still holds
	// one of the keys, so the caller would be waiting for itself.
	ErrNested = engine.ErrNested
	// ErrInvalid means a bad argument, option or retry policy.
	ErrInvalid = engine.ErrInvalid
	// ErrClosed means that the Client was closed.
	ErrClosed = engine.ErrClosed
)

// A BusyError says who was in the way at the last attempt. It matches [ErrBusy].
type BusyError struct {
	Holders  []Holder // those in the way: at least 1, and at most 100
	Attempts int      // as the retry policy counts them
}

// Error names the first holder.
func (e *BusyError) Error() string {
	if len(e.Holders) == 0 {
		return ErrBusy.Error()
	}
	keys := map[string]int{}
	for _, h := range e.Holders {
		keys[h.Key]++
	}
	others := ""
	if n := keys[e.Holders[0].Key] - 1; n > 0 {
		others = ", and by " + engine.Count(n, "more holder")
	}
	if n := len(keys) - 1; n > 0 {
		others += ", with " + engine.Count(n, "more key") + " in the way"
	}
	return fmt.Sprintf("lease: %s%s (%s)", e.Holders[0].describe(), others, engine.Count(e.Attempts, "attempt"))
}

// Is reports whether target is [ErrBusy].
func (e *BusyError) Is(target error) bool { return target == ErrBusy }

func newBusyError(holders []store.Holder, attempts int) error {
	return &BusyError{Holders: holdersFrom(holders), Attempts: attempts}
}
