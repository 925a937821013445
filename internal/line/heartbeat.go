package line

import (
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// HeartbeatEvery is how often to call [Room.Heartbeats] while anyone waits.
const HeartbeatEvery = checkInEvery

// Heartbeats returns one for each slot that needs it. Report their results with [Room.Answered].
func (r *Room) Heartbeats(now time.Time) (beats []store.Heartbeat) {
	r.backlogs.review(now)
	for _, s := range r.bySlot {
		// Brief waits could keep a presence alive between heartbeats, with all that is left over in it.
		if s.prolonged || s.anyoneStands() {
			beats = append(beats, store.Heartbeat{Part: s.part, Stamp: now.Sub(r.epoch), Gone: s.gone})
		}
		s.gone, s.prolonged = nil, false
	}
	slices.SortFunc(beats, func(a, b store.Heartbeat) int { return a.Slot - b.Slot })
	return beats
}

func (s *slot) anyoneStands() bool {
	for _, presence := range s.waiters {
		if presence != 0 {
			return true
		}
	}
	return false
}

// Answered takes in how heartbeats ended, and urges the waiters that must ask for themselves.
func (r *Room) Answered(results []store.HeartbeatResult) {
	for _, result := range results {
		s := r.bySlot[result.Slot]
		failed := result.Err != nil || result.Presence == 0
		if failed && s.failing {
			continue
		}
		s.failing = failed
		for _, token := range slices.Concat(result.Noticed, result.Reservers) {
			if _, known := r.byToken[token]; !known {
				s.gone = append(s.gone, token)
			}
		}
		for _, token := range result.Noticed {
			r.Heard(store.Notice{Token: token})
		}
		vanished, reserved := setOf(result.Vanished), setOf(result.Reserved)
		for w, presence := range s.waiters {
			// A caller inside a lease may have to pass a waiter, which only a take can tell.
			mustAsk := failed || presence != result.Presence || w.standsAt(vanished) || w.want.Nested && w.wantsAny(reserved)
			if presence != 0 && mustAsk {
				r.urge(w)
			}
		}
	}
}

func setOf(keys []string) map[string]bool {
	set := make(map[string]bool, len(keys))
	for _, key := range keys {
		set[key] = true
	}
	return set
}

// Covered reports whether the heartbeat asks on w's behalf, so that it need send nothing in this turn.
func (r *Room) Covered(w *Waiter, now time.Time, counted bool) bool {
	return r.backlogs.holdsBack(w) || r.covers(w, now) && (!counted || !w.hasOtherCandidates())
}
