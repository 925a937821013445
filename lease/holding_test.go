package lease

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// After a pause, work can run before any timer does. Stopping the watchdog
// makes that order certain.
func TestErrReadsTheClockItself(t *testing.T) {
	withRig(t, func(r *rig) {
		l := r.ask("k").granted()
		r.client.watchdog.Close()
		time.Sleep(trusted - 1)
		if err := l.Err(); err != nil {
			r.Fatalf("before the deadline: %v", err)
		}
		time.Sleep(time.Nanosecond)
		if err := l.Err(); !errors.Is(err, ErrLost) || l.Context().Err() == nil {
			r.Errorf("at the deadline Err is %v, and the context's error %v", err, l.Context().Err())
		}
	})
}

func TestTimeInTheClientsOwnQueueCostsALeaseNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		const queued = trusted - 2*time.Second
		left, a := time.Now().Add(queued), r.ask("k")
		time.Sleep(queued + time.Second)
		r.next(take).answer(reply{fence: 1, queued: queued})
		r.wantLossAt(a.ended(nil), left.Add(trusted))
	})
}

func TestDeadlineCountsFromWhenTheConfirmedRequestWasSent(t *testing.T) {
	withRig(t, func(r *rig) {
		sent, a := time.Now(), r.ask("k")
		time.Sleep(time.Second)
		r.next(take).answer(reply{fence: 1})
		l := a.ended(nil)
		if got := l.ValidUntil().Sub(sent); got != trusted {
			r.Errorf("valid for %v from the take", got)
		}

		time.Sleep(time.Until(sent.Add(testTTL / 3)))
		sent, renewal := time.Now(), r.next(renew)
		time.Sleep(time.Second)
		renewal.answer(reply{})
		r.wantLossAt(l, sent.Add(trusted))

		for _, late := range r.sent() {
			late.answer(reply{})
		}
		if l.Err() == nil || l.ValidUntil().After(time.Now()) {
			r.Error("a late confirmation revived the lease")
		}
	})
}

func TestFailedRenewalIsRepeatedAndAGoneKeyEndsTheLease(t *testing.T) {
	withRig(t, func(r *rig) {
		l := r.ask("k1 k2").granted()
		time.Sleep(testTTL / 3)
		r.next(renew).answer(reply{err: io.EOF})
		time.Sleep(testTTL / 20)
		if err := l.Err(); err != nil {
			r.Fatalf("after one failure: %v", err)
		}
		r.next(renew).answer(reply{missing: []string{"k2"}})
		if err := l.Err(); !errors.Is(err, ErrLost) {
			r.Errorf("with a key gone: %v", err)
		}
	})
}

func TestLeaseEndsWithItsEarliestPart(t *testing.T) {
	for renewed := range 2 {
		withRig(t, func(r *rig) {
			sent, a := time.Now(), r.ask("a b")
			answerAll(r.expect(take, take), reply{fence: 1})
			answerAll(r.expect(confirm, confirm), reply{})
			l := a.ended(nil)
			time.Sleep(testTTL / 3)
			r.expect(renew, renew)[renewed].answer(reply{})
			r.wantLossAt(l, sent.Add(trusted))
		})
	}
}

// free has l free keys that are in one part, and returns the release that was sent.
func (r *rig) free(l *Lease, keys ...string) *op {
	r.Helper()
	result := make(chan error)
	go func() { result <- l.ReleaseKeys(keys...) }()
	sent := r.next(release)
	sent.answer(reply{})
	if err := <-result; err != nil {
		r.Fatal(err)
	}
	return sent
}

func TestRenewalInFlightCountsThoughItReportsFreedKeys(t *testing.T) {
	withRig(t, func(r *rig) {
		l := r.ask("k1 k2 k3").granted()
		time.Sleep(testTTL / 3)
		sent, renewal := time.Now(), r.next(renew)
		r.free(l, "k1", "k3")
		renewal.answer(reply{missing: []string{"k1", "k3"}})
		time.Sleep(testTTL / 3)
		if keys := r.next(renew).Keys; !slices.Equal(keys, []string{"k2"}) {
			r.Errorf("the next renewal is of %q", keys)
		}
		r.wantLossAt(l, sent.Add(trusted))
	})
}

func TestFreedKeyHidesNoKeyThatIsReallyGone(t *testing.T) {
	withRig(t, func(r *rig) {
		l := r.ask("k1 k2 k3").granted()
		time.Sleep(testTTL / 3)
		renewal := r.next(renew)
		r.free(l, "k1")
		renewal.answer(reply{missing: []string{"k1", "k3"}})
		if err := l.Err(); !errors.Is(err, ErrLost) || !strings.Contains(err.Error(), "k3") {
			r.Errorf("Err is %v", err)
		}
	})
}

