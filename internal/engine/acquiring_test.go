package engine

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

func (r *rig) expectRollback(of *store.Op) *store.Op {
	r.Helper()
	undo := r.next(store.Release)
	if undo.Value != of.Value || undo.Keys[0] != of.Keys[0] {
		r.Fatalf("it releases %v as %q, but took %v as %q", undo.Keys, undo.Value, of.Keys, of.Value)
	}
	return undo
}

func TestTokenWithAnUnknownOutcomeIsReleasedAndNeverUsedAgain(t *testing.T) {
	for _, settings := range []Settings{noWait(), queueing()} {
		withRig(t, func(r *rig) {
			a := r.ask(settings, "k")
			unknown := r.next(store.Take)
			unknown.End(store.Result{Err: io.EOF})
			r.expectRollback(unknown).End(store.Result{})
			r.next(store.Take).End(store.Result{Fence: 2})
			if a.ended(nil).Token() == unknown.Value.Token() {
				r.Error("the lease has the token that was rolled back")
			}
		})
	}
}

func TestPermanentErrorEndsTheCallWithNothingToUndo(t *testing.T) {
	withRig(t, func(r *rig) {
		a, denial := r.ask(queueing(), "k"), &store.Failure{Err: io.EOF, Class: store.Denied, Effect: store.NotRun}
		r.next(store.Take).End(store.Result{Err: denial})
		a.ended(denial)
		r.expect()
	})
}

func TestCancelledTakeIsReleasedAtOnceAndAgainWhenItLands(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask(noWait(), "k")
		take := r.next(store.Take)
		a.cancel()
		a.ended(context.Canceled)
		r.expectRollback(take).End(store.Result{Gone: "k"})
		take.End(store.Result{Fence: 1})
		r.expectRollback(take)
	})
}

func TestOneRefusalRollsBackTheOtherParts(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask(noWait(), "a", "b")
		takes := r.expect(store.Take, store.Take)
		takes[0].End(store.Result{Fence: 1})
		refuse(takes[1], 0)
		r.expectRollback(takes[0]).End(store.Result{})
		a.ended(ErrBusy)
	})
}

func TestOfTwoUnfinishedAttemptsTheLesserTokenKeepsItsParts(t *testing.T) {
	for rival, wins := range map[string]bool{greatestToken: true, strings.Repeat("0", 36): false} {
		withRig(t, func(r *rig) {
			r.ask(noWait(), "a", "b")
			takes := r.expect(store.Take, store.Take)
			takes[0].End(store.Result{Fence: 1})
			takes[1].End(store.Result{Holders: []store.Holder{{Key: "b", Token: rival, Unfinished: true}}})
			time.Sleep(100 * time.Millisecond)
			if !wins {
				r.expectRollback(takes[0])
			} else if again := r.next(store.Take); again.Keys[0] != "b" || again.Value != takes[0].Value {
				r.Errorf("it asks again for %v as %q", again.Keys, again.Value)
			}
		})
	}
}

func TestLeaseOverSeveralSlotsFirstRaisesEveryCounterToItsFence(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask(noWait(), "a", "b")
		for i, take := range r.expect(store.Take, store.Take) {
			take.End(store.Result{Fence: []int64{9, 4}[i]})
		}
		for _, raise := range r.expect(store.Renew, store.Renew) {
			if r.expect(); raise.Floor != 9 || isClosed(a.done) {
				r.Fatalf("the floor is %d, and the call has returned: %v", raise.Floor, isClosed(a.done))
			}
			raise.End(store.Result{})
		}
		if fence := a.ended(nil).Fence(); fence != 9 {
			r.Errorf("the fence is %d", fence)
		}
	})
}

func TestHandedKeyLastsItsWholeTTLFromTheCheckIn(t *testing.T) {
	withRig(t, func(r *rig) {
		time.Sleep(time.Minute)
		checkedIn, a := time.Now(), r.ask(queueing(), "k")
		checkIn := refuse(r.next(store.Take), 1)
		time.Sleep(checkInEvery / 2)
		r.handOver(checkIn, 7)
		l := a.ended(nil)
		if got := l.ValidUntil().Sub(checkedIn); l.Fence() != 7 || l.Token() != checkIn.Value.Token() || got != trusted {
			r.Errorf("fence %d, token %s, valid for %v", l.Fence(), l.Token(), got)
		}
		time.Sleep(testTTL / 4)
		r.expect() // it needs no early renewal
		r.wantLossAt(l, checkedIn.Add(trusted))
	})
}

