package engine

import (
	"container/list"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

const (
	// handedUpTo is the largest batch that a release grants by itself.
	handedUpTo = 32

	// candidatesQueued is how many lines a DoSome stands in. It polls the rest.
	candidatesQueued = 64

	// leavePatience bounds a caller's wait for its entries to be removed.
	leavePatience = time.Second
)

// A waiter is an acquisition's standing in the lines. The lines decide only who
// goes first: if any of this goes wrong, a caller is served late or out of
// turn, and the keys still have one holder.
type waiter struct {
	place
	lobby     *lobby
	service   store.Service
	settings  *Settings
	value     store.Value  // names its entries; if a release hands it the keys, also its lock
	parts     []store.Part // where it may stand
	stands    []store.Part // where it may have entries now
	coversAll bool         // a check-in speaks for every key
	partyKey  string       // set if it may share check-ins
	refusedAt time.Time    // when the last take that was refused began
	woken     bool         // a notice prompted this attempt
	sweepAt   time.Time    // when a large reservation's lines need keeping alive

	// Guarded by the lobby.
	notice  store.Notice
	alerted bool
	signal  chan struct{}
	party   *party
	member  *list.Element
	rank    store.Ticket // in the party
}

func newWaiter(a *acquisition) *waiter {
	w := &a.waiterRoom
	*w = waiter{place: newPlace(a.limit == 0 && len(a.keys) > 1), lobby: a.client.lobby, settings: a.Settings, parts: a.parts, coversAll: true}
	switch {
	case a.limit > 0:
		w.service, w.coversAll = store.WakeForAny, len(a.keys) <= candidatesQueued
	case a.MinHold > 0: // a late notice has its keys given back, which would end the hold
		w.service = store.WakeForAll
	case len(a.keys) == 1:
		w.service = store.HandKey
		if a.outer == nil { // a nested caller may have to jump, which is its own business
			w.partyKey = a.keys[0]
		}
	case len(a.parts) == 1 && len(a.keys) <= handedUpTo:
		w.service = store.HandBatch
	default:
		w.service = store.WakeForAll
	}
	if w.service.Hands() {
		w.rename()
	}
	return w
}

func (w *waiter) hands() bool { return w != nil && w.service.Hands() }

// rename gives the waiter a name that has no entries, and that no request on
// its way can touch.
func (w *waiter) rename() {
	w.lobby.enrol(w, w.settings.newValue())
	w.stands, w.checkInAt = nil, time.Time{}
}

// collect comes before each attempt, whose replies will be newer than the notice.
func (w *waiter) collect() store.Notice {
	if !w.blocked {
		return store.Notice{}
	}
	w.lookAhead(time.Now())
	n := w.lobby.collect(w)
	w.woken = n.Token != ""
	return n
}

func (w *waiter) follows() bool { return w != nil && w.blocked && w.lobby.follows(w) }

func (w *waiter) refused(out outcome) {
	if w.service != store.HandBatch {
		out.standing.Moves = w.moves // only a handed batch is moved by the server
	}
	if w.service == store.WakeForAny && out.standing.Ticket == 0 && w.stands != nil {
		return // a poll of the candidates that it does not stand behind
	}
	by := out.holders[0]
	for _, h := range out.holders[1:] {
		if h.Key == by.Key { // the first of its holders to run out may leave room
			by.TTL = min(by.TTL, h.TTL)
		}
	}
	w.place.refused(time.Now(), by, out.standing, w.woken)
	if w.service.Hands() && out.standing.Ticket == 0 {
		w.failed() // a half-moved slot has no lines, so it polls under its policy
	} else if w.service.Hands() {
		w.stands = w.parts
		w.lobby.seat(w, out.standing.Lapsed)
	}
}

func (w *waiter) failed() {
	if w != nil {
		w.checkInAt = time.Now().Add(checkInEvery)
		w.lobby.trouble(w)
	}
}

// declaration says all that the waiter wants now.
func (a *acquisition) declaration() store.Place {
	w := a.waiter
	return store.Place{
		Service: w.service, KeyCount: len(a.keys), TTL: a.TTL, Ticket: w.ticket, Stamp: time.Since(w.lobby.epoch),
		Moves: w.moves, Rest: w.resting, Jump: a.jumps,
	}
}

// placeInTake is the declaration of a waiter that checks in by its takes. For
// any other caller it gives only the rank.
func (a *acquisition) placeInTake() store.Place {
	switch {
	case a.waiter.hands():
		return a.declaration()
	case a.waiter != nil:
		return store.Place{Ticket: a.waiter.ticket, Jump: a.jumps}
	}
	return store.Place{Jump: a.jumps}
}

// checkIn is for a waiter that is only woken. It puts its entries where they
// belong, keeps them alive, and reports who is in the way.
func (a *acquisition) checkIn() outcome {
	w, now := a.waiter, time.Now()
	stands, send := a.whereToStand(now)
	var former *release
	if w.value == "" || len(stands) == 1 && w.batch && !sameKeys(stands, w.stands) {
		former = a.departure()
		w.rename()
	}
	w.stands = stands

	wait := store.Request{Verb: store.Wait, Value: w.value, TTL: store.PresenceLife, Place: a.declaration()}
	if w.reserves() {
		wait.TTL = sweepLife(len(a.keys))
	}
	f, out := a.exchange(store.Ops(wait, send...), now)
	former.finishInBackground()
	if out.err != nil {
		if f != nil {
			a.client.undoOnLanding(f, store.Request{Verb: store.Release, Value: w.value, Place: wait.Place}, store.PresenceLife)
		}
		a.departure().finishInBackground()
		w.rename()
		return out
	}

	inLine := true
	for i := range f.Ops {
		if ticket := f.Ops[i].Standing.Ticket; ticket == 0 {
			inLine = false // a half-moved slot has no lines
		} else if w.ticket == 0 || ticket < w.ticket { // each slot stamps a new one by itself
			w.ticket = ticket
		}
		if w.service == store.WakeForAny && f.Ops[i].Holders == nil {
			out.holders = nil
		}
	}
	w.checkInAt = now.Add(checkInEvery)
	if out.holders == nil {
		return outcome{}
	}
	if w.batch && !w.reserves() && out.holders[0].Key != w.blocker.Key {
		out.standing = store.Standing{}
	} else {
		out.standing.Ticket = w.ticket
	}
	if w.refused(out); !inLine {
		w.checkInAt = now.Add(checkInEvery)
	}
	if a.last.holders != nil && a.last.holders[0].Key == out.holders[0].Key {
		others := slices.DeleteFunc(slices.Clone(a.last.holders), func(h store.Holder) bool { return h.Key == out.holders[0].Key })
		return outcome{holders: append(out.holders[:1:1], others...)} // the last take named them all
	}
	return outcome{holders: out.holders[:1]}
}

// whereToStand returns the keys whose lines the waiter should be in, and those
// that this check-in must name.
func (a *acquisition) whereToStand(now time.Time) (stands, send []store.Part) {
	w := a.waiter
	if w.service == store.WakeForAny {
		if w.parts == nil {
			keys := a.keys
			if !w.coversAll { // so that waiters spread over the list
				keys = keys[rand.IntN(len(keys)-candidatesQueued+1):][:candidatesQueued]
			}
			w.parts = a.client.store.Split(keys)
		}
		return w.parts, w.parts
	}

	send = a.client.store.Split([]string{w.blocker.Key})
	if !w.reserves() {
		return send, send
	}
	if w.reservedUntil.IsZero() || w.stands == nil || !now.Before(w.sweepAt) {
		w.sweepAt = now.Add(sweepLife(len(a.keys)) / 4)
		return w.parts, append(send, w.parts...)
	}
	seen := map[int]bool{send[0].Slot: true} // it has one presence in each slot
	for _, part := range w.parts {
		if !seen[part.Slot] {
			seen[part.Slot], send = true, append(send, part.Only(0))
		}
	}
	return w.parts, send
}

func sameKeys(a, b []store.Part) bool {
	return slices.EqualFunc(a, b, func(a, b store.Part) bool { return slices.Equal(a.Keys, b.Keys) })
}

// departure returns the release, not yet sent, that removes the waiter's entries
// and frees whatever was handed to it meanwhile. It is nil if there are none.
func (a *acquisition) departure() *release {
	w := a.waiter
	if w.stands == nil {
		return nil
	}
	r := a.client.newRelease(store.Request{Verb: store.Release, Value: w.value, Place: a.declaration()}, w.stands, store.PresenceLife)
	if w.service.Hands() {
		r.giveUpAt = r.giveUpAt.Add(a.TTL)
	} else {
		r.optional = true
	}
	return &r
}

// waitedUnderToken reports whether the grant's token may also be in a notice.
func (a *acquisition) waitedUnderToken() bool { return a.waiter.hands() && a.waiter.blocked }

// leaveLine spares others the wait for the entries to lapse.
func (a *acquisition) leaveLine(granted bool) {
	w := a.waiter
	w.lobby.dismiss(w, granted && a.waitedUnderToken())
	if granted && w.service.Hands() { // the grant has removed them
		return
	}
	if r := a.departure(); r != nil {
		if !granted { // a caller that gives up and asks again must not find itself in the way
			r.pursue(a.ctx.Done(), time.Now().Add(leavePatience), 1)
		}
		r.finishInBackground()
	}
}
