package watchdog

import (
	"container/heap"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
)

// Each of these divides an item's lifetime.
const (
	renewEvery      = 3   // between confirmed renewals
	groupWithin     = 20  // how early a renewal may go, to share a call
	silencePatience = 10  // before an unanswered renewal is repeated
	failurePause    = 30  // before a failed renewal is repeated
	shortestPause   = 100 // between any two tries
)

// An Item is one watched value.
type Item[T any] struct {
	watchdog *Watchdog[T]
	value    T
	ttl      time.Duration

	// Guarded by the watchdog's mutex, and frozen once unscheduled.
	index    int
	due      time.Time // the next renewal, or the deadline
	deadline time.Time
	retrying bool
}

// Deadline returns when the item expires unless a renewal is confirmed first.
// It only moves forward, and not at all once it has passed. Time for which the
// machine was suspended counts.
func (it *Item[T]) Deadline() time.Time {
	it.watchdog.mu.Lock()
	defer it.watchdog.mu.Unlock()
	return lifetime.Recount(time.Now(), it.deadline)
}

// Stop ends the watch. A renewal or expiry that was already handed out may
// still arrive. Stop is idempotent.
func (it *Item[T]) Stop() {
	w := it.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	if it.index == unscheduled {
		return
	}
	heap.Remove(&w.items, it.index)
	if len(w.items) == 0 {
		w.wakeBy(time.Now().Add(linger))
	}
}

func (it *Item[T]) confirm(now, sent time.Time) {
	sent = lifetime.Recount(now, sent)
	it.deadline = lifetime.Deadline(sent, it.ttl)
	it.due = sent.Add(it.ttl / renewEvery)
	it.retrying = false
}

func (it *Item[T]) ready(now time.Time) bool {
	if it.retrying {
		return !now.Before(it.due)
	}
	return !now.Before(it.due.Add(-it.ttl / groupWithin))
}

// retryAt packs tries closer as the deadline nears, so that an outage which
// ends just before it is survived.
func (it *Item[T]) retryAt(now time.Time, pause time.Duration) time.Time {
	left := it.deadline.Sub(now)
	pause = max(min(pause, left/2), it.ttl/shortestPause, 1)
	return now.Add(min(pause, left))
}

// A Renewal is one request to extend Value's lifetime.
type Renewal[T any] struct {
	Value T

	item      *Item[T]
	handedOut time.Time
}

// Done reports the outcome. nil gives the item a full ttl, counted from when
// the Renewal was handed out. An error makes the next try come sooner. A report
// is ignored if the item has expired, or a later Renewal has already succeeded.
func (r Renewal[T]) Done(err error) {
	it := r.item
	if it == nil {
		return
	}
	w := it.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()

	now := time.Now()
	left := lifetime.Left(now, it.deadline)
	if it.index == unscheduled || left <= 0 || lifetime.Left(now, lifetime.Deadline(r.handedOut, it.ttl)) <= left {
		return
	}
	if err == nil {
		it.confirm(now, r.handedOut)
	} else if sooner := it.retryAt(now, it.ttl/failurePause); sooner.Before(it.due) {
		it.due = sooner
	}
	heap.Fix(&w.items, it.index)
	w.wakeBy(it.due)
}
