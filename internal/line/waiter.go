package line

import (
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
	"github.com/leasehold/leasehold/internal/store"
)

// freshShare divides the TTL. A grant that may be older than that is extended before its work starts.
const freshShare = 10

// lateMargin allows for a client that is too busy to read a notice at once.
const lateMargin = 100 * time.Millisecond

// A Turn is one attempt.
type Turn struct {
	Counted bool // it is one of the retry policy's, and not only a check-in
	Jump    bool // it ignores other waiters
}

// A Waiter is one caller's standing in the lines.
type Waiter struct {
	place
	want    Want
	service store.Service
	epoch   time.Time // stamps count from here
	entered time.Time

	value     store.Value    // names its entries; if a release hands it the keys, also its lock
	entries   []store.Part   // where it may stand now
	holders   []store.Holder // at the last refusal
	lateFrom  time.Time      // zero if it waits for as long as it takes
	lateAfter time.Duration  // from when it first stood in line; part of its entries
	sweepAt   time.Time      // when a large reservation's lines need keeping alive

	turn       Turn
	asked      time.Time // when its latest request was sent
	refusedAt  time.Time // when the last take that was refused was sent
	doubtUntil time.Time // when that refusal came, if the waiter was in line before it
	woken      bool      // a notice prompted this turn

	notice  store.Notice  // since its last turn
	stagger time.Duration // what it takes off longestCover
	urged   bool          // it should ask at once
	slots   []store.Part  // where the Room has it listening
}

// Recount is for a caller that will take any key, and finds its duplicates only as it goes.
func (w *Waiter) Recount(keys int) { w.want.KeyCount = keys }

// ListensTo returns the parts whose slots must be subscribed to before the waiter sleeps.
func (w *Waiter) ListensTo() []store.Part {
	if !w.blocked {
		return nil
	}
	return w.noticesFrom()
}

// noticesFrom returns the parts from whose slots a notice may come.
func (w *Waiter) noticesFrom() []store.Part {
	switch {
	case w.service != store.WakeForAll:
		return w.want.Parts
	case w.blocked:
		return []store.Part{w.blockerPart()}
	}
	return nil
}

func (w *Waiter) blockerPart() store.Part {
	return store.Part{Keys: []string{w.blocker.Key}, Slot: w.blocker.Slot}
}

func (w *Waiter) hasOtherCandidates() bool { return w.want.Any && w.want.KeyCount > MaxCandidates }

// pollsOthers reports whether this turn is one for the candidates that it does not stand behind.
func (w *Waiter) pollsOthers() bool { return w.hasOtherCandidates() && w.turn.Counted }

// standsAt reports whether, as far as it knows, the waiter is in line for one of keys.
func (w *Waiter) standsAt(keys map[string]bool) bool {
	if w.want.Any || w.reserves() {
		return w.wantsAny(keys)
	}
	return keys[w.blocker.Key]
}

// wantsAny looks only at the keys from which a notice may come.
func (w *Waiter) wantsAny(keys map[string]bool) bool {
	among := func(key string) bool { return keys[key] }
	return len(keys) > 0 && slices.ContainsFunc(w.slots, func(p store.Part) bool { return slices.ContainsFunc(p.Keys, among) })
}

// setLateFrom sets the time from which a turn may reach the waiter only after it has given
// up. In a line that is too long, that would be every turn. lag is a round trip.
func (w *Waiter) setLateFrom(now time.Time, lag time.Duration) {
	if !w.want.GivesUp.IsZero() {
		wait := w.want.GivesUp.Sub(now)
		w.lateFrom = w.want.GivesUp.Add(-min(min(wait/10, lateMargin)+2*lag, wait/2))
	}
}

// inLastQuarter reports whether the waiter has too little time left to pass through a line.
func (w *Waiter) inLastQuarter(now time.Time) bool {
	return !w.want.GivesUp.IsZero() && w.want.GivesUp.Sub(now) < w.want.GivesUp.Sub(w.entered)/4
}

// stand returns the place for a request that may put the waiter in line.
func (w *Waiter) stand(now time.Time) store.Place {
	if w.lateAfter == 0 && !w.lateFrom.IsZero() {
		w.lateAfter = max(w.lateFrom.Sub(now), time.Millisecond)
	}
	return w.declare(now)
}

// declare says all that the waiter wants now.
func (w *Waiter) declare(now time.Time) store.Place {
	return store.Place{
		Service: w.service, KeyCount: w.want.KeyCount, TTL: w.want.TTL, LateAfter: w.lateAfter,
		Ticket: w.ticket, Stamp: now.Sub(w.epoch),
		Moves: w.moves, Rest: w.resting, Jump: w.turn.Jump,
	}
}

// take is also the check-in of a waiter that can be handed its keys. Any other
// takes under a token of its own, and joins no line.
func (w *Waiter) take(now time.Time) Take {
	w.asked = now
	if w.service.Hands() {
		return Take{Value: w.value, Place: w.stand(now), InLine: w.entries != nil}
	}
	place := store.Place{Ticket: w.ticket, Jump: w.turn.Jump}
	if w.want.Any && w.entries != nil {
		place = w.declare(now)
		place.StandsAs = w.value
	}
	return Take{Value: w.want.NewValue(), Place: place}
}

