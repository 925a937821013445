package watchdog_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/leasehold/leasehold/watchdog"
)

const ttl = 30 * time.Second

var errDown = errors.New("down")

type renewal = watchdog.Renewal[int]

// rig records, as offsets from its start, what a watchdog asks and reports.
type rig struct {
	*watchdog.Watchdog[int]
	start time.Time

	mu      sync.Mutex
	calls   []time.Duration
	renewed int
	expired map[int]time.Duration
}

func withRig(t *testing.T, answer func(context.Context, *rig, renewal), test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{start: time.Now(), expired: map[int]time.Duration{}}
		r.Watchdog = watchdog.New(func(ctx context.Context, due []renewal) {
			r.mu.Lock()
			r.calls, r.renewed = append(r.calls, r.now()), r.renewed+len(due)
			r.mu.Unlock()
			for _, one := range due {
				answer(ctx, r, one)
			}
		}, func(id int) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.expired[id] = r.now()
		})
		defer r.Close()
		test(t, r)
	})
}

func (r *rig) now() time.Duration { return time.Since(r.start) }

// runUntil closes the watchdog at t, after which the record is safe to read.
func (r *rig) runUntil(t time.Duration) {
	time.Sleep(t - r.now())
	synctest.Wait()
	r.Close()
}

func confirm(_ context.Context, _ *rig, r renewal) { r.Done(nil) }
func fail(_ context.Context, _ *rig, r renewal)    { r.Done(errDown) }
func hang(ctx context.Context, _ *rig, _ renewal)  { <-ctx.Done() }

func confirmAfter(d time.Duration) func(context.Context, *rig, renewal) {
	return func(ctx context.Context, _ *rig, r renewal) {
		select {
		case <-time.After(d):
			r.Done(nil)
		case <-ctx.Done():
		}
	}
}

func TestRenewsEveryThirdOfTheLifetime(t *testing.T) {
	withRig(t, confirm, func(t *testing.T, r *rig) {
		r.Watch(1, ttl, r.start)
		r.runUntil(ttl)
		if want := []time.Duration{ttl / 3, 2 * ttl / 3, ttl}; !slices.Equal(r.calls, want) || len(r.expired) > 0 {
			t.Errorf("renewed at %v and expired %v, want %v and none", r.calls, r.expired, want)
		}
	})
}

func TestExpiresAtEightyPercentWhateverRenewDoes(t *testing.T) {
	for _, answer := range []func(context.Context, *rig, renewal){fail, hang} {
		withRig(t, answer, func(t *testing.T, r *rig) {
			r.Watch(1, ttl, r.start)
			r.runUntil(2 * ttl)
			if r.expired[1] != ttl*8/10 {
				t.Errorf("expired at %v, want %v", r.expired[1], ttl*8/10)
			}
			if n := len(r.calls); n < 5 || n > 25 || r.calls[n-1] >= ttl*8/10 {
				t.Errorf("tried at %v, want a modest number of tries before the deadline", r.calls)
			}
		})
	}
}

func TestFailureIsRetriedSoonerThanSilence(t *testing.T) {
	for want, answer := range map[time.Duration]func(context.Context, *rig, renewal){ttl / 30: fail, ttl / 10: hang} {
		withRig(t, answer, func(t *testing.T, r *rig) {
			r.Watch(1, ttl, r.start)
			r.runUntil(ttl)
			if got := r.calls[1] - r.calls[0]; got != want {
				t.Errorf("tried again after %v, want %v", got, want)
			}
		})
	}
}

func TestDeadlineCountsFromSendingNotFromTheAnswer(t *testing.T) {
	withRig(t, confirmAfter(2*time.Second), func(t *testing.T, r *rig) {
		item := r.Watch(1, ttl, r.start)
		r.runUntil(ttl/3 + 2*time.Second)
		if got, want := item.Deadline().Sub(r.start), ttl/3+ttl*8/10; got != want {
			t.Errorf("deadline at %v, want %v", got, want)
		}
	})
}

