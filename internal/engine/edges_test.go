package engine

import (
	"io"
	"strconv"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

func endAll(ops []*store.Op, r store.Result) {
	for _, op := range ops {
		op.End(r)
	}
}

func TestGrantThatNoWaiterOrLeaseClaimsIsGivenBack(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask(queueing(), "k")
		token := refuse(r.next(store.Take), 1).Value.Token()
		time.Sleep(checkInEvery)
		r.next(store.Take).End(store.Result{Fence: 8, Standing: store.Standing{Handed: true}})
		l, late := a.ended(nil), store.Notice{Token: token, Fence: 7, Keys: []string{"k"}}
		r.notify(late)
		r.expect() // the key is the lease's

		go func() { _ = l.Release() }()
		r.next(store.Release).End(store.Result{})
		r.notify(late)
		r.next(store.Release).End(store.Result{Err: io.EOF})
		time.Sleep(firstReleasePause)
		if back := r.next(store.Release); back.Value.Token() != token || back.Keys[0] != "k" {
			r.Errorf("it releases %v as %q", back.Keys, back.Value)
		}
	})
}

// Its entry could be handed the keys again after a loss, which would then go unseen.
func TestTokenThatIsStillInLineBecomesNoLease(t *testing.T) {
	withRig(t, func(r *rig) {
		a, bypassing := r.ask(queueing(), "k"), store.Result{Fence: 8, Standing: store.Standing{Bypassed: true}}
		inLine := refuse(r.next(store.Take), 1)
		time.Sleep(checkInEvery)
		r.next(store.Take).End(bypassing)
		r.expectRollback(inLine).End(store.Result{})
		r.next(store.Take).End(bypassing)
		if a.ended(nil).Token() == inLine.Value.Token() {
			r.Error("the lease has the token that stands in line")
		}
	})
}

func TestFollowerThatMissedItsGrantAsksWhenItsLeaderIsRefusedByIt(t *testing.T) {
	withRig(t, func(r *rig) {
		_, checkIns := r.queueUp(2)
		time.Sleep(checkInEvery)
		r.next(store.Take).End(store.Result{
			Holders:  []store.Holder{{Key: "k", Token: checkIns[1].Value.Token(), TTL: testTTL}},
			Standing: store.Standing{Ticket: 1},
		})
		if r.next(store.Take).Value != checkIns[1].Value {
			r.Error("another waiter asks")
		}
	})
}

func TestReplicasMustConfirmEveryWriteThatALeaseReliesOn(t *testing.T) {
	withRig(t, func(r *rig) {
		settings := noWait()
		settings.Replicas = 2
		confirm := func(verb store.Verb) {
			for _, op := range r.expect(verb, verb) {
				if op.Replicas != 2 {
					r.Errorf("verb %d with floor %d waits for %d replicas", verb, op.Floor, op.Replicas)
				}
				op.End(store.Result{Fence: 1})
			}
		}
		a := r.ask(settings, "a", "b")
		confirm(store.Take)
		confirm(store.Renew)
		a.ended(nil)
		time.Sleep(testTTL / 3)
		confirm(store.Renew)
	})
}

func TestLeaseEndsWithItsEarliestPart(t *testing.T) {
	for renewed := range 2 {
		withRig(t, func(r *rig) {
			sent, a := time.Now(), r.ask(noWait(), "a", "b")
			endAll(r.expect(store.Take, store.Take), store.Result{Fence: 1})
			endAll(r.expect(store.Renew, store.Renew), store.Result{})
			l := a.ended(nil)
			time.Sleep(testTTL / 3)
			r.expect(store.Renew, store.Renew)[renewed].End(store.Result{})
			r.wantLossAt(l, sent.Add(trusted))
		})
	}
}

