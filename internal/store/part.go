package store

import "time"

// PartKeys is the most keys in a Part. It keeps the server's pause to a few
// milliseconds, and stays far below Lua's limit for unpack.
const PartKeys = 1000

// A Part is keys, without the prefix, that one script handles atomically.
type Part struct {
	Keys []string
	Slot int // 0 outside a cluster
	Nth  int // of the batch's parts in that slot, from 0
}

// Only returns the part that holds just p.Keys[i].
func (p Part) Only(i int) Part { return Part{Keys: p.Keys[i : i+1 : i+1], Slot: p.Slot} }

// An Outcome begins every result. The rest of a result counts only if Err is nil,
// except where a field says otherwise.
type Outcome struct {
	Part
	Err error // a *Failure; ErrWithdrawn if the request never left, since it was no longer wanted

	// Queued is a time for which the request surely waited before it left. It may be 0.
	Queued time.Duration

	// FencedLater marks a grant whose fence was drawn after its keys were written. A key may
	// have passed to a rival with a lesser fence in between, so Confirm must follow.
	FencedLater bool
}

func (o *Outcome) outcome() *Outcome { return o }
