package engine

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

// free has l free keys that are in one part, and returns the release that was sent.
func (r *rig) free(l *Lease, keys ...string) *store.Op {
	r.Helper()
	result := make(chan error)
	go func() { result <- l.ReleaseKeys(keys...) }()
	release := r.next(store.Release)
	release.End(store.Result{})
	if err := <-result; err != nil {
		r.Fatal(err)
	}
	return release
}

func TestRenewalInFlightCountsThoughItReportsFreedKeys(t *testing.T) {
	withRig(t, func(r *rig) {
		l := r.hold("k1", "k2", "k3")
		time.Sleep(testTTL / 3)
		sent, renewal := time.Now(), r.next(store.Renew)
		r.free(l, "k1", "k3")
		renewal.End(store.Result{Gone: "k1", Missing: []string{"k1", "k3"}})
		time.Sleep(testTTL / 3)
		if keys := r.next(store.Renew).Keys; !slices.Equal(keys, []string{"k2"}) {
			r.Errorf("the next renewal is of %q", keys)
		}
		r.wantLossAt(l, sent.Add(trusted))
	})
}

func TestFreedKeyHidesNoKeyThatIsReallyGone(t *testing.T) {
	withRig(t, func(r *rig) {
		l := r.hold("k1", "k2", "k3")
		time.Sleep(testTTL / 3)
		renewal := r.next(store.Renew)
		r.free(l, "k1")
		renewal.End(store.Result{Gone: "k1", Missing: []string{"k1", "k3"}})
		if err := l.Err(); !errors.Is(err, ErrLost) || !strings.Contains(err.Error(), "k3") {
			r.Errorf("Err is %v", err)
		}
	})
}

func TestReleaseKeysReadsTheClockItself(t *testing.T) {
	withRig(t, func(r *rig) {
		l, result := r.hold("k1", "k2"), make(chan error)
		r.client.watchdog.Close()
		time.Sleep(trusted)
		go func() { result <- l.ReleaseKeys("k1") }()
		r.next(store.Release).End(store.Result{})
		if err := <-result; !errors.Is(err, ErrLost) {
			r.Errorf("ReleaseKeys returned %v", err)
		}
	})
}

func TestKeyFreedEarlyIsLeftToOutsidersInItsTurn(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask(queueing(), "k1", "k2")
		r.next(store.Take).End(store.Result{Fence: 1, Standing: store.Standing{Handed: true}})
		l := a.ended(nil)
		time.Sleep(outsiderPeriod)
		if r.free(l, "k1").Gap == 0 {
			r.Error("the key goes from hand to hand")
		}
	})
}

func TestReadersThatGetNoNoticeAskTogether(t *testing.T) {
	withRig(t, func(r *rig) {
		reading := queueing()
		reading.Permits = store.AnyNumber
		for i, s := range []Settings{queueing(), reading, reading, reading, reading, queueing(), reading} {
			r.ask(s, "k")
			refuse(r.next(store.Take), store.Ticket(i+1))
		}
		time.Sleep(checkInEvery)
		r.next(store.Take).End(store.Result{Fence: 1}) // the writer, who is soon done
		r.next(store.Take).End(store.Result{Fence: 2})
		r.expect(store.Take, store.Take, store.Take) // as far as the next writer
	})
}

func TestCancelledResumeFindsOutWhetherItWonAndThenFreesTheOtherKeys(t *testing.T) {
	for _, c := range []struct {
		outage time.Duration
		reply  store.Result
		frees  bool
	}{
		{0, store.Result{Fence: 1}, true},
		{0, store.Result{Gone: "k1"}, false},
		{2 * testTTL, store.Result{Gone: "k1"}, true}, // it may have won a key that has since run out
	} {
		withRig(t, func(r *rig) {
			keys, s := []string{"k2", "k1"}, noWait()
			voucher, token := newVoucher(keys, 0)
			s.Voucher, s.Resumes = voucher, true
			a := r.ask(s, keys...)
			unanswered := r.next(store.Swap)
			a.cancel()
			a.ended(context.Canceled)
			for range c.outage / maxReleasePause {
				endAll(r.sent(), store.Result{Err: io.EOF})
				time.Sleep(maxReleasePause)
			}
			r.next(store.Swap).End(c.reply)
			if c.outage > 0 {
				r.next(store.Look).End(store.Result{Holders: []store.Holder{{Key: "k1", Token: rivalToken}}})
				r.expect() // that may be a rival, in the middle of its own Resume
				time.Sleep(maxReleasePause)
				r.next(store.Look).End(store.Result{})
			}

			wanted := []string{unanswered.Value.Token()}
			if c.frees {
				wanted = slices.Insert(wanted, 0, token)
			}
			for _, want := range wanted {
				release := r.next(store.Release)
				if release.Value.Token() != want || !slices.Equal(release.Keys, keys) {
					r.Errorf("%+v: it releases %q as %q, want %s", c, release.Keys, release.Value, want)
				}
				release.End(store.Result{})
			}
			r.expect()
		})
	}
}

func TestResumeThatNeverReachedTheServerLeavesTheVoucherAlone(t *testing.T) {
	withRig(t, func(r *rig) {
		keys, s := []string{"k2", "k1"}, noWait()
		s.Voucher, _ = newVoucher(keys, 0)
		s.Resumes = true
		a := r.ask(s, keys...)
		r.next(store.Swap).End(store.Result{Err: &store.Failure{Err: io.EOF, Effect: store.NotRun}})
		a.ended(ErrUnavailable)
		r.expect()
	})
}

func TestFailedResumeFreesItsOwnKeysThoughAnotherShardIsDown(t *testing.T) {
	withRig(t, func(r *rig) {
		keys, s := []string{"a", "b"}, noWait()
		s.Voucher, _ = newVoucher(keys, 0)
		s.Resumes = true
		r.ask(s, keys...)
		least := r.next(store.Swap)
		least.End(store.Result{Fence: 1})
		swaps := r.expect(store.Swap, store.Swap)
		swaps[0].End(store.Result{Fence: 2})
		swaps[1].End(store.Result{Err: &store.Failure{Err: io.EOF, Effect: store.NotRun}})
		if !slices.ContainsFunc(r.sent(), func(op *store.Op) bool { return op.Value == least.Value && op.Keys[0] == "a" }) {
			r.Error("the key that it won stays locked until the other shard answers")
		}
	})
}
