package lease

import (
	"context"
	"io"
	"runtime"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

func TestHandedKeyLastsItsWholeTTLFromTheCheckIn(t *testing.T) {
	withRig(t, func(r *rig) {
		time.Sleep(time.Minute)
		checkedIn, a := time.Now(), r.ask("k", queueing)
		asked := refuse(r.next(take), 1)
		time.Sleep(checkInEvery / 2)
		r.handOver(asked, 7)
		l := a.ended(nil)
		if got := l.ValidUntil().Sub(checkedIn); l.Fence() != 7 || l.Token() != asked.Value.Token() || got != trusted {
			r.Errorf("fence %d, token %s, valid for %v", l.Fence(), l.Token(), got)
		}
		time.Sleep(testTTL / 4)
		r.expect() // it needs no early renewal
		r.wantLossAt(l, checkedIn.Add(trusted))
	})
}

func TestGrantToARolledBackTokenIsNotAccepted(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask("k", queueing)
		refuse(r.next(take), 5)
		time.Sleep(checkInEvery)
		unknown := r.next(take)
		r.handOver(unknown, 7)
		unknown.answer(reply{err: io.EOF})
		r.expectRollback(unknown).answer(reply{})
		if again := refuse(r.next(take), 5); again.place.Ticket != 5 {
			r.Errorf("it came back with ticket %d", again.place.Ticket)
		}
		r.handOver(unknown, 7)
		if r.sent(); isClosed(a.done) {
			r.Errorf("the call returned %v", a.err)
		}
	})
}

func TestWaiterThatGivesUpReleasesWhatItMayHaveBeenHanded(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask("k", queueing)
		asked := refuse(r.next(take), 1)
		r.expect()
		a.cancel()
		a.ended(ErrBusy)
		if leave := r.expectRollback(asked); leave.place.Service != asked.place.Service {
			r.Errorf("the release names the place %+v", leave.place)
		}
	})
}

func TestWaiterThatGivesUpKeepsTryingToLeaveWhileAGrantCouldLast(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask("k", queueing)
		asked := refuse(r.next(take), 1)
		r.expect()
		a.cancel()
		for range testTTL / maxResendPause {
			answerAll(r.sent(), reply{err: io.EOF})
			time.Sleep(maxResendPause)
		}
		r.expectRollback(asked).answer(reply{})
	})
}

func TestWaiterThatIsRefusedByItsOwnGrantGivesItBack(t *testing.T) {
	withRig(t, func(r *rig) {
		r.ask("k1 k2", queueing)
		refuse(r.next(take), 5)
		time.Sleep(checkInEvery)
		asked := r.next(take)
		asked.answer(reply{holders: []store.Holder{{Key: "k2", Token: asked.Value.Token(), TTL: testTTL}}, standing: store.Standing{Ticket: 5, Moves: 8}})
		r.expectRollback(asked).answer(reply{})
		if again := r.next(take); again.Value == asked.Value || again.place.Ticket != 5 {
			r.Errorf("it asks again as %q, with ticket %d", again.Value, again.place.Ticket)
		}
	})
}

func TestGrantThatNoWaiterOrLeaseClaimsIsGivenBack(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask("k", queueing)
		token := refuse(r.next(take), 1).Value.Token()
		time.Sleep(checkInEvery)
		r.next(take).answer(reply{fence: 8, standing: store.Standing{Handed: true}})
		l, late := a.ended(nil), store.Notice{Token: token, Fence: 7, Keys: []string{"k"}}
		r.notify(late)
		r.expect() // the key is the lease's

		go func() { _ = l.Release() }()
		r.next(release).answer(reply{})
		r.notify(late)
		r.next(release).answer(reply{err: io.EOF})
		time.Sleep(firstResendPause)
		if back := r.next(release); back.Value.Token() != token || back.Keys[0] != "k" {
			r.Errorf("it releases %v as %q", back.Keys, back.Value)
		}
	})
}

// Its entry could be handed the keys again after a loss, which would then go unseen.
func TestTokenThatIsStillInLineBecomesNoLease(t *testing.T) {
	withRig(t, func(r *rig) {
		a, bypassing := r.ask("k", queueing), reply{fence: 8, standing: store.Standing{Bypassed: true}}
		queued := refuse(r.next(take), 1)
		time.Sleep(checkInEvery)
		r.next(take).answer(bypassing)
		r.expectRollback(queued).answer(reply{})
		r.next(take).answer(bypassing)
		if a.ended(nil).Token() == queued.Value.Token() {
			r.Error("the lease has the token that stands in line")
		}
	})
}

