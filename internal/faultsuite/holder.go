//go:build unix

package faultsuite

import (
	"context"
	"fmt"
	"time"
)

const (
	tick = 5 * time.Millisecond

	// awakeTicks is how many sleeps show that a process has been running its timers.
	awakeTicks = 4
)

// A holder makes one call, and records what it can prove about the lease.
type holder struct {
	*worker
	call
	hold   hold
	unsent note
	tenure tenure
}

// perform makes the call, and returns its hold, which is empty if nothing was granted.
func (w *worker) perform(who caller, c call) *hold {
	h := &holder{worker: w, call: c, hold: hold{grant: grant{Caller: who, TTL: c.ttl, Asked: now()}}}
	ctx := context.Background()
	if c.cancelAfter > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer time.AfterFunc(c.cancelAfter, cancel).Stop()
	}
	switch err := w.client(ctx, c, h.work); {
	case !expected(err):
		w.journal.add(note{Surprise: fmt.Sprintf("%v at %v: %v", who, now(), err)})
	case err == nil && h.hold.Entered == 0:
		w.journal.add(note{Surprise: fmt.Sprintf("%v at %v: a call succeeded without running its work", who, now())})
	case err == nil:
		h.hold.clean, h.unsent.Clean = true, true
		h.flush()
	}
	return &h.hold
}

func (h *holder) work(t tenure) {
	h.hold.Entered, h.hold.Keys, h.hold.Fence = now(), t.keys, t.fence
	h.tenure, h.unsent.Grant = t, &h.hold.grant
	h.write()
	switch {
	case !h.stillLive():
	case h.call.hold > tick:
		h.stay()
	case h.call.hold > 0:
		time.Sleep(h.call.hold)
	}
	// Like any real holder, it can have a write on its way when the lease ends.
	h.write()
	h.stillLive()
	h.flush()
}

// stay writes at every tick, until the hold is over or the holder learns of a loss.
//
// Err ends an overdue lease by itself, so only a holder that never calls it
// can show that the context was late. No context can be on time in a process
// that is paused or starved. But a successor enters a fifth of the TTL after
// the deadline at the earliest. So if the holder has slept and woken awakeTicks
// times within the last tenth, then on the process's one thread the overdue
// timer has had its turn, and an open context counts against the client.
func (h *holder) stay() {
	var woke [awakeTicks]instant
	end, began := h.hold.Entered.add(h.call.hold), h.phase.Load()
	for i := 0; now() < end && h.phase.Load() == began; i = (i + 1) % awakeTicks {
		if i == 0 {
			h.flush()
		}
		time.Sleep(tick)
		at := now()
		if h.tenure.ctx.Err() != nil || !h.listens && !h.stillLive() {
			return
		}
		if at < woke[i].add(h.ttl/10) {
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

func (h *holder) write() {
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
	h.unsent.Caller = h.hold.Caller.Index
	h.journal.add(h.unsent)
	h.unsent = note{}
}