func TestReleaseKeysReadsTheClockItself(t *testing.T) {
	withRig(t, func(r *rig) {
		l, result := r.ask("k1 k2").granted(), make(chan error)
		r.client.watchdog.Close()
		time.Sleep(trusted)
		go func() { result <- l.ReleaseKeys("k1") }()
		r.next(release).answer(reply{})
		if err := <-result; !errors.Is(err, ErrLost) {
			r.Errorf("ReleaseKeys returned %v", err)
		}
	})
}

func TestKeyFreedEarlyIsLeftToOutsidersInItsTurn(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask("k1 k2", queueing)
		r.next(take).answer(reply{fence: 1, standing: store.Standing{Handed: true}})
		l := a.ended(nil)
		time.Sleep(time.Second)
		if r.free(l, "k1").gap == 0 {
			r.Error("the key goes from hand to hand")
		}
	})
}

func TestReplicasMustConfirmEveryWriteThatALeaseReliesOn(t *testing.T) {
	withRig(t, func(r *rig) {
		answer := func(v verb) {
			for _, o := range r.expect(v, v) {
				if o.Replicas != 2 {
					r.Errorf("a %s waits for %d replicas", v, o.Replicas)
				}
				o.answer(reply{fence: 1})
			}
		}
		a := r.ask("a b", WithReplicas(2))
		answer(take)
		answer(confirm)
		l := a.ended(nil)
		time.Sleep(testTTL / 3)
		answer(renew)
		go func() { _, _ = l.Handoff(time.Minute) }()
		answer(swap)
	})
}

func TestNoRenewalIsQueuedBehindOneThatHasNotLeft(t *testing.T) {
	withRig(t, func(r *rig) {
		r.server.holdsBack = true
		r.ask("k").granted()
		time.Sleep(trusted - 1)
		r.next(renew)
	})
}

func TestMaximumHoldCountsFromTheGrant(t *testing.T) {
	withRig(t, func(r *rig) {
		r.wantLossAt(r.ask("k", WithMaxHold(time.Second)).granted(), time.Now().Add(time.Second))
	})
}

func TestCancelReleasesALeaseUnlessWorkRunsUnderIt(t *testing.T) {
	withRig(t, func(r *rig) {
		ctx, cancel := context.WithCancel(r.Context())
		r.call(ctx, call{keys: []string{"plain"}}).granted()
		scoped := r.call(ctx, call{keys: []string{"scoped"}, scoped: true}).granted()
		cancel()
		if freed := r.next(release); freed.Keys[0] != "plain" || scoped.Err() != nil {
			r.Errorf("%q is released, and the work's lease has ended with %v", freed.Keys, scoped.Err())
		}
	})
}

func TestWorkThatOutranItsLeaseIsReportedAsLost(t *testing.T) {
	withRig(t, func(r *rig) {
		r.client.watchdog.Close() // as after a pause, when no timer has run yet
		result := make(chan error)
		go func() {
			result <- r.client.Do(r.Context(), []string{"k"}, func(context.Context, *Lease) error {
				time.Sleep(trusted)
				return nil
			})
		}()
		r.next(take).answer(reply{fence: 1})
		if err := <-result; !errors.Is(err, ErrLost) {
			r.Errorf("Do returned %v", err)
		}
	})
}

func TestLossIsNoCancelThoughTheCallersDeadlineHasPassed(t *testing.T) {
	withRig(t, func(r *rig) {
		ctx, cancel := context.WithTimeout(r.Context(), testTTL)
		defer cancel()
		result := make(chan error)
		go func() {
			result <- r.client.Do(ctx, []string{"k"}, func(work context.Context, _ *Lease) error {
				<-ctx.Done() // by then the lease is lost, for want of renewal
				return work.Err()
			})
		}()
		r.next(take).answer(reply{fence: 1})
		if err := <-result; !errors.Is(err, ErrLost) || errors.Is(err, context.Canceled) {
			r.Errorf("Do returned %v", err)
		}
	})
}

func TestFailureOfAnEarlierRenewalQueuesNoThird(t *testing.T) {
	withRig(t, func(r *rig) {
		r.ask("k").granted()
		time.Sleep(testTTL / 3)
		first := r.next(renew)
		r.server.mu.Lock()
		r.server.holdsBack = true
		r.server.mu.Unlock()
		time.Sleep(testTTL / 5)
		r.next(renew)
		first.answer(reply{err: io.EOF})
		time.Sleep(testTTL / 5)
		r.expect()
	})
}
