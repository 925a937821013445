package lease

import (
	"strconv"
	"time"
)

// An EventKind says what happened.
type EventKind int

// Each call that asks for a lease has one Acquired or Refused event. Each
// Acquired is followed by one Released or Lost. A hand-off counts as Released.
//
// A recovery is the pause in grants after Redis may have lost data, in which holders
// reclaim their keys. Its two events belong to no call. A cluster has one for each primary.
const (
	Acquired      EventKind = iota + 1
	Refused                 // for any reason, which Err gives
	RenewalFailed           // at most one for each third of the TTL
	Released                // Err is set if Redis did not confirm it
	Lost
	Reclaimed // Redis had forgotten some of the lease's keys, and has them again
	RecoveryBegan
	RecoveryEnded // Waited is how long it lasted, as this Client saw it
)

// String returns the kind's name in snake case, for use as a metric label.
func (k EventKind) String() string {
	switch k {
	case Acquired:
		return "acquired"
	case Refused:
		return "refused"
	case RenewalFailed:
		return "renewal_failed"
	case Released:
		return "released"
	case Lost:
		return "lost"
	case Reclaimed:
		return "reclaimed"
	case RecoveryBegan:
		return "recovery_began"
	case RecoveryEnded:
		return "recovery_ended"
	}
	return "EventKind(" + strconv.Itoa(int(k)) + ")"
}

// An Event is a step in the life of a call, or of a recovery. See [WithObserver].
type Event struct {
	Kind     EventKind
	Name     string        // from WithName
	KeyCount int           // how many keys were granted, or for Refused were asked for
	Attempts int           // as the retry policy counts them
	Waited   time.Duration // from the call to the grant or refusal
	Held     time.Duration // since the grant
	Err      error
}
