package line

import (
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
	"github.com/leasehold/leasehold/internal/store"
)

const (
	// checkInEvery keeps a presence alive through one missed check-in.
	checkInEvery = 700 * time.Millisecond

	// firstPatience is how long a batch keeps its other keys idle for the sake of
	// one. It doubles each time, so holds of any length cannot starve the batch.
	firstPatience = time.Second

	// Nobody announces an outsider's release, so the first in line polls for it.
	quickestPoll    = 2 * time.Millisecond
	slowForeignPoll = 50 * time.Millisecond

	// A crowd of outsiders leaves the key free only for moments. While it changes
	// hands among them, the first in line races them at the pace of Go's timers.
	// It varies that by a step each time, so as not to fall in with their rhythm.
	racingPoll = time.Millisecond
	racingStep = 173 * time.Microsecond
	raceFor    = time.Second
)

// A place is what a waiter knows of its turn, and so when it should check in.
//
// A waiter stands behind the one key that last kept it out, and keeps its ticket
// as it moves.
type place struct {
	batch   bool
	ticket  store.Ticket
	blocked bool // it has been refused
	blocker store.Holder
	first   bool // in the blocker's line

	moves         int // left before a batch reserves
	patience      time.Duration
	reservedUntil time.Time // zero until the reservation is made
	resting       bool      // it has given the reservation up, and the server has yet to hear

	poll      time.Duration // nonzero while outsiders are about
	raceUntil time.Time
	checkInAt time.Time

	// A quiet waiter can leave its check-ins to the heartbeat, until askBy if that is set.
	quiet       bool
	askBy       time.Time
	checkedInAt time.Time
}

func newPlace(batch bool) place {
	return place{batch: batch, moves: store.AllMoves, patience: firstPatience}
}

// reserves reports whether the waiter should stand in the lines of all its keys.
func (p *place) reserves() bool { return p.batch && p.moves == 0 }

// restIfStuck comes before each check-in. A batch whose patience has run out keeps
// only its place behind the blocker, and reserves again once that has gone.
func (p *place) restIfStuck(now time.Time) {
	if p.reservedUntil.IsZero() || lifetime.Left(now, p.reservedUntil) > 0 {
		return
	}
	p.moves = 1
	p.resting = true
	p.reservedUntil = time.Time{}
	p.patience *= 2
}

// refused takes in a refusal. standing is zero if that put the waiter in no
// line. woken says whether a notice had told it to ask.
func (p *place) refused(now time.Time, by store.Holder, standing store.Standing, woken bool) {
	inLine := standing.Ticket != 0
	reserved := inLine && (p.reserves() || p.batch && standing.Moves == 0)
	moved := p.blocked && by.Key != p.blocker.Key
	expectedTurn := p.blocked && !moved && (p.first || woken || p.blocker.ReservedBy != "")
	newHolder := by.ReservedBy == "" && !by.Same(p.blocker)
	passedOver := expectedTurn && newHolder && (standing.First || !inLine)

	if p.batch && !p.resting && (moved || passedOver) {
		p.moves = max(p.moves-1, 0)
	}
	former := p.blocker
	p.blocked, p.blocker, p.first = true, by, standing.First
	if !inLine {
		p.checkInAt, p.quiet = now, false
		return
	}

	p.ticket = standing.Ticket
	p.moves = min(p.moves, standing.Moves)
	p.resting = false
	if reserved && p.reservedUntil.IsZero() {
		p.reservedUntil = now.Add(p.patience)
	}
	if passedOver && p.behindOutsider() {
		p.raceUntil = now.Add(raceFor)
	}
	p.poll = p.nextPoll(now, former, passedOver)
	p.checkInAt, p.checkedInAt = p.nextCheckIn(now, reserved), now
	polls := p.poll != 0 && p.poll != checkInEvery || p.first && p.behindUnstamped()
	p.quiet = p.reserves() == reserved && !polls
	p.askBy = p.ownBusiness(now, reserved)
}

// ownBusiness returns when the waiter must ask whatever the heartbeat does, or the zero time.
func (p *place) ownBusiness(now time.Time, reserved bool) (by time.Time) {
	if p.first && p.blocker.TTL >= 0 {
		by = now.Add(p.blocker.TTL + time.Millisecond)
	}
	if reserved && (by.IsZero() || p.reservedUntil.Before(by)) {
		by = p.reservedUntil
	}
	return by
}

func (p *place) behindOutsider() bool { return p.blocker.Token == "" && p.blocker.ReservedBy == "" }

// behindUnstamped reports whether the blocker's release will serve no line, as an older client's does not.
func (p *place) behindUnstamped() bool {
	return p.blocker.Stamp == store.Stamp{} && p.blocker.ReservedBy == ""
}

func (p *place) nextPoll(now time.Time, former store.Holder, passedOver bool) time.Duration {
	foreign := p.behindOutsider()
	retaken := p.blocker.TTL > former.TTL // the only sign of it, if outsiders all write the same value
	switch {
	case !p.first:
		return 0
	case foreign && now.Before(p.raceUntil):
		return racingPoll/2 + (p.poll+racingStep)%(racingPoll/2)
	case passedOver || foreign && retaken:
		return quickestPoll
	case foreign:
		return min(max(p.poll+p.poll/64, quickestPoll), slowForeignPoll)
	}
	return min(2*p.poll, checkInEvery)
}

func (p *place) nextCheckIn(now time.Time, reserved bool) time.Time {
	wait := checkInEvery
	switch {
	case p.reserves() && !reserved: // it has yet to join the other lines
		wait = 0
	case p.poll > 0:
		wait = p.poll
	}
	if p.blocker.TTL >= 0 { // nobody announces an expiry either
		wait = min(wait, p.blocker.TTL+time.Millisecond)
	}
	if reserved {
		wait = min(wait, p.reservedUntil.Sub(now))
	}
	return now.Add(wait)
}