// queueUp puts n waiters in line for one key, and returns their first check-ins.
func (r *rig) queueUp(n int) (askers []*asker, checkIns []*op) {
	for i := range n {
		askers = append(askers, r.ask("k", queueing))
		checkIns = append(checkIns, refuse(r.next(take), store.Ticket(i+1)))
		r.expect()
	}
	return askers, checkIns
}

func TestOneHeartbeatIsAllThatWaitersSendAndItEndsWithThem(t *testing.T) {
	withRig(t, func(r *rig) {
		r.server.showsBeats = true
		askers, checkIns := r.queueUp(10)
		for range 5 {
			time.Sleep(checkInEvery)
			r.next(beat).answer(reply{})
		}
		for i, a := range askers {
			a.cancel()
			r.expectRollback(checkIns[i]).answer(reply{})
		}
		time.Sleep(time.Minute)
		r.expect()

		r.queueUp(3)
		time.Sleep(checkInEvery)
		r.next(beat)
	})
}

func TestWaitersCheckInWhenTheirHeartbeatFails(t *testing.T) {
	withRig(t, func(r *rig) {
		r.server.showsBeats = true
		r.queueUp(3)
		time.Sleep(checkInEvery)
		r.next(beat).answer(reply{err: io.EOF})
		r.expect(take, take, take)
	})
}

func TestCloseDoesNotWaitForAHeartbeatsReply(t *testing.T) {
	withRig(t, func(r *rig) {
		r.server.showsBeats = true
		r.queueUp(3)
		time.Sleep(checkInEvery)
		r.next(beat)
		began, closed := time.Now(), make(chan error)
		go func() { closed <- r.client.Close() }()
		answerAll(r.expect(release, release, release), reply{})
		if err := <-closed; err != nil || time.Since(began) > 0 {
			r.Errorf("Close returned %v after %v", err, time.Since(began))
		}
	})
}

func TestHandedKeyThatWasHeldForAWhileIsLeftToOutsiders(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask("k", queueing)
		r.handOver(refuse(r.next(take), 1), 7)
		l := a.ended(nil)
		time.Sleep(time.Second)
		go func() { _ = l.Release() }()
		if r.next(release).gap == 0 {
			r.Error("it goes straight to the next in line")
		}
	})
}

func TestGrantThatReplicasMustConfirmIsTakenAgain(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask("k", queueing, WithReplicas(1))
		first := refuse(r.next(take), 1)
		r.handOver(first, 7)
		again := r.next(take)
		if again.Value != first.Value || again.Replicas != 1 {
			r.Errorf("it confirms as %q, with %d replicas", again.Value, again.Replicas)
		}
		again.answer(reply{fence: 8, standing: store.Standing{Handed: true}})
		if fence := a.ended(nil).Fence(); fence != 8 {
			r.Errorf("the fence is %d", fence)
		}
	})
}

func TestWaiterChecksInAtOnceWhenItsSubscriptionComesUp(t *testing.T) {
	withRig(t, func(r *rig) {
		_, checkIns := r.queueUp(2)
		r.server.listener.Subscribed(checkIns[0].Slot)
		r.expect(take, take)
	})
}

func TestCancelledCheckInLeavesTheLineAtOnceAndAgainWhenItLands(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask("k", queueing, WithMinHold(time.Minute))
		refuse(r.next(take), 0)
		unanswered := r.next(checkIn)
		a.cancel()
		a.ended(context.Canceled)
		r.expectRollback(unanswered).answer(reply{})
		unanswered.answer(reply{})
		r.expectRollback(unanswered)
	})
}

func TestWaitLimitAlsoBoundsLeavingTheLine(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask("k", queueing, WithWait(checkInEvery/2))
		asked := refuse(r.next(take), 1)
		time.Sleep(checkInEvery / 2)
		a.ended(context.DeadlineExceeded)
		r.expectRollback(asked)
	})
}

// On one thread, whichever goroutine is running goes on until it blocks.
func TestWaiterBeginsToLeaveBeforeItsCallersNextTake(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	withRig(t, func(r *rig) {
		go func() {
			_, _ = r.client.Acquire(r.Context(), []string{"k"}, queueing, WithWait(checkInEvery/2))
			_, _ = r.client.Acquire(r.Context(), []string{"k"}, NoWait())
		}()
		refuse(r.next(take), 1)
		time.Sleep(checkInEvery / 2)
		r.expect(release, take)
	})
}