// accept reports whether a notice alone lets the work start. The keys' life counts
// from when the check-in that it names was sent, since the notice may have taken
// any time. Otherwise a take finds the keys, extends them, and waits for replicas.
func (w *Waiter) accept(now time.Time, n store.Notice) (Start, bool) {
	if n.Fence == 0 || w.want.Replicas > 0 {
		return Start{}, false
	}
	// Not from the epoch itself, since the wall clock may have stepped since then.
	since := w.refusedAt.Add(n.Stamp - w.refusedAt.Sub(w.epoch))
	stale := lifetime.Left(now, since.Add(w.want.TTL/freshShare)) <= 0
	// The last take did not find the keys, and it may have run after any other request that was sent before its reply.
	outdated := since.Before(w.refusedAt) || since.After(w.refusedAt) && since.Before(w.doubtUntil)
	return Start{Value: w.value, Fence: n.Fence, Since: since}, !stale && !outdated
}

// keptOut takes in the holders that a take or a check-in has met.
func (w *Waiter) keptOut(now time.Time, holders []store.Holder, standing store.Standing) {
	if w.service != store.HandBatch {
		standing.Moves = w.moves // only a handed batch is moved by the server
	}
	if w.service == store.WakeForAny && standing.Ticket == 0 && w.entries != nil {
		if w.woken { // only a check-in tells why
			w.checkInAt, w.quiet = now, false
		}
		return // or else a poll of the candidates that it does not stand behind
	}
	by := holders[0]
	for _, h := range holders[1:] {
		if h.Key == by.Key { // the first of its holders to run out may leave room
			by.TTL = min(by.TTL, h.TTL)
		}
	}
	w.refused(now, by, standing, w.woken)
	if w.service == store.WakeForAll && w.reserves() { // no heartbeat keeps so many lines alive
		w.quiet = false
	}
}

// whereToStand returns the keys whose lines a waiter that is only woken should be
// in, and those that this check-in must name.
func (w *Waiter) whereToStand(now time.Time) (entries, named []store.Part) {
	all := w.want.Parts
	if w.service == store.WakeForAny {
		return all, all
	}
	named = []store.Part{w.blockerPart()}
	if !w.reserves() {
		return named, named
	}
	if w.reservedUntil.IsZero() || w.entries == nil || !now.Before(w.sweepAt) {
		w.sweepAt = now.Add(SweepLife(w.want.KeyCount) / 4)
		return all, append(named, all...)
	}
	seen := map[int]bool{w.blocker.Slot: true} // it has one presence in each slot
	for _, part := range all {
		if !seen[part.Slot] {
			seen[part.Slot] = true
			named = append(named, part.Only(0))
		}
	}
	return all, named
}

// movesTo reports whether standing at entries means leaving another line.
func (w *Waiter) movesTo(entries []store.Part) bool {
	sameKeys := func(a, b store.Part) bool { return slices.Equal(a.Keys, b.Keys) }
	return w.batch && len(entries) == 1 && !slices.EqualFunc(entries, w.entries, sameKeys)
}

// checkedIn returns who is still in the way, or nil if it is worth asking for the keys.
func (w *Waiter) checkedIn(now time.Time, results []store.CheckInResult) []store.Holder {
	var holders []store.Holder
	var standing store.Standing
	inEveryLine, anyFree := true, false
	for _, r := range results {
		ticket := r.Standing.Ticket
		if ticket == 0 {
			inEveryLine = false
		} else if w.ticket == 0 || ticket < w.ticket { // each slot stamps a new one by itself
			w.ticket = ticket
		}
		if holders == nil {
			standing = r.Standing
		}
		holders = append(holders, r.Holders...)
		anyFree = anyFree || r.Holders == nil
	}

	usual := w.asked.Add(checkInEvery)
	w.checkInAt, w.quiet = usual, false
	if holders == nil || w.want.Any && anyFree {
		return nil
	}
	standing.Ticket = w.ticket
	w.keptOut(now, holders, standing)
	if !inEveryLine { // the server keeps no line there, so it polls under its policy
		w.checkInAt, w.quiet = usual, false
	}

	// A check-in names one holder. If that key has not changed, the last take named the others.
	blocker, earlier := holders[0], w.holders
	w.holders = []store.Holder{blocker}
	if earlier != nil && earlier[0].Key == blocker.Key {
		for _, h := range earlier {
			if h.Key != blocker.Key {
				w.holders = append(w.holders, h)
			}
		}
	}
	return w.holders
}

// exit returns the release that removes the waiter's entries.
func (w *Waiter) exit() Exit {
	request := store.ReleaseRequest{Value: w.value, Place: w.declare(w.asked)}
	return Exit{Request: request, Parts: w.entries, MayHold: w.service.Hands()}
}
