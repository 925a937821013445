package lease

import (
	"fmt"

	"github.com/leasehold/leasehold/internal/store"
)

const maxHolders = 100

// A BusyError says who was in the way at the last attempt. It matches [ErrBusy].
type BusyError struct {
	Holders  []Holder // those in the way: at least 1, at most 100, and of those who share a key only a few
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
	if n := max(keys[e.Holders[0].Key], e.Holders[0].sharers) - 1; n > 0 {
		others = ", and by " + count(n, "more holder")
	}
	if n := len(keys) - 1; n > 0 {
		others += ", with " + count(n, "more key") + " in the way"
	}
	return fmt.Sprintf("lease: %s%s (%s)", e.Holders[0].describe(), others, count(e.Attempts, "attempt"))
}

// Is reports whether target is [ErrBusy].
func (e *BusyError) Is(target error) bool { return target == ErrBusy }

func newBusyError(holders []store.Holder, attempts int) *BusyError {
	return &BusyError{Holders: holdersFrom(firstHolders(holders)), Attempts: attempts}
}

func firstHolders(holders []store.Holder) []store.Holder {
	return holders[:min(len(holders), maxHolders)]
}
