// Package watchdog keeps many expiring things alive with one goroutine and one
// deadline heap. It does no I/O itself: it says when a renewal is due, and the
// caller performs it. Package lease uses it, so users of leases do not need it.
//
// An item is due for renewal every third of its ttl, counted from when its last
// successful renewal began. A renewal that fails or gets no answer is asked for
// again. If none has succeeded after 80% of the ttl, the item expires for good.
// The last 20% is its owner's time to stop. Time for which the machine was
// suspended counts, and so does a step forward of the wall clock.
package watchdog

import (
	"container/heap"
	"context"
	"sync"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
)

// linger is how long the goroutine outlives the last item, so that a run of
// short-lived items does not start one each.
const linger = 50 * time.Millisecond

// longestSleep bounds how late a suspend is noticed. Timers stand still during one.
const longestSleep = 250 * time.Millisecond

// A Watchdog schedules renewals and expiries. It is safe for concurrent use.
type Watchdog[T any] struct {
	renew   func(context.Context, []Renewal[T])
	expired func(T)
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	items  schedule[T]
	timer  *time.Timer // nil while no goroutine runs
	wakeAt time.Time
	ticked time.Time // when the items' times were last known to be right
}

// New returns a Watchdog. Its goroutine runs only while it has items.
//
// renew is called with renewals that fell due close together. It must report
// each outcome with [Renewal.Done], and may do so after it has returned. Its
// context ends at Close. expired is called with each value that ran out. Both
// run on other goroutines than the watchdog's, possibly several at a time, so
// blocking in them delays nothing. Either may be nil.
func New[T any](renew func(ctx context.Context, due []Renewal[T]), expired func(T)) *Watchdog[T] {
	ctx, cancel := context.WithCancel(context.Background())
	return &Watchdog[T]{renew: renew, expired: expired, ctx: ctx, cancel: cancel}
}

// Watch keeps value alive until it is stopped or expires. The first ttl counts
// from since: pass the time at which you sent the request that created the
// value, not when the answer came. After Close, the item is never renewed and
// its expiry is not reported.
func (w *Watchdog[T]) Watch(value T, ttl time.Duration, since time.Time) *Item[T] {
	item := &Item[T]{watchdog: w, value: value, ttl: ttl, index: unscheduled}
	item.confirm(time.Now(), since)

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() == nil {
		heap.Push(&w.items, item)
		w.wakeBy(item.due)
	}
	return item
}

// Close stops every item, and waits for calls of renew and expired to return,
// so it must not be called from them.
func (w *Watchdog[T]) Close() {
	w.mu.Lock()
	w.cancel()
	for _, item := range w.items {
		item.index = unscheduled
	}
	w.items = nil
	w.mu.Unlock()
	w.running.Wait()
}

// wakeBy makes the goroutine run at t or earlier. The caller holds mu.
func (w *Watchdog[T]) wakeBy(t time.Time) {
	switch {
	case w.timer == nil:
		w.ticked = time.Now()
		timer := time.NewTimer(w.sleepUntil(t))
		w.timer = timer
		w.running.Go(func() { w.loop(timer) })
	case t.Before(w.wakeAt):
		w.timer.Reset(w.sleepUntil(t))
	}
}

// sleepUntil returns the time for the timer. The caller holds mu.
func (w *Watchdog[T]) sleepUntil(t time.Time) time.Duration {
	now := time.Now()
	sleep := min(t.Sub(now), longestSleep)
	w.wakeAt = now.Add(sleep)
	return sleep
}

// catchUp brings every item forward by the time that a suspend has taken. The caller holds mu.
func (w *Watchdog[T]) catchUp(now time.Time) {
	if lifetime.Skipped(w.ticked, now) > 0 {
		for _, item := range w.items {
			item.due, item.deadline = lifetime.Recount(now, item.due), lifetime.Recount(now, item.deadline)
		}
		heap.Init(&w.items)
	}
	w.ticked = now
}

func (w *Watchdog[T]) loop(timer *time.Timer) {
	defer timer.Stop()
	for {
		select {
		case <-w.ctx.Done():
			return
		case <-timer.C:
			if !w.tick() {
				return
			}
		}
	}
}

// tick dispatches what is due, and reports whether any item is left.
func (w *Watchdog[T]) tick() bool {
	w.mu.Lock()
	defer w.mu.Unlock()

	now := time.Now()
	w.catchUp(now)
	var due []Renewal[T]
	var expired []*Item[T]
	anyDue := len(w.items) > 0 && !now.Before(w.items[0].due)
	for anyDue && len(w.items) > 0 && w.items[0].ready(now) {
		item := heap.Pop(&w.items).(*Item[T])
		if now.Before(item.deadline) {
			due = append(due, Renewal[T]{Value: item.value, item: item, handedOut: now})
		} else {
			expired = append(expired, item)
		}
	}
	for _, r := range due {
		r.item.due, r.item.retrying = r.item.retryAt(now, r.item.ttl/silencePatience), true
		heap.Push(&w.items, r.item)
	}

	if len(expired) > 0 && w.expired != nil {
		w.running.Go(func() {
			for _, item := range expired {
				w.expired(item.value)
			}
		})
	}
	if len(due) > 0 && w.renew != nil {
		w.running.Go(func() { w.renew(w.ctx, due) })
	}

	if len(w.items) == 0 {
		w.timer = nil
		return false
	}
	w.timer.Reset(w.sleepUntil(w.items[0].due))
	return true
}
