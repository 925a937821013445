//go:build unix

package faultsuite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leasehold/leasehold/lease"
)

const (
	tick = 5 * time.Millisecond

	// awakeTicks is how many sleeps show that a process has been running its timers.
	awakeTicks = 4

	// longWait gives a nested call time to look for a ring twice, as it must to find one.
	longWait = 1500 * time.Millisecond
)

// A holder makes one call, and records what it can prove about the lease.
type holder struct {
	*worker
	call
	number int64
	began  int32 // the phase in which it asked
	hold   hold
	unsent note
	tenure tenure
}

// perform makes the call, and returns its hold, which is empty if nothing was granted.
func (w *worker) perform(ctx context.Context, who caller, c call) *hold {
	h := &holder{worker: w, call: c, number: w.holds.Add(1), began: w.phase.Load()}
	h.hold.grant = grant{Caller: who, Permits: c.permits, Resumes: c.resumes, TTL: c.ttl, Asked: now()}
	if c.cancelAfter > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer time.AfterFunc(c.cancelAfter, cancel).Stop()
	}
	err := w.client(ctx, c, h.work)
	refused := h.hold.Entered == 0
	if c.nested && (h.hold.Entered > h.hold.Asked.add(longWait) || errors.Is(err, lease.ErrBusy) && now() > h.hold.Asked.add(longWait)) {
		w.journal.add(note{LongWait: true})
	}
	switch {
	case errors.Is(err, lease.ErrDeadlock):
		w.journal.add(note{Deadlock: h.describe(err)})
	case !expected(err):
		w.journal.add(note{Surprise: h.describe(err)})
	case refused && err == nil:
		w.journal.add(note{Surprise: h.describe(errors.New("a call succeeded without running its work"))})
	case refused && c.resumes != 0 && errors.Is(err, lease.ErrLost):
		w.journal.add(note{Beaten: c.resumes})
	case err == nil:
		h.hold.clean, h.unsent.Clean = true, true
		h.flush()
	}
	return &h.hold
}

func (h *holder) describe(err error) string {
	return fmt.Sprintf("%v at %v: %v", h.hold.Caller, now(), err)
}

func (h *holder) work(t tenure) {
	h.hold.Entered, h.hold.Keys, h.hold.Fence = now(), t.keys, t.fence
	h.tenure, h.unsent.Grant = t, &h.hold.grant
	h.write()
	if h.stillLive() {
		if h.inner != nil {
			h.flush()
			h.perform(t.ctx, h.hold.Caller, *h.inner)
		}
		if h.frees && len(t.keys) > 1 {
			h.stay(h.call.hold / 2)
			h.freeHalf()
		}
		h.stay(h.call.hold)
	}
	// Like any real holder, it can have a write on its way when the lease ends.
	h.write()
	if h.stillLive() && h.gives != nil {
		h.handOff()
		h.stillLive() // which it must not be
	}
	h.flush()
}

// freeHalf gives up its claim to the keys whether or not Redis answers.
func (h *holder) freeHalf() {
	keys := h.tenure.keys
	h.unsent.Freed, h.tenure.keys = freeing{keys[:len(keys)/2], now()}, keys[len(keys)/2:]
	h.succeeded(h.tenure.free(h.unsent.Freed.Keys))
}

// succeeded judges the result of a lease's method. A cancel may have released the lease.
func (h *holder) succeeded(err error) bool {
	if !expected(err) && (h.cancelAfter == 0 || !errors.Is(err, lease.ErrReleased)) {
		h.journal.add(note{Surprise: h.describe(err)})
	}
	return err == nil
}

// stay writes at every tick, until the lease is so old or the holder learns of a loss.
//
// Err ends an overdue lease by itself, so only a holder that never calls it
// can show that the context was late. No context can be on time in a process
// that is paused or starved. But a successor enters a fifth of the TTL after
// the deadline at the earliest. So if the holder has slept and woken awakeTicks
// times within the last tenth, and the process has one thread, then the overdue
// timer has had its turn, and an open context counts against the client. With
// more threads, the timer's own may be the one that is starved.
func (h *holder) stay(age time.Duration) {
	if h.call.hold <= tick {
		time.Sleep(time.Duration(h.hold.Entered.add(age) - now()))
		return
	}
	var woke [awakeTicks]instant
	end := h.hold.Entered.add(age)
	for i := 0; now() < end && h.phase.Load() == h.began; i = (i + 1) % awakeTicks {
		if i == 0 {
			h.flush()
		}
		time.Sleep(tick)
		at := now()
		if h.tenure.ctx.Err() != nil || !h.listens && !h.stillLive() {
			return
		}
		if h.spec.threads() == 1 && at < woke[i].add(h.ttl/10) {
			h.unsent.Untold = at
		}
		woke[i] = at
		h.write()
	}
}

func (h *holder) stillLive() bool {
	at := now()
	if h.tenure.err() != nil {
		return false
	}
	h.hold.live, h.unsent.Live = at, at
	return true
}

// write does nothing for one of several holders, whom fences do not keep apart.
func (h *holder) write() {
	if h.hold.limit() > 1 {
		return
	}
	w := write{Began: now()}
	for _, key := range h.tenure.keys {
		if !h.put(key, h.tenure.fence) {
			w.Refused = append(w.Refused, key)
		}
	}
	w.Ended = now()
	h.unsent.Writes = append(h.unsent.Writes, w)
}

func (h *holder) flush() {
	h.unsent.Hold = h.number
	h.journal.add(h.unsent)
	h.unsent = note{}
}