func TestStagedBatchTakesItsLeastKeyFirstAndFreesItLast(t *testing.T) {
	withRig(t, func(r *rig) {
		var keys []string
		for i := range 4 * store.PartKeys {
			keys = append(keys, "b"+strconv.Itoa(i))
		}
		a := r.ask(noWait(), append(keys, "a")...)
		answer := func(verb store.Verb, key string) {
			op := r.next(verb)
			if op.Keys[0] != key {
				r.Fatalf("verb %d goes to %q, want %q", verb, op.Keys[0], key)
			}
			op.End(store.Result{Fence: 1})
		}
		answer(store.Take, "a")
		answer(store.Take, "b0")
		endAll(r.expect(store.Renew, store.Renew), store.Result{})
		l := a.ended(nil)
		go func() { _ = l.Release() }()
		answer(store.Release, "b0")
		answer(store.Release, "a")
	})
}

func TestNoAttemptIsMadeWhileTheLastIsNotRolledBack(t *testing.T) {
	withRig(t, func(r *rig) {
		r.ask(noWait(), "k")
		r.next(store.Take).End(store.Result{Err: io.EOF})
		for range 3 * releasePatience / time.Second {
			for _, op := range r.sent() {
				if op.Verb != store.Release {
					r.Fatalf("verb %d is sent, and its own forerunner may refuse it", op.Verb)
				}
				op.End(store.Result{Err: io.EOF})
			}
			time.Sleep(time.Second)
		}
	})
}

func TestFollowersCheckInWhenTheirLeadersCheckInFails(t *testing.T) {
	withRig(t, func(r *rig) {
		r.queueUp(3)
		time.Sleep(checkInEvery)
		r.next(store.Take).End(store.Result{Err: &store.Failure{Err: io.EOF, Effect: store.NotRun}})
		r.expect(store.Take, store.Take)
	})
}

func TestSilentTakeIsGivenUpOnceALaterRequestIsAnswered(t *testing.T) {
	withRig(t, func(r *rig) {
		r.ask(noWait(), "k")
		silent := r.next(store.Take)
		time.Sleep(doubtAfter)
		r.next(store.Look).End(store.Result{})
		time.Sleep(doubtAfter)
		r.expectRollback(silent).End(store.Result{})
		r.next(store.Take)
	})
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
	for i := range overtakesAllowed + 1 {
		s.checkIn(heldBy("a", strconv.Itoa(i)), true)
	}
	if !s.reserves() {
		t.Errorf("it has %d moves left", s.moves)
	}
}

func TestNoticeOlderThanARefusedTakeGrantsNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.ask(queueing(), "k")
		first := refuse(r.next(store.Take), 1)
		time.Sleep(checkInEvery)
		refuse(r.next(store.Take), 1)
		r.handOver(first, 7)
		r.next(store.Take)
	})
}

func TestWakeUpDoesNotDisplaceAGrant(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask(queueing(), "k")
		checkIn := r.next(store.Take)
		r.client.lobby.Notice(store.Notice{Token: checkIn.Value.Token(), Fence: 7, Stamp: checkIn.Place.Stamp})
		r.client.lobby.Notice(store.Notice{Token: checkIn.Value.Token()})
		refuse(checkIn, 1)
		a.ended(nil)
	})
}

func TestHandedKeyThatWasHeldForAWhileIsLeftToOutsiders(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask(queueing(), "k")
		r.handOver(refuse(r.next(store.Take), 1), 7)
		l := a.ended(nil)
		time.Sleep(outsiderPeriod)
		go func() { _ = l.Release() }()
		if r.next(store.Release).Gap == 0 {
			r.Error("it goes straight to the next in line")
		}
	})
}

// In virtual time a caller that spins never lets the clock move, so the test would hang.
func TestWaitersWhoseSlotLosesItsLinesPollUnderTheirPolicy(t *testing.T) {
	withRig(t, func(r *rig) {
		r.queueUp(3)
		refuseAll := func(ops []*store.Op) {
			endAll(ops, store.Result{Holders: []store.Holder{{Key: "k", Token: rivalToken, TTL: time.Minute}}})
		}
		time.Sleep(checkInEvery)
		refuseAll(r.expect(store.Take))
		refuseAll(r.expect(store.Take, store.Take))
		for range 3 {
			time.Sleep(checkInEvery - 1)
			r.expect()
			time.Sleep(time.Nanosecond)
			refuseAll(r.expect(store.Take, store.Take, store.Take))
		}
	})
}