func TestOutageOfFortyFivePercentIsSurvived(t *testing.T) {
	for _, during := range []func(context.Context, *rig, renewal){fail, hang} {
		answer := func(ctx context.Context, r *rig, one renewal) {
			if r.now() <= ttl/3+ttl*45/100 {
				during(ctx, r, one)
				return
			}
			one.Done(nil)
		}
		withRig(t, answer, func(t *testing.T, r *rig) {
			r.Watch(1, ttl, r.start)
			r.runUntil(3 * ttl)
			if len(r.expired) > 0 {
				t.Errorf("expired at %v after tries at %v", r.expired[1], r.calls)
			}
		})
	}
}

func TestLateConfirmationRevivesNothing(t *testing.T) {
	withRig(t, confirmAfter(ttl*8/10-ttl/3), func(t *testing.T, r *rig) {
		item := r.Watch(1, ttl, r.start)
		r.runUntil(2 * ttl)
		if got := item.Deadline().Sub(r.start); got != ttl*8/10 || r.expired[1] != got {
			t.Errorf("deadline %v, expired at %v, want both %v", got, r.expired[1], ttl*8/10)
		}
	})
}

func TestOlderConfirmationNeverShortensTheDeadline(t *testing.T) {
	answer := func(ctx context.Context, r *rig, one renewal) {
		if r.now() == ttl/3 {
			confirmAfter(ttl/5)(ctx, r, one)
			return
		}
		one.Done(nil)
	}
	withRig(t, answer, func(t *testing.T, r *rig) {
		item := r.Watch(1, ttl, r.start)
		r.runUntil(ttl/3 + ttl/5)
		if got, want := item.Deadline().Sub(r.start), r.calls[1]+ttl*8/10; got != want {
			t.Errorf("deadline at %v, want %v", got, want)
		}
	})
}

func TestManyItemsShareCallsAndOneGoroutine(t *testing.T) {
	withRig(t, confirm, func(t *testing.T, r *rig) {
		before := runtime.NumGoroutine()
		for id := range 10_000 {
			r.Watch(id, ttl, time.Now())
			time.Sleep(100 * time.Microsecond)
		}
		if extra := runtime.NumGoroutine() - before; extra > 1 {
			t.Errorf("%d goroutines, want 1", extra)
		}
		r.runUntil(ttl)
		if len(r.calls) != 3 || r.renewed != 30_000 {
			t.Errorf("%d renewals in %d calls, want 30000 in 3", r.renewed, len(r.calls))
		}
	})
}

func TestShortLifetimeIsNotHeldUpByALongOne(t *testing.T) {
	withRig(t, hang, func(t *testing.T, r *rig) {
		r.Watch(1, time.Hour, r.start)
		synctest.Wait()
		r.Watch(2, time.Second, r.start)
		r.runUntil(time.Minute)
		if len(r.expired) != 1 || r.expired[2] != 800*time.Millisecond {
			t.Errorf("expired %v, want item 2 at 800ms", r.expired)
		}
	})
}

func TestStoppedItemIsForgottenAndTheGoroutineEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // fails if a goroutine outlives it
		w := watchdog.New(
			func(context.Context, []renewal) { t.Error("renewed") },
			func(int) { t.Error("expired") })
		item := w.Watch(1, ttl, time.Now())
		item.Stop()
		item.Stop()
		time.Sleep(time.Second)
	})
}

func TestNothingRunsAfterClose(t *testing.T) {
	withRig(t, confirm, func(t *testing.T, r *rig) {
		before := r.Watch(1, ttl, r.start)
		r.Close()
		r.Watch(2, ttl, r.start)
		before.Stop()
		r.runUntil(2 * ttl)
		if len(r.calls)+len(r.expired) > 0 {
			t.Errorf("renewed at %v, expired %v", r.calls, r.expired)
		}
	})
}

func TestUselessLifetimeExpiresAtOnce(t *testing.T) {
	withRig(t, confirm, func(t *testing.T, r *rig) {
		r.Watch(1, 0, r.start)
		r.Watch(2, -time.Second, r.start)
		r.Watch(3, ttl, time.Time{})
		r.runUntil(time.Millisecond)
		if len(r.expired) != 3 || len(r.calls) > 0 {
			t.Errorf("expired %v, renewed at %v", r.expired, r.calls)
		}
	})
}
