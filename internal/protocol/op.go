package protocol

import (
	"sync/atomic"
	"time"
)

// A Verb is one of the script's operations.
type Verb uint8

// The verbs, with the Request fields that each reads.
const (
	Take     Verb = iota // every key or none: Value, TTL, Replicas, Place
	TakeSome             // the first available keys: Value, TTL, Replicas, Limit, Place.Barge
	Renew                // Value, TTL, Replicas, RaiseFence
	Release              // Value, Place.Ticket (not to be woken); for a minimum hold, TTL and Retired
	Look                 // who holds each key
	Wait                 // queue on the keys, or check in: Place.Ticket, Place.Barge
	Leave                // Place.Ticket
)

// A Request says what to do with a Part.
type Request struct {
	Verb       Verb
	Value      Value
	TTL        time.Duration
	Replicas   int
	Place      Place
	Limit      int
	RaiseFence int64
	Retired    Value
}

// A Place is a caller's standing in the wait queue.
type Place struct {
	Ticket Ticket
	Barge  bool // ignore other waiters
	Join   bool // a refused Take queues on the key in the way
	At     int  // where a Take's ticket is queued now: Nowhere, Everywhere, or 1 + the key's index
}

// Special values of Place.At.
const (
	Nowhere    = 0
	Everywhere = -1
)

// A Result is the outcome of an operation.
type Result struct {
	Err     error
	Fence   int64    // Take, TakeSome: above 0 if granted
	Taken   []string // TakeSome
	Holders []Holder // what is in the way; a Take queues on the first
	Gone    string   // Renew, Release: a key that was no longer ours
	Ticket  Ticket   // Take, Wait: the ticket, stamped if it joined
	Lapsed  bool     // Wait: the ticket's earlier entries may have been dropped
}

// An Op is one operation. Read its Result only once it has ended.
type Op struct {
	Request
	Part
	Result
	Notify func(*Op) // if set, called as the Op ends; it must not block

	state  atomic.Int32
	flight *Flight
	next   *Op // in the same job
}

const (
	queued int32 = iota
	sent
	ended
)

// Ops returns the same request for each part.
func Ops(r Request, parts ...Part) []Op {
	ops := make([]Op, len(parts))
	for i := range ops {
		ops[i].Request, ops[i].Part = r, parts[i]
	}
	return ops
}

// Queued reports whether op is still waiting to be sent.
func (op *Op) Queued() bool { return op.state.Load() == queued }

// Ended reports whether op has its Result.
func (op *Op) Ended() bool { return op.state.Load() == ended }

// MayHold reports whether a Take or TakeSome has written keys, or yet may.
func (op *Op) MayHold() bool {
	return !op.Ended() || op.Fence > 0 || op.Err != nil && mayHaveRun(op.Err)
}

// claim makes the caller the one who must end op.
func (op *Op) claim() bool { return op.state.CompareAndSwap(queued, sent) }

func (op *Op) end(r Result) {
	op.Result = r
	op.state.Store(ended)
	if op.Notify != nil {
		op.Notify(op)
	}
	if f := op.flight; f != nil {
		if op.Verb == Take && r.Fence == 0 {
			f.Withdraw() // the other parts would only have to be rolled back
		}
		if f.pending.Add(-1) == 0 {
			close(f.landed)
		}
	}
}

func (op *Op) failUnsent(err error) {
	if op.claim() {
		op.end(Result{Err: err})
	}
}

func (op *Op) failChain(err error) {
	for ; op != nil; op = op.next {
		op.failUnsent(err)
	}
}

// A Flight is operations that were started together.
type Flight struct {
	Ops []Op

	pending   atomic.Int32
	withdrawn atomic.Bool
	landed    chan struct{}
}

func newFlight(ops []Op) *Flight {
	f := &Flight{Ops: ops, landed: make(chan struct{})}
	f.pending.Store(int32(len(ops)))
	for i := range ops {
		ops[i].flight = f
	}
	if len(ops) == 0 {
		close(f.landed)
	}
	return f
}

// Landed is closed once every operation has ended.
func (f *Flight) Landed() <-chan struct{} { return f.landed }

// Pending counts the operations that have not ended.
func (f *Flight) Pending() int { return int(f.pending.Load()) }

// Withdraw ends, with ErrWithdrawn, the operations that have not been sent.
func (f *Flight) Withdraw() { f.failUnsent(ErrWithdrawn) }

func (f *Flight) failUnsent(err error) {
	if !f.withdrawn.Swap(true) {
		for i := range f.Ops {
			f.Ops[i].failUnsent(err)
		}
	}
}
