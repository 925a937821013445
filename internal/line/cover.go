package line

import (
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
	"github.com/leasehold/leasehold/internal/store"
)

// This file says for how long a waiter can leave its check-ins to the heartbeat.

const (
	// longestCover bounds the wait of a caller whose entry the server has lost without a sign.
	longestCover = 30 * time.Second

	// coverStep shortens that from one caller to the next, by up to half, so that a crowd does not check in all at once.
	coverStep = 10 * time.Millisecond
)

// count comes as a caller begins to wait.
func (r *roster) count(w *Waiter) {
	w.stagger = time.Duration(r.waiting) * coverStep % (longestCover / 2)
	r.waiting++
}

func (r *roster) covers(w *Waiter, now time.Time) bool {
	return !w.urged && lifetime.Left(now, r.coveredUntil(w)) > 0
}

// coveredUntil has a Room's waiters, however many, check in about as often as one does.
// That repairs what the server has lost.
func (r *roster) coveredUntil(w *Waiter) time.Time {
	failing := func(p store.Part) bool { return r.bySlot[p.Slot].failing }
	if !w.quiet || r.deaf || slices.ContainsFunc(w.slots, failing) {
		return time.Time{}
	}
	longest := longestCover - w.stagger
	longest -= (w.checkedInAt.Sub(r.epoch) + longest) % time.Second // those that go together share a script, at a fraction of the cost
	until := w.checkedInAt.Add(min(time.Duration(r.waiting-1)*checkInEvery, longest))
	if !w.askBy.IsZero() && w.askBy.Before(until) {
		return w.askBy
	}
	return until
}
