package lease

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

func TestReleaseThatIsSentAgainKeepsItsReceiptAndTheServersVerdict(t *testing.T) {
	for gone, want := range map[string]error{"k": ErrLost, "": nil} {
		withRig(t, func(r *rig) {
			l, result := r.ask("k").granted(), make(chan error, 2)
			for range cap(result) {
				go func() { result <- l.Release() }()
			}
			first := r.next(release)
			if l.Err() == nil {
				r.Error("the keys are being freed under a live lease")
			}
			first.answer(reply{err: io.EOF})
			time.Sleep(firstResendPause)
			again := r.next(release)
			if again.receipt != first.receipt || again.receipt.Box == 0 {
				r.Errorf("the receipt %v follows %v", again.receipt, first.receipt)
			}
			again.answer(reply{gone: gone})
			for range cap(result) {
				if err := <-result; !errors.Is(err, want) {
					r.Errorf("with %q gone, Release returned %v", gone, err)
				}
			}

			next := r.ask("k").granted()
			go func() { _ = next.Release() }()
			if got := r.next(release).receipt; got == first.receipt {
				r.Errorf("the next release has the receipt %v, after %v", got, first.receipt)
			}
		})
	}
}

func TestUnansweredReleaseReturnsInTimeAndCarriesOn(t *testing.T) {
	withRig(t, func(r *rig) {
		l, began := r.ask("k").granted(), time.Now()
		if err := l.Release(); !errors.Is(err, ErrUnavailable) || time.Since(began) > 5*time.Second {
			r.Errorf("Release returned %v after %v", err, time.Since(began))
		}
		r.expect(release, release)[1].answer(reply{})
		if err := r.client.Close(); err != nil {
			r.Errorf("Close: %v", err)
		}
	})
}

func TestBreakThatOutlastsItsReceiptDoesNotDenyThatItBroke(t *testing.T) {
	withRig(t, func(r *rig) {
		result := make(chan error)
		go func() {
			_, err := r.client.Break(r.Context(), Holder{Key: "k", token: rivalToken})
			result <- err
		}()
		silent := r.next(release)
		time.Sleep(store.ReceiptLife)
		silent.answer(reply{err: io.EOF})
		r.next(release).answer(reply{gone: "k"})
		if err := <-result; !errors.Is(err, ErrUnavailable) {
			r.Errorf("Break returned %v", err)
		}
	})
}

func TestSlowReplyDecidesARelease(t *testing.T) {
	for gone, want := range map[string]error{"k": ErrLost, "": nil} {
		withRig(t, func(r *rig) {
			l, result := r.ask("k").granted(), make(chan error)
			go func() { result <- l.Release() }()
			slow := r.next(release)
			time.Sleep(releasePatience - 1)
			slow.answer(reply{gone: gone})
			if err := <-result; !errors.Is(err, want) {
				r.Errorf("with %q gone, Release returned %v", gone, err)
			}
			r.expect()
		})
	}
}

func TestLossInOnePartIsReportedThoughAnotherIsSilent(t *testing.T) {
	withRig(t, func(r *rig) {
		a, result := r.ask("a b"), make(chan error)
		answerAll(r.expect(take, take), reply{fence: 1})
		answerAll(r.expect(confirm, confirm), reply{})
		l := a.ended(nil)
		go func() { result <- l.Release() }()
		r.expect(release, release)[1].answer(reply{gone: "b"})
		if err := <-result; !errors.Is(err, ErrLost) {
			r.Errorf("Release returned %v", err)
		}
	})
}

func TestMinimumHoldCountsFromTheGrantAndKeepsTheReceipt(t *testing.T) {
	withRig(t, func(r *rig) {
		l := r.ask("k", WithMinHold(3*time.Second)).granted()
		time.Sleep(time.Second)
		go func() { _ = l.Release() }()
		hold := r.next(retire)
		if hold.TTL != 2*time.Second || hold.Value.Token() == l.Token() {
			r.Errorf("the key is kept for %v more, as %q", hold.TTL, hold.Value)
		}
		time.Sleep(hold.TTL)
		hold.answer(reply{err: io.EOF})
		time.Sleep(firstResendPause)
		if again := r.next(release); again.receipt != hold.receipt {
			r.Errorf("the receipt %v follows %v", again.receipt, hold.receipt)
		}
	})
}

func TestFailedPartIsSentAgainThoughAnotherIsSilent(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.ask("a b")
		answerAll(r.expect(take, take), reply{fence: 1})
		r.expect(confirm, confirm)
		a.cancel()
		undo := r.expect(release, release)
		undo[0].answer(reply{err: io.EOF}) // b stays silent
		for began := time.Now(); time.Since(began) < 2*releasePatience; time.Sleep(time.Second) {
			for _, o := range r.sent() {
				if o.Keys[0] == "a" {
					return
				}
			}
		}
		r.Error("a's release was not sent again")
	})
}

func TestLeastKeyOfAStagedBatchIsReleasedThoughAnotherPartIsSilent(t *testing.T) {
	withRig(t, func(r *rig) {
		keys := []string{"a"}
		for i := range 4*store.PartKeys + 1 {
			keys = append(keys, "b"+strconv.Itoa(i))
		}
		a := r.ask(strings.Join(keys, " "))
		r.next(take).answer(reply{fence: 1})
		r.next(take).answer(reply{fence: 1})
		answerAll(r.expect(confirm, confirm), reply{})
		l := a.ended(nil)
		go func() { _ = l.Release() }()
		for began := time.Now(); time.Since(began) < 2*releasePatience; time.Sleep(time.Second) {
			for _, o := range r.sent() {
				if o.Keys[0] == "a" {
					return
				}
			}
		}
		r.Error("a's release was not sent")
	})
}

func TestOnlyTheLatestReleasesAreRemembered(t *testing.T) {
	var recent recentReleases
	batch := func(keys int) []store.Part { return []store.Part{{Keys: make([]string, keys)}} }
	recent.add("oldest", batch(2), time.Hour)
	recent.add("run out", batch(1), 0)
	recent.add("large", batch(recentKeys-2), time.Hour)
	recent.add("too large", batch(recentKeys+1), time.Hour)
	recent.add("newest", batch(1), time.Hour)
	if got := recent.stillMatter(); len(got) != 2 || got[0].value != "large" || got[1].value != "newest" {
		t.Errorf("it remembers %d releases, want the large one and the newest", len(got))
	}
}
