package engine

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

const trusted = testTTL * 4 / 5

// After a pause, work can run before any timer does. Stopping the watchdog
// makes that order certain.
func TestErrReadsTheClockItself(t *testing.T) {
	withRig(t, func(r *rig) {
		l := r.hold("k")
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

func TestDeadlineCountsFromWhenTheConfirmedRequestWasSent(t *testing.T) {
	withRig(t, func(r *rig) {
		sent, a := time.Now(), r.ask(noWait(), "k")
		time.Sleep(doubtAfter - 1)
		r.next(store.Take).End(store.Result{Fence: 1})
		l := a.ended(nil)
		if got := l.ValidUntil().Sub(sent); got != trusted {
			r.Errorf("valid for %v from the take", got)
		}

		time.Sleep(time.Until(sent.Add(testTTL / 3)))
		sent, renewal := time.Now(), r.next(store.Renew)
		time.Sleep(time.Second)
		renewal.End(store.Result{})
		r.wantLossAt(l, sent.Add(trusted))

		for _, late := range r.sent() {
			late.End(store.Result{})
		}
		if l.Err() == nil || l.ValidUntil().After(time.Now()) {
			r.Error("a late confirmation revived the lease")
		}
	})
}

func TestFailedRenewalIsRepeatedAndAGoneKeyEndsTheLease(t *testing.T) {
	withRig(t, func(r *rig) {
		l := r.hold("k1", "k2")
		time.Sleep(testTTL / 3)
		r.next(store.Renew).End(store.Result{Err: io.EOF})
		time.Sleep(testTTL / 20)
		if err := l.Err(); err != nil {
			r.Fatalf("after one failure: %v", err)
		}
		r.next(store.Renew).End(store.Result{Gone: "k2"})
		if err := l.Err(); !errors.Is(err, ErrLost) {
			r.Errorf("with a key gone: %v", err)
		}
	})
}

func TestReleaseThatIsSentAgainKeepsItsReceiptAndTheServersVerdict(t *testing.T) {
	for gone, want := range map[string]error{"k": ErrLost, "": nil} {
		withRig(t, func(r *rig) {
			l, result := r.hold("k"), make(chan error, 2)
			for range cap(result) {
				go func() { result <- l.Release() }()
			}
			first := r.next(store.Release)
			if l.Err() == nil {
				r.Error("the keys are being freed under a live lease")
			}
			first.End(store.Result{Err: io.EOF})
			time.Sleep(firstReleasePause)
			again := r.next(store.Release)
			if again.Receipt != first.Receipt || again.Receipt.Box == 0 {
				r.Errorf("the receipt %v follows %v", again.Receipt, first.Receipt)
			}
			again.End(store.Result{Gone: gone})
			for range cap(result) {
				if err := <-result; !errors.Is(err, want) {
					r.Errorf("with %q gone, Release returned %v", gone, err)
				}
			}

			next := r.hold("k")
			go func() { _ = next.Release() }()
			if got := r.next(store.Release).Receipt; got.Box != first.Receipt.Box || got.Serial <= first.Receipt.Serial {
				r.Errorf("the next release has the receipt %v, after %v", got, first.Receipt)
			}
		})
	}
}

func TestReleaseHearsOfALossFromARequestThatItHadGivenUpOn(t *testing.T) {
	withRig(t, func(r *rig) {
		l, released := r.hold("k"), make(chan error)
		go func() { released <- l.Release() }()
		slow := r.next(store.Release)
		time.Sleep(releasePatience - 1)
		slow.End(store.Result{Gone: "k"})
		if err := <-released; !errors.Is(err, ErrLost) {
			r.Errorf("Release returned %v", err)
		}
	})
}

func TestUnansweredReleaseReturnsInTimeAndCarriesOn(t *testing.T) {
	withRig(t, func(r *rig) {
		l, began := r.hold("k"), time.Now()
		if err := l.Release(); !errors.Is(err, ErrUnavailable) || time.Since(began) > 5*time.Second {
			r.Errorf("Release returned %v after %v", err, time.Since(began))
		}
		r.sent()
		time.Sleep(5 * time.Second)
		r.next(store.Release).End(store.Result{})
		if err := r.client.Close(); err != nil {
			r.Errorf("Close: %v", err)
		}
	})
}

func TestBreakThatOutlastsItsReceiptDoesNotDenyThatItBroke(t *testing.T) {
	withRig(t, func(r *rig) {
		result := make(chan error)
		go func() {
			_, err := r.client.Break(r.Context(), "k", rivalToken)
			result <- err
		}()
		silent := r.next(store.Release)
		time.Sleep(store.ReceiptLife)
		silent.End(store.Result{Err: io.EOF})
		r.next(store.Release).End(store.Result{Gone: "k"})
		if err := <-result; !errors.Is(err, ErrUnavailable) {
			r.Errorf("Break returned %v", err)
		}
	})
}
