package waiting_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	"github.com/cenkalti/backoff/v4"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

// longListKinds leaves out the virtual cluster, which is slow with a script for each of so many keys.
var longListKinds = []testredis.Kind{testredis.Virtual, testredis.Redis, testredis.Cluster}

func TestDoSomeNeitherChangesNorKeepsTheCallersSlice(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		distinct := Numbered("", 500)
		candidates := slices.Concat(distinct[:300], distinct, distinct)
		before, pointer := slices.Clone(candidates), weak.Make(&candidates[0])
		var kept *lease.Lease
		Must(t, c.DoSome(t.Context(), candidates, 400, func(_ context.Context, l *lease.Lease) error {
			if !slices.Equal(candidates, before) {
				t.Error("the candidates were changed")
			}
			clear(candidates)
			if kept = l; !slices.Equal(l.Keys(), distinct[:400]) {
				t.Errorf("got %q", l.Keys())
			}
			return nil
		}))
		WantLocks(t, s)
		testredis.Eventually(t, Soon, "the slice is collected", func() bool {
			runtime.GC()
			return pointer.Value() == nil
		})
		runtime.KeepAlive(kept)
	})
}

func TestAWaitingDoSomeCountsNoDuplicates(t *testing.T) {
	testredis.EachTimedSingle(t, func(t *testing.T, s *Server) {
		refusals := make(chan lease.Event, 1)
		c := NewClient(t, s, lease.WithObserver(func(e lease.Event) { refusals <- e }))
		distinct := Numbered("", 100)
		Hold(t, NewClient(t, s), distinct)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		result := Async(func() error { return c.DoSome(ctx, slices.Repeat(distinct, 20), 1, Nothing, Patiently()) })
		WaitForQueue(t, s, 64)
		var waiters []lease.Waiter
		for i := 0; len(waiters) == 0; i++ {
			var err error
			waiters, err = c.Waiters(t.Context(), distinct[i])
			Must(t, err)
		}
		cancel()
		WantErr(t, Receive(t, result, Soon), lease.ErrBusy, context.Canceled)
		if inLine, inEvent := waiters[0].KeyCount, Receive(t, refusals, Soon).KeyCount; inLine != 100 || inEvent != 100 {
			t.Errorf("it counts %d keys in line and %d in its event, want 100", inLine, inEvent)
		}
	})
}

func TestDoSomeLooksAtEveryCandidateBeforeItGivesUp(t *testing.T) {
	testredis.EachOf(t, longListKinds, func(t *testing.T, s *Server) {
		c, candidates := NewClient(t, s), Numbered("{k}", 6000)
		Hold(t, c, candidates[:len(candidates)-1])
		for _, policy := range []retry.Policy{retry.Once(), retry.Constant(time.Millisecond).Attempts(2)} {
			Must(t, c.DoSome(t.Context(), candidates, 1, Nothing, lease.WithRetry(policy)))
		}
	})
}

func TestAWaiterOnALongListFindsOneCandidateThatComesFree(t *testing.T) {
	testredis.EachOf(t, longListKinds, func(t *testing.T, s *Server) {
		c, rdb, candidates := NewClient(t, s), s.Client(t), Numbered("", 1200)
		Hold(t, NewClient(t, s), candidates[1:])
		for _, opt := range []lease.Option{lease.WithPermits(1), lease.Shared()} {
			Must(t, rdb.Set(t.Context(), Prefix+candidates[0], "theirs", time.Hour).Err())
			polling, refused := everyWatched(20 * time.Millisecond)
			result := Async(func() error { return c.DoSome(t.Context(), candidates, 5, Nothing, polling, opt) })
			Receive(t, refused, 2*Soon)
			Must(t, rdb.Del(t.Context(), Prefix+candidates[0]).Err()) // which nobody announces
			Must(t, Receive(t, result, Within(s, 3*time.Second)))
		}
	})
}

func TestAWaiterOnALongListStillTakesInOrder(t *testing.T) {
	testredis.EachTimedSingle(t, func(t *testing.T, s *Server) {
		c, candidates := NewClient(t, s), Numbered("", 3000)
		Hold(t, c, candidates[:2000])
		last := Hold(t, c, candidates[2000:]) // one script frees them all
		polling, refused := everyWatched(20 * time.Millisecond)
		var got []string
		result := Async(func() error {
			return c.DoSome(t.Context(), candidates, 5, func(_ context.Context, l *lease.Lease) error {
				got = l.Keys()
				return nil
			}, polling)
		})
		Receive(t, refused, Soon)
		Must(t, last.Release())
		if Must(t, Receive(t, result, Soon)); !slices.Equal(got, candidates[2000:2005]) {
			t.Errorf("got %q", got)
		}
		if left := len(Locks(t, s)); left != 2000 {
			t.Errorf("%d keys are locked, want 2000", left)
		}
	})
}

// everyWatched is Every for one call, and closes refused when that call has been refused.
func everyWatched(d time.Duration) (opt lease.Option, refused <-chan struct{}) {
	heard := make(chan struct{})
	return lease.WithRetry(retry.FromBackOff(func() backoff.BackOff {
		close(heard)
		return backoff.NewConstantBackOff(d)
	})), heard
}
