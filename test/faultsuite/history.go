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

	beaten    []handoffID // one for each Resume that got ErrLost in place of the keys
	longWaits int         // nested calls that were kept out long enough to look for a ring
	deadlocks []string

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
	Permits int       `json:",omitempty"` // how many holders it allows; zero means one
	Resumes handoffID `json:",omitempty"`
	Fence   int64
	TTL     time.Duration
	Asked   instant // before the call
	Entered instant // after the grant
}

func (g grant) limit() int { return max(g.Permits, 1) }

// A handoffID stands for a voucher, which no journal may show.
type handoffID uint64

// A handoff is a call of Handoff that succeeded.
type handoff struct {
	ID   handoffID
	Kept instant // the keys stay locked until then, whatever the resumers do
}

// A freeing is a call of ReleaseKeys.
type freeing struct {
	Keys  []int
	Began instant
}

// A hold is one lease, as its holder saw it. Each instant is read on the side
// of its event that claims less, so a pause can hide a fault but never fake one.
type hold struct {
	grant
	joined instant // by when its process was on the roll with a TTL as long
	live   instant // before the last Err that returned nil
	untold instant // before the last time that the context was open, with the process awake
	writes []write
	freed  freeing
	gave   handoff
	clean  bool // it was never lost, and the call succeeded
}

func (h *hold) String() string {
	return fmt.Sprintf("[%v, keys %v, allows %d, fence %d, TTL %v, asked %v, entered %v, live until %v, untold until %v, freed %v, gave %v, resumes %v]",
		h.Caller, h.Keys, h.limit(), h.Fence, h.TTL, h.Asked, h.Entered, h.live, h.untold, h.freed, h.gave, h.Resumes)
}

// of returns the hold as it bears on key, which it may have freed early.
func (h *hold) of(key int) *hold {
	if !slices.Contains(h.freed.Keys, key) {
		return h
	}
	part, end := *h, h.freed.Began
	part.live, part.untold, part.gave = min(h.live, end), min(h.untold, end), handoff{}
	part.writes = slices.DeleteFunc(slices.Clone(h.writes), func(w write) bool { return w.Began > end })
	return &part
}

// lastClaim is the last instant at which the holder had reason to think the keys its own.
func (h *hold) lastClaim() instant { return max(h.live, h.untold) }

// A write is one visit to the store, for each key that an exclusive lease still has.
type write struct {
	Began, Ended instant
	Refused      []int `json:",omitempty"`
}

// A fault is one step of the schedule, as it happened.
type fault struct {
	kind       string
	target     string
	start, end instant

	forgets []int  // the keys whose acknowledged writes it may have lost,
	empties bool   // with all else on their server,
	heir    string // and the server that had them afterwards
	evicts  []int
	moves   []int // the keys of a slot

	replaced replacement
	absence  *absence
}

// A replacement is a primary's going on after its replica was promoted.
type replacement struct {
	promoted instant
	from     instant         // later, if it was frozen then
	lastUsed map[int]instant // by worker: its last request there for a lease
}

// An absence is a worker's being paused or cut off.
type absence struct {
	worker int
	server string // empty for all
}

func (f fault) String() string {
	text := fmt.Sprintf("%v to %v: %s, %s, may lose %d keys", f.start, f.end, f.kind, f.target, len(f.forgets))
	if r := f.replaced; r.lastUsed != nil {
		text += fmt.Sprintf(", served on from %v, last used %v", r.from, r.lastUsed)
	}
	return text
}
