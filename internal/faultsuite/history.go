//go:build unix

package faultsuite

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// An instant is a reading of CLOCK_MONOTONIC, which all processes share. Zero means never.
type instant int64

func now() instant {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &t); err != nil {
		panic(err)
	}
	return instant(t.Nano())
}

func (t instant) add(d time.Duration) instant { return t + instant(d) }

func (t instant) String() string { return fmt.Sprintf("%d.%09d", t/1e9, t%1e9) }

// A history is all that one run recorded.
type history struct {
	holds  []*hold
	faults []fault

	calm      instant  // when the last fault had ended
	calmUntil instant  // when the wait for recovery ended
	callers   []caller // each must make progress between the two
	stuck     []string // calls that never returned
	leftovers []string // what stayed in Redis with the clients idle
	surprises []string // crashes, and errors that no fault explains
}

// A caller is one goroutine of a worker. A worker's replacement has the same ones.
type caller struct {
	Worker, Index int
	Slow          bool `json:",omitempty"` // its holds are long enough to need renewal
}

func (c caller) String() string { return fmt.Sprintf("worker %d caller %d", c.Worker, c.Index) }

// A grant is what a holder knows as it enters.
type grant struct {
	Caller  caller
	Keys    []int
	Fence   int64
	TTL     time.Duration
	Asked   instant // before the call
	Entered instant // after the grant
}

// A hold is one lease, as its holder saw it. Each instant is read on the side
// of its event that claims less, so a pause can hide a fault but never fake one.
type hold struct {
	grant
	live   instant // before the last Err that returned nil
	untold instant // before the last time that the context was open, with the process awake
	writes []write
	clean  bool // it was never lost, and the call succeeded
}

func (h *hold) String() string {
	return fmt.Sprintf("[%v, keys %v, fence %d, TTL %v, asked %v, entered %v, live until %v, untold until %v]",
		h.Caller, h.Keys, h.Fence, h.TTL, h.Asked, h.Entered, h.live, h.untold)
}

// lastClaim is the last instant at which the holder had reason to think the keys its own.
func (h *hold) lastClaim() instant { return max(h.live, h.untold) }

// A write is one visit to the store, for each of a lease's keys.
type write struct {
	Began, Ended instant
	Refused      []int `json:",omitempty"`
}

// A fault is one step of the schedule, as it happened.
type fault struct {
	kind       string
	target     string
	start, end instant
	forgets    []int // the keys whose acknowledged writes it may have lost
}

func (f fault) String() string {
	return fmt.Sprintf("%v to %v: %s, %s, may lose %d keys", f.start, f.end, f.kind, f.target, len(f.forgets))
}

// explains reports whether f could have let someone enter on key, at the given
// instant, in conflict between a and b. One of the two must have lost its key
// to f: it asked before f ended and, unable to renew, gave up within a TTL.
func (f fault) explains(key int, entered instant, a, b *hold) bool {
	victim := func(h *hold) bool { return h.Asked <= f.end && h.lastClaim() <= f.end.add(h.TTL) }
	return f.start <= entered && slices.Contains(f.forgets, key) && (victim(a) || victim(b))
}
