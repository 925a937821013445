package lease

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/leasehold/leasehold/internal/deadlock"
	"github.com/leasehold/leasehold/internal/store"
)

// maxWaitKeys is the most keys that a wait names. A larger batch names those
// that last kept it out.
const maxWaitKeys = 1000

// A nestedCall is a call inside another lease, which may be part of a deadlock.
type nestedCall struct {
	request   *request
	interrupt context.CancelCauseFunc // with a ringFound
	rouse     func()                  // if set, has it ask again; must not block
	mayJump   atomic.Bool             // the waiters ahead of it are waiting for it

	// For the caller's goroutine.
	holders []store.Holder // at its last refusal
	named   []string       // the keys of its latest wait
}

// A nestedWait is what a nestedCall waits for.
type nestedWait struct {
	deadlock.Wait
	call     *nestedCall
	likeness string // equal for calls that want the same
}

// refused returns the call's wait, if that is new.
func (c *nestedCall) refused(holders []store.Holder) (w nestedWait, isNew bool) {
	r := c.request
	c.holders = firstHolders(holders)
	keys := r.keys
	if len(keys) > maxWaitKeys {
		if r.limit > 0 { // a key that the wait does not name may come free
			return w, false
		}
		keys = nil
		for _, h := range c.holders {
			keys = append(keys, h.Key)
		}
		keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	}
	if slices.Equal(keys, c.named) {
		return w, false
	}
	c.named = keys

	w = nestedWait{call: c, Wait: deadlock.Wait{ID: deadlock.NewID(r.began, rand.Text()), Permits: r.permits, Any: r.limit > 0}}
	for _, key := range keys {
		w.Keys = append(w.Keys, []byte(key))
	}
	w.likeness = fmt.Sprintf("%s %d %t %q", r.outer.Token(), w.Permits, w.Any, keys)
	return w, true
}

// forSearch adds what the call holds.
func (w nestedWait) forSearch(last deadlock.Findings) deadlock.Call {
	c := deadlock.Call{Wait: w.Wait, OnRing: last.OnRing(w.Wait)}
	for l := range w.call.request.enclosing() {
		c.Holds = append(c.Holds, l.keys[:min(len(l.keys), deadlock.MaxIndexed+1)]...)
	}
	return c
}

// ringFound interrupts the call that gives way.
type ringFound string

func (r ringFound) Error() string { return string(r) }

// A deadlockError is that call's error.
type deadlockError struct {
	ring ringFound
	busy error
}

func (d deadlockError) Error() string   { return ErrDeadlock.Error() + ": " + string(d.ring) }
func (d deadlockError) Unwrap() []error { return []error{ErrDeadlock, d.busy} }
