package line

import (
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// A Room is one client's waiters. Each method takes in one event. Afterwards,
// [Room.Changed] lists the other waiters that it concerned.
type Room struct {
	roster
	backlogs backlogs
	lag      time.Duration // how long a refusal has lately taken
}

// NewRoom returns a Room with no waiters.
func NewRoom(now time.Time) *Room {
	return &Room{roster: roster{epoch: now, byToken: map[string]*Waiter{}, bySlot: map[int]*slot{}}, backlogs: newBacklogs()}
}

// Enter comes before a caller's first take, since a notice can overtake the refusal.
func (r *Room) Enter(want Want, now time.Time) *Waiter {
	w := &Waiter{place: newPlace(!want.Any && want.KeyCount > 1), want: want, service: want.service(), epoch: r.epoch, entered: now}
	w.setLateFrom(now, r.lag)
	if w.service.Hands() {
		r.rename(w)
	}
	r.listen(w, w.noticesFrom())
	return w
}

// Next begins one of w's turns.
func (r *Room) Next(w *Waiter, now time.Time, turn Turn) Step {
	w.turn = turn
	if !w.blocked {
		return r.firstTurn(w, now)
	}
	covered, notice := r.covers(w, now), w.notice
	w.notice, w.urged = store.Notice{}, false
	w.woken = notice.Token != ""
	w.restIfStuck(now)
	if start, accepted := w.accept(now, notice); accepted {
		return start
	}
	if w.service.Hands() || w.want.Any && w.entries != nil && (w.woken || covered) {
		return w.take(now)
	}
	// Asking about one key is cheap. A large batch would have to be sent whole, and then rolled back.
	return r.checkIn(w, now)
}

// firstTurn is any before a caller's first refusal.
func (r *Room) firstTurn(w *Waiter, now time.Time) Step {
	if holders := r.backlogs.admit(w); holders != nil {
		w.holders = holders
		return Stay{holders}
	}
	w.urged = false
	return w.take(now)
}

func (r *Room) checkIn(w *Waiter, now time.Time) CheckIn {
	entries, named := w.whereToStand(now)
	step := CheckIn{Parts: named}
	if w.value == "" || w.movesTo(entries) {
		step.Former = w.exit()
		r.rename(w)
	}
	w.entries, w.asked = entries, now
	step.Request = store.CheckInRequest{Value: w.value, Place: w.stand(now), Life: store.PresenceLife}
	if w.reserves() {
		step.Request.Life = SweepLife(w.want.KeyCount)
	}
	return step
}

// CheckedIn takes in the replies to a [CheckIn], and returns a [Take] or a [Stay].
func (r *Room) CheckedIn(w *Waiter, now time.Time, results []store.CheckInResult) Step {
	holders := w.checkedIn(now, results)
	r.listen(w, w.noticesFrom())
	for _, result := range results {
		r.notePresence(w, result.Part, result.Standing.Presence)
	}
	if holders == nil || w.pollsOthers() {
		return w.take(now)
	}
	return Stay{holders}
}

// CheckInFailed gives up the entries that a [CheckIn] may or may not have made.
func (r *Room) CheckInFailed(w *Waiter) Exit {
	exit := w.exit()
	r.rename(w)
	return exit
}

// Paused says that w will wait out one shard's recovery. If it is only woken, it would keep
// keys on other shards idle meanwhile. So it leaves its lines, and keeps its ticket.
func (r *Room) Paused(w *Waiter) Exit {
	if w.service.Hands() || w.entries == nil {
		return Exit{}
	}
	return r.CheckInFailed(w)
}

// Refused takes in the refusal of a [Take].
func (r *Room) Refused(w *Waiter, now time.Time, holders []store.Holder, standing store.Standing) {
	w.refusedAt, w.holders = w.asked, holders
	if w.entries != nil {
		w.doubtUntil = now
	}
	r.lag += (now.Sub(w.asked) - r.lag) / 8
	heldBack := !w.blocked && r.backlogs.admit(w) != nil // the line has filled since it asked
	r.backlogs.refused(w)
	if heldBack {
		return
	}
	if !w.blocked {
		r.count(w)
	}
	w.keptOut(now, holders, standing)
	switch {
	case w.service == store.WakeForAny:
	case w.service == store.WakeForAll:
		r.listen(w, w.noticesFrom())
	case standing.Ticket == 0: // the server keeps no line there, so it polls under its policy
		r.Failed(w, now)
	default:
		w.entries = w.want.Parts
		r.notePresence(w, w.entries[0], standing.Presence)
	}
}

// Failed takes in a turn that ended in an error.
func (r *Room) Failed(w *Waiter, now time.Time) {
	w.checkInAt, w.quiet = now.Add(checkInEvery), false
	r.backlogs.letAllGo(w, now)
}

// RolledBack says that a [Take] is being released. That may arrive at any time, so
// its token is never used again. The waiter keeps its ticket.
func (r *Room) RolledBack(w *Waiter) {
	if w.service.Hands() {
		r.rename(w)
	}
}

// Heard takes in a notice. It reports whether that hands keys to a waiter that has
// gone, as one can that left while its slot was moving. They must be given back.
func (r *Room) Heard(n store.Notice) (unclaimed bool) {
	w, known := r.byToken[n.Token]
	if w != nil {
		if n.Fence >= w.notice.Fence { // a notice that only wakes must not displace a grant
			w.notice = n
		}
		r.urge(w)
	}
	return !known && n.Keys != nil
}

// Subscribed says that notices from a slot may have been missed until now.
func (r *Room) Subscribed(slot int) {
	r.deaf = false
	if s := r.bySlot[slot]; s != nil {
		for w := range s.waiters {
			r.urge(w)
		}
	}
}

// Deafened says that the server will send no notices, so each waiter must poll.
func (r *Room) Deafened() { r.deaf = true }

// Urge makes w ask at once.
func (r *Room) Urge(w *Waiter) { r.urge(w) }

// Due returns when w's next turn comes, at the latest at limit. The zero time means now.
func (r *Room) Due(w *Waiter, limit time.Time) time.Time {
	switch {
	case r.backlogs.holdsBack(w):
		return limit
	case w.urged && (w.blocked || r.backlogs.has(w)):
		return time.Time{}
	case !w.blocked:
		return limit
	}
	due := w.checkInAt
	if until := r.coveredUntil(w); until.After(due) {
		due = until
	}
	if limit.Before(due) {
		return limit
	}
	return due
}

// Changed returns the waiters for whom [Room.Due] may have changed since it was last called.
func (r *Room) Changed() []*Waiter {
	for _, w := range r.backlogs.letGo {
		r.urge(w)
	}
	r.backlogs.letGo = nil
	changed := r.changed
	r.changed = nil
	return changed
}

// GaveUp ends the wait of a caller that has no lease.
func (r *Room) GaveUp(w *Waiter, now time.Time) Exit {
	r.remove(w, now)
	return w.exit()
}

// Granted ends the wait of a caller that has its keys. Call [Room.Released] when the lease is over.
func (r *Room) Granted(w *Waiter, now time.Time) Exit {
	r.backlogs.granted(w, now)
	if !w.service.Hands() {
		return r.GaveUp(w, now) // its lease has another token than its entries
	}
	r.remove(w, now)
	if w.blocked {
		r.byToken[w.value.Token()] = nil
	}
	return Exit{}
}

// Released forgets a lease's token.
func (r *Room) Released(token string) { delete(r.byToken, token) }

func (r *Room) remove(w *Waiter, now time.Time) {
	delete(r.byToken, w.value.Token())
	r.listen(w, nil)
	r.backlogs.leave(w, now)
	if w.blocked {
		r.waiting--
	}
}