func TestNoticeAloneGrantsNothingIfItIsStaleOrReplicasMustConfirm(t *testing.T) {
	brief, replicated := queueing(), queueing()
	brief.TTL, replicated.Replicas = time.Second, 1
	for _, settings := range []Settings{brief, replicated} {
		withRig(t, func(r *rig) {
			a := r.ask(settings, "k")
			checkIn := refuse(r.next(store.Take), 1)
			time.Sleep(brief.TTL / 10)
			r.handOver(checkIn, 7)
			take := r.next(store.Take)
			if take.Value != checkIn.Value || take.Replicas != settings.Replicas {
				r.Errorf("it confirms as %q, with %d replicas", take.Value, take.Replicas)
			}
			take.End(store.Result{Fence: 8, Standing: store.Standing{Handed: true}})
			if fence := a.ended(nil).Fence(); fence != 8 {
				r.Errorf("the fence is %d", fence)
			}
		})
	}
}

func TestGrantToARolledBackTokenIsNotAccepted(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask(queueing(), "k")
		refuse(r.next(store.Take), 5)
		time.Sleep(checkInEvery)
		unknown := r.next(store.Take)
		r.handOver(unknown, 7)
		unknown.End(store.Result{Err: io.EOF})
		r.expectRollback(unknown).End(store.Result{})
		if again := refuse(r.next(store.Take), 5); again.Place.Ticket != 5 {
			r.Errorf("it came back with ticket %d", again.Place.Ticket)
		}
		r.handOver(unknown, 7)
		if r.sent(); isClosed(a.done) {
			r.Errorf("the call returned %v", a.err)
		}
	})
}

func TestWaiterThatGivesUpReleasesWhatItMayHaveBeenHanded(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask(queueing(), "k")
		checkIn := refuse(r.next(store.Take), 1)
		r.expect()
		a.cancel()
		a.ended(ErrBusy)
		if leave := r.expectRollback(checkIn); leave.Place.Service != checkIn.Place.Service {
			r.Errorf("the release names the place %+v", leave.Place)
		}
	})
}

func TestWaiterThatGivesUpKeepsTryingToLeaveWhileAGrantCouldLast(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask(queueing(), "k")
		checkIn := refuse(r.next(store.Take), 1)
		r.expect()
		a.cancel()
		for range testTTL / maxReleasePause {
			endAll(r.sent(), store.Result{Err: io.EOF})
			time.Sleep(maxReleasePause)
		}
		r.expectRollback(checkIn).End(store.Result{})
	})
}

func TestWaiterThatIsRefusedByItsOwnGrantGivesItBack(t *testing.T) {
	withRig(t, func(r *rig) {
		r.ask(queueing(), "k1", "k2")
		refuse(r.next(store.Take), 5)
		time.Sleep(checkInEvery)
		checkIn := r.next(store.Take)
		checkIn.End(store.Result{Holders: []store.Holder{{Key: "k2", Token: checkIn.Value.Token(), TTL: testTTL}}, Standing: store.Standing{Ticket: 5, Moves: 8}})
		r.expectRollback(checkIn).End(store.Result{})
		if again := r.next(store.Take); again.Value == checkIn.Value || again.Place.Ticket != 5 {
			r.Errorf("it asks again as %q, with ticket %d", again.Value, again.Place.Ticket)
		}
	})
}

// queueUp puts n waiters in line for one key, and returns their first check-ins.
func (r *rig) queueUp(n int) (askers []*asker, checkIns []*store.Op) {
	for i := range n {
		askers = append(askers, r.ask(queueing(), "k"))
		checkIns = append(checkIns, refuse(r.next(store.Take), store.Ticket(i+1)))
		r.expect()
	}
	return askers, checkIns
}

func TestOnlyTheOldestWaiterForAKeyChecksIn(t *testing.T) {
	withRig(t, func(r *rig) {
		askers, checkIns := r.queueUp(5)
		for i, oldest := range askers {
			for range 3 {
				time.Sleep(checkInEvery)
				if got := refuse(r.next(store.Take), store.Ticket(i+1)); got.Value != checkIns[i].Value {
					r.Fatalf("waiter %d is the oldest, but another checked in", i)
				}
			}
			r.expect()
			oldest.cancel()
			r.expectRollback(checkIns[i]).End(store.Result{})
		}
	})
}

func TestWaitersCheckInAtOnceWhenTheServerMayHaveLostTouch(t *testing.T) {
	withRig(t, func(r *rig) {
		r.queueUp(3)
		r.store.listener.Reconnected()
		r.next(store.Take).End(store.Result{
			Holders:  []store.Holder{{Key: "k", Token: rivalToken, TTL: time.Minute}},
			Standing: store.Standing{Ticket: 1, Lapsed: true},
		})
		r.expect(store.Take, store.Take)
	})
}
