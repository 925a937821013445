package line

import (
	"strconv"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// A stepper steps a place as its waiter would, against a server that moves nobody.
type stepper struct {
	place
	now time.Time
}

func newStepper(batch bool) *stepper { return &stepper{newPlace(batch), time.Unix(1e9, 0)} }

func heldBy(key, token string) store.Holder {
	return store.Holder{Key: key, Token: token, TTL: time.Minute, Stamp: store.Stamp{TTL: time.Minute}}
}

// checkIn is refused when it is due, and returns the time until the next.
func (s *stepper) checkIn(by store.Holder, first bool) time.Duration {
	if s.blocked {
		s.now = s.checkInAt
	}
	s.restIfStuck(s.now)
	s.refused(s.now, by, store.Standing{Ticket: 1, Moves: s.moves, First: first}, false)
	return s.checkInAt.Sub(s.now)
}

// overtake keeps a batch out by turns on two keys, until it reserves.
func (s *stepper) overtake(t *testing.T) (times int) {
	for ; !s.reserves(); times++ {
		if s.checkIn(heldBy(string(rune('a'+times%2)), "x"), false); times > 20 {
			t.Fatal("the batch never reserves")
		}
	}
	return times
}

func TestWaiterChecksInBeforeItLapsesAndAsItsBlockerRunsOut(t *testing.T) {
	for _, ttl := range []time.Duration{-time.Millisecond, time.Minute} {
		if wait := newStepper(false).checkIn(store.Holder{Key: "k", Token: "x", TTL: ttl}, true); wait < store.PresenceLife/4 || wait > store.PresenceLife/2 {
			t.Errorf("behind a TTL of %v it checks in after %v", ttl, wait)
		}
	}
	for _, ttl := range []time.Duration{0, 40 * time.Millisecond} {
		if wait := newStepper(false).checkIn(store.Holder{Key: "k", Token: "x", TTL: ttl}, true); wait <= ttl || wait > ttl+5*time.Millisecond {
			t.Errorf("behind a TTL of %v it checks in after %v", ttl, wait)
		}
	}
}

func TestWaiterThatIsInNoLineJoinsOneAtOnce(t *testing.T) {
	s := newStepper(true)
	if s.refused(s.now, heldBy("k", "x"), store.Standing{}, false); s.checkInAt.After(s.now) {
		t.Errorf("it joins after %v", s.checkInAt.Sub(s.now))
	}
}

func TestOnlyTheFirstInLinePollsAForeignLock(t *testing.T) {
	foreign := store.Holder{Key: "k", Foreign: "x", TTL: time.Minute}
	if wait := newStepper(false).checkIn(foreign, false); wait != checkInEvery {
		t.Errorf("the second in line asks after %v", wait)
	}
	s := newStepper(false)
	soonest, settled := s.checkIn(foreign, true), time.Duration(0)
	for range 1000 {
		settled = s.checkIn(foreign, true)
	}
	if soonest > 10*time.Millisecond || settled <= soonest || settled > 100*time.Millisecond {
		t.Errorf("the first in line asks after %v, and in the end every %v", soonest, settled)
	}
}

func TestFirstInLineWhoIsPassedOverCompetesWithOutsiders(t *testing.T) {
	for _, first := range []bool{true, false} {
		s := newStepper(false)
		s.checkIn(heldBy("k", "x"), first)
		if wait := s.checkIn(heldBy("k", "y"), true); (wait < 10*time.Millisecond) != first {
			t.Errorf("first %v: it asks after %v", first, wait)
		}
	}
}

func TestOnlyABatchThatIsOvertakenReserves(t *testing.T) {
	if times := newStepper(true).overtake(t); times != store.AllMoves+1 {
		t.Errorf("it reserved at refusal %d", times)
	}
	patient, single := newStepper(true), newStepper(false)
	for i := range 100 {
		renewed := heldBy("a", "x")
		renewed.TTL += time.Duration(i)
		patient.checkIn(renewed, true)
		single.checkIn(heldBy("a", string(rune('a'+i))), true)
		if patient.reserves() || single.reserves() {
			t.Fatalf("reserving: a batch behind one holder %v, a single key %v", patient.reserves(), single.reserves())
		}
	}
}

func TestStuckBatchGivesUpItsReservationAndComesBackTwiceAsPatient(t *testing.T) {
	s := newStepper(true)
	s.overtake(t)
	for _, patience := range []time.Duration{firstPatience, 2 * firstPatience, 4 * firstPatience} {
		began, blocker := s.now, s.blocker
		for s.reserves() && s.now.Sub(began) < time.Minute {
			s.checkIn(blocker, true)
		}
		if kept := s.now.Sub(began); kept != patience {
			t.Fatalf("it kept its reservation for %v, want %v", kept, patience)
		}
		for range 20 {
			if s.checkIn(blocker, true); s.reserves() {
				t.Fatal("it reserves again behind the same holder")
			}
		}
		if s.checkIn(heldBy(blocker.Key+"'", "y"), true); !s.reserves() {
			t.Fatal("it does not reserve again once that holder has gone")
		}
	}
}

func TestRestingBatchIsNotOvertakenByAChangeOfBlocker(t *testing.T) {
	s := newStepper(true)
	s.overtake(t)
	for s.reservedUntil.IsZero() || s.checkInAt.Before(s.reservedUntil) {
		s.checkIn(heldBy("a", "x"), false)
	}
	if s.checkIn(heldBy("b", "y"), false); s.reserves() {
		t.Error("it reserves again, though no holder has gone")
	}
}

func TestBatchThatIsPassedOverOnOneKeyReserves(t *testing.T) {
	s := newStepper(true)
	for i := range store.AllMoves + 1 {
		s.checkIn(heldBy("a", strconv.Itoa(i)), true)
	}
	if !s.reserves() {
		t.Errorf("it has %d moves left", s.moves)
	}
}

func TestFirstInLineRacesOutsidersOnlyWhileTheKeyChangesHands(t *testing.T) {
	s := newStepper(false)
	s.checkIn(store.Holder{Key: "k", Foreign: "x", TTL: time.Minute}, true)
	next := store.Holder{Key: "k", Foreign: "y", TTL: time.Minute}
	began, last := s.checkInAt, time.Duration(0)
	for s.checkInAt.Sub(began) < raceFor {
		wait := s.checkIn(next, true)
		if wait > racingPoll || wait == last {
			t.Fatalf("it asks after %v, and then after %v", last, wait)
		}
		last = wait
	}
	next.TTL++ // renewed
	if wait := s.checkIn(next, true); wait <= racingPoll {
		t.Errorf("behind one holder it still asks after %v", wait)
	}
}
