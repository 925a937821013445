package store

import (
	"context"
	"time"
)

// A Verb is a kind of operation.
type Verb uint8

// The verbs, with the Request fields that each reads. Of operations that share
// a round trip, the earlier verb runs first.
const (
	Release  Verb = iota // free the keys and leave their lines: Value, Place, Gap, Receipt; for a minimum hold, TTL and Retired
	Renew                // Value, TTL, Replicas, Floor
	Swap                 // put Value in Former's place, if it is not there yet: Value, Former, TTL, Replicas
	Take                 // every key or none: Value, TTL, Replicas, Place, Unfinished
	TakeSome             // the first available keys: Value, TTL, Replicas, Place, Limit
	Wait                 // stand in each key's line, for TTL: Value, TTL, Place
	Wants                // whether Rival stands in line for any of the keys
	Line                 // who waits for the one key
	Look                 // who holds each key; with a Value, only those who keep it out; with a Limit, no more than that
)

// A Request says what to do with a Part.
type Request struct {
	Verb     Verb
	Value    Value
	TTL      time.Duration
	Replicas int
	Place    Place
	Limit    int

	// Unfinished marks a Take, for that long, as one part of an attempt that may
	// yet be rolled back. A Renew with a Floor ends the mark, and raises the
	// slot's fence counter to Floor.
	Unfinished time.Duration
	Floor      int64

	Gap     time.Duration // how long freed keys are left to outsiders before their lines are served
	Receipt Receipt
	Retired Value
	Former  Value
	Rival   Entry

	// Inline lets Send wait up to this long, and make the round trip itself, if
	// that is quickest. A reply that takes longer is lost.
	Inline time.Duration
	Caller *context.Context // for its values alone; a pointer, since contexts need not be comparable
}

// A Receipt has the server remember, for ReceiptLife, which key a Release found
// gone, if any. The same Release, sent again, then gets the same answer. The zero
// Receipt asks for nothing.
type Receipt struct {
	Box    int64 // where it is kept, from 1; no two releases under way may share one
	Serial int64 // above the Box's earlier ones
}

// A Ticket is a waiter's rank in every line: the server's time, in
// microseconds, when it first stood in one. Zero is behind everyone.
type Ticket int64

// An Entry is how the server names one waiter in a line.
type Entry string

// A Service is what a release does for the waiter at the head of a line.
type Service byte

// The zero Service is for a caller that is not in line.
const (
	// HandKey grants the key. A client's waiters for one key share one presence.
	HandKey Service = 'k'
	// HandBatch grants all the keys, or moves the waiter to one that is in its way.
	HandBatch Service = 'b'
	// WakeForAll and WakeForAny only send a notice. Such a waiter joins by Wait.
	WakeForAll Service = 'w'
	WakeForAny Service = 'a'
)

// Hands reports whether a release grants the keys itself. Such a waiter joins
// its line, and checks in, by a Take that is refused.
func (s Service) Hands() bool { return s == HandKey || s == HandBatch }

// A Place says all that a waiter wants now, so any one check-in repairs what
// the server knows of it.
type Place struct {
	Service  Service
	KeyCount int           // of the whole call
	TTL      time.Duration // of the lease that it waits for
	Ticket   Ticket
	Stamp    time.Duration // the client's clock as it sends this

	Moves int  // HandBatch: how many more times it may be overtaken; at 0 it stands in every key's line
	Rest  bool // HandBatch: go back to one line, with one move left
	Jump  bool // ignore other waiters
}

// A Result is the outcome of an operation.
type Result struct {
	Err      error    // a *Failure
	Fence    int64    // Take, TakeSome, Swap: above 0 if granted
	Taken    []string // TakeSome
	Holders  []Holder // what is in the way; a waiter stands behind the first
	Gone     string   // Renew, Swap, Release: a key that was no longer ours
	Missing  []string // Renew, Swap: every such key. The others were written.
	Wanted   bool     // Wants
	Waiters  []Waiter // Line, in no order
	Standing Standing // Take, Wait
}

// A Standing is where a check-in left a waiter.
type Standing struct {
	Ticket   Ticket // 0 if it is not in line
	Moves    int    // HandBatch: what is left of Place.Moves
	First    bool   // nobody is ahead of it
	Handed   bool   // it was granted keys that a release had handed to it
	Bypassed bool   // it was granted keys in a half-moved slot, so any entries of its own are still in line
	Lapsed   bool   // its presence had run out, so others that share it may have lost their entries
}
