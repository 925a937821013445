// Package store is the seam between the code that decides and the code that
// talks to Redis: typed operations, their results, and what a failure means.
package store

import (
	"context"
	"iter"
	"time"
)

const (
	// PartKeys is the most keys in one operation. It keeps the server's pause to
	// a few milliseconds, and stays far below Lua's limit for unpack.
	PartKeys = 1000

	// PresenceLife is how long a check-in keeps a waiter in line.
	PresenceLife = 2 * time.Second

	// ReceiptLife is how long the server remembers a release.
	ReceiptLife = 6 * time.Second

	// LongestReplicaWait bounds how long an operation waits for its replicas.
	LongestReplicaWait = time.Second

	// HelperMark follows the prefix in every name that is not a lock.
	HelperMark = "~leasehold:"
)

// A Store runs operations on one deployment, under one key prefix. It holds no
// policy: it never sends again anything that may have run, and it times nothing
// out. Callers stop waiting, and send anew, as they see fit.
type Store interface {
	// Split divides keys into parts, keeping their order within each slot.
	Split(keys []string) []Part
	// Send starts ops, which are the Flight's from here on. It blocks only for Request.Inline.
	Send(ops []Op) *Flight
	// Listen passes notices to l, which must be the same in every call. It listens
	// on the server that has key, which hands its keys only to clients that do.
	// Keys move, so a waiter calls it before each pause.
	Listen(key string, l Listener)
	// Scan yields, a page at a time, the keys that may be locks. A key may come
	// more than once. An error ends the sequence.
	Scan(ctx context.Context) iter.Seq2[[]string, error]
	// Close fails every operation that has not been sent.
	Close()
}

// A Part is keys, without the prefix, that one operation handles atomically.
type Part struct {
	Keys []string
	Slot int // 0 outside a cluster
	Nth  int // of the batch's parts in that slot, from 0
}

// Only returns the part that holds just p.Keys[i].
func (p Part) Only(i int) Part { return Part{Keys: p.Keys[i : i+1 : i+1], Slot: p.Slot} }

// A Listener hears what the server tells a client's waiters. Notices can be
// late or lost. Its methods must not block.
type Listener interface {
	Notice(Notice)
	// Reconnected means that notices may have been missed.
	Reconnected()
	// Deaf means that the server will send none.
	Deaf(why error)
}

// A Notice tells the waiter that stands in line under Token to check in or, if
// Fence is above 0, that a release has handed it its keys. Those last for its
// TTL, from when the check-in that carried Stamp was sent.
type Notice struct {
	Token string
	Fence int64
	Stamp time.Duration
	Keys  []string // those that were handed over
}
