package leasehold_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/faultproxy"
	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

// One test for each promise in docs/guarantees.md, in its order. The files
// beside this one try the same promises under particular faults.

func TestMain(m *testing.M) {
	runAsChildIfAsked()
	testredis.Main(m) // also fails if a goroutine is left
}

func TestOneHolder(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		clients := []*lease.Client{newClient(t, s), newClient(t, s)}
		var inside, entries atomic.Int32
		var workers sync.WaitGroup
		for i := range 100 {
			workers.Go(func() {
				err := clients[i%2].Do(t.Context(), keys("k"), func(context.Context, *lease.Lease) error {
					defer inside.Add(-1)
					entries.Add(1)
					if n := inside.Add(1); n > 1 {
						return fmt.Errorf("%d holders at once", n)
					}
					time.Sleep(time.Millisecond)
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			})
		}
		workers.Wait()
		if entries.Load() != 100 {
			t.Errorf("%d of 100 workers entered", entries.Load())
		}
	})
}

func TestAllOrNothing(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		for _, size := range []int{3, 2500} { // one script, and several
			batch := numbered("row:", size)
			blocker := hold(t, c, batch[size-1:])
			wantErr(t, c.Do(t.Context(), batch, nothing, lease.NoWait()), lease.ErrBusy)
			wantLocks(t, s, batch[size-1])
			must(t, blocker.Release())
		}

		l := hold(t, c, keys("b", "a", "b", "c", "a"), lease.NoWait())
		wantLocks(t, s, "a", "b", "c")
		if got := l.Keys(); !slices.Equal(got, keys("b", "a", "c")) {
			t.Errorf("Keys() = %q", got)
		}
	})
}

func TestRenewedUntilTheCallerIsDone(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		l := hold(t, newClient(t, s), keys("a", "b"), lease.WithTTL(shortTTL), lease.WithWait(shortTTL/2))
		time.Sleep(3 * shortTTL) // well past the wait limit, too
		must(t, l.Err())
		wantLocks(t, s, "a", "b")
		if left := time.Until(l.ValidUntil()); left <= 0 || left > shortTTL*8/10 {
			t.Errorf("valid for another %v", left)
		}
		must(t, l.Release())
		wantErr(t, l.Err(), lease.ErrReleased)
		wantLocks(t, s)
	})
}

func TestCancelReleases(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		ctx, cancel := context.WithCancel(t.Context())
		l, err := newClient(t, s).Acquire(ctx, keys("a", "b"))
		must(t, err)
		cancel()
		wantErr(t, l.Err(), context.Canceled)
		wantFreedSoon(t, s)
		must(t, l.Release())
	})
}

func TestCancelledWorkKeepsItsKeysUntilItReturns(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s, lease.WithTTL(shortTTL))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var returned atomic.Bool
		var successor <-chan error
		err := c.Do(ctx, keys("k"), func(ctx context.Context, l *lease.Lease) error {
			successor = async(func() error {
				return c.Do(t.Context(), keys("k"), func(context.Context, *lease.Lease) error {
					if !returned.Load() {
						return errors.New("entered while the cancelled work was running")
					}
					return nil
				})
			})
			cancel()
			time.Sleep(2 * shortTTL)
			must(t, errors.Join(l.Err(), l.Context().Err()))
			returned.Store(true)
			return ctx.Err()
		})
		wantErr(t, err, context.Canceled)
		must(t, receive(t, successor, soon))
	})
}

func TestHolderHearsFirst(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		const ttl = 2 * time.Second
		a, link := proxiedClient(t, s)
		first := hold(t, a, keys("k"), lease.WithTTL(ttl))
		link.Swallow()

		second := hold(t, newClient(t, s), keys("k"))
		wantErr(t, context.Cause(first.Context()), lease.ErrLost) // unlike Err, this reads no clock
		wantText(t, first.Err(), `"k" was not renewed`)

		link.Heal()
		must(t, second.Release())
		time.Sleep(ttl / 2)
		wantLocks(t, s) // the first never takes it back
		wantErr(t, first.Release(), lease.ErrLost)
	})
}

func TestResultsTellTheTruth(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, rdb := newClient(t, s), s.Client(t)
		errWork := errors.New("work failed")

		value, err := lease.Call(t.Context(), c, keys("k"), func(context.Context, *lease.Lease) (int, error) { return 7, errWork })
		if wantErr(t, err, errWork); value != 7 {
			t.Errorf("Call returned %d with its error, want 7", value)
		}

		// Only the release can notice this loss.
		value, err = lease.Call(t.Context(), c, keys("k"), func(ctx context.Context, _ *lease.Lease) (int, error) {
			return 8, rdb.Del(ctx, prefix+"k").Err()
		})
		if wantErr(t, err, lease.ErrLost); value != 8 {
			t.Errorf("Call returned %d with a loss, want 8", value)
		}

		for _, callerCancels := range []bool{false, true} {
			ctx, cancel := context.WithCancel(t.Context())
			err = c.Do(ctx, keys("k"), func(ctx context.Context, l *lease.Lease) error {
				rdb.Del(ctx, prefix+"k")
				<-l.Context().Done()
				if callerCancels {
					cancel()
				}
				return errors.Join(errWork, untilDone(ctx, l))
			}, lease.WithTTL(shortTTL))
			cancel()
			if callerCancels {
				wantErr(t, err, lease.ErrLost, errWork, context.Canceled)
			} else {
				wantErr(t, err, lease.ErrLost, errWork)
			}
		}
	})
}

func TestOnlyYourOwn(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		rdb := s.Client(t)
		l := hold(t, newClient(t, s), keys("a", "b", "c"), lease.WithTTL(3*time.Second))
		must(t, rdb.Set(t.Context(), prefix+"b", "theirs", time.Hour).Err())

		receive(t, l.Context().Done(), soon)
		wantErr(t, l.Err(), lease.ErrLost)
		wantText(t, l.Err(), `"b"`)
		wantLocks(t, s, "a", "b", "c") // the rest still protect the stopping holder

		wantErr(t, l.Release(), lease.ErrLost)
		wantLocks(t, s, "b")
		if left := rdb.TTL(t.Context(), prefix+"b").Val(); left < 50*time.Minute {
			t.Errorf("the other lock's expiry was changed to %v", left)
		}
	})
}

func TestFencesGrow(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, rdb := newClient(t, s), s.Client(t)
		var last int64
		grows := func(names ...string) {
			t.Helper()
			l := hold(t, c, names)
			if l.Fence() <= last {
				t.Fatalf("fence %d on %q follows %d", l.Fence(), names, last)
			}
			last = l.Fence()
			must(t, l.Release())
		}
		grows("a")
		grows("a")
		s.EachNode(t, func(node *redis.Client) { must(t, node.FlushAll(t.Context()).Err()) })
		grows("a")

		// As if the clock had gone back. On a cluster only a's slot knows.
		last += int64(time.Hour / time.Microsecond)
		must(t, rdb.Set(t.Context(), s.Keys(t)[0], last, 0).Err())
		grows("a")
		grows("a", "b")
		grows("b")
	})
}

func TestLostReplyCostsNoAttempt(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		for _, opts := range [][]lease.Option{nil, {lease.NoWait()}} {
			link.Once(verb("take"), faultproxy.DropReply())
			second := link.Once(verb("take"), faultproxy.DropReply())
			l := hold(t, c, keys("k"), opts...)
			receive(t, second, soon)
			must(t, l.Release())
			wantLocks(t, s)
		}

		for range 3 {
			link.Once(verb("take"), faultproxy.DropReply())
		}
		wantErr(t, c.Do(t.Context(), keys("k"), nothing, lease.NoWait()), lease.ErrUnavailable)
		wantLocks(t, s)
	})
}

func TestCancelIsPrompt(t *testing.T) {
	const delay = 2 * time.Second
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		for _, fault := range []faultproxy.Fault{faultproxy.DelayReply(delay), faultproxy.DelayRequest(delay)} {
			ctx, cancel := context.WithCancel(t.Context())
			sent := link.Once(verb("take"), fault)
			result := async(func() error { return c.Do(ctx, keys("k"), nothing) })
			receive(t, sent, soon)
			arrives := time.After(delay + 200*time.Millisecond)
			cancel()
			wantErr(t, receive(t, result, delay/2), context.Canceled)
			<-arrives
			wantFreedSoon(t, s)
		}

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		takes := link.Count(verb("take"))
		wantErr(t, c.Do(ended, keys("k"), nothing), context.Canceled)
		must(t, c.Close())
		if takes() != 0 {
			t.Error("a context that had ended sent a request")
		}
	})
}

func TestErrorsSeparateCauses(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		hold(t, newClient(t, s), keys("k"))

		deadline, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantErr(t, c.Do(deadline, keys("k"), nothing), lease.ErrBusy, context.DeadlineExceeded)

		cancelled, cancelWith := context.WithCancelCause(t.Context())
		errWhy := errors.New("shutting down")
		cancelWith(errWhy)
		wantErr(t, c.Do(cancelled, keys("k"), nothing), context.Canceled, errWhy)

		// The last attempt decides, and the policy has no limit of its own.
		result := async(func() error {
			return c.Do(t.Context(), keys("k"), nothing, lease.WithTTL(shortTTL), lease.WithRetry(retry.Constant(20*time.Millisecond)))
		})
		waitForQueue(t, s, 1)
		link.Cut()
		wantErr(t, receive(t, result, shortTTL+soon), lease.ErrUnavailable)
	})
}

func TestCloseEndsHoldersAndWaiters(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s, lease.WithTTL(shortTTL))
		hold(t, newClient(t, s), keys("theirs"))
		held := hold(t, c, keys("a"))
		working := startWork(t, c, keys("b"))
		waiting := async(func() error { return c.Do(t.Context(), keys("theirs"), nothing) })
		waitForQueue(t, s, 1)

		must(t, c.Close())
		wantLocks(t, s, "theirs")
		if n := queueEntries(t, s); n != 0 {
			t.Errorf("%d queue entries are left", n)
		}
		wantErr(t, held.Err(), lease.ErrClosed)
		wantErr(t, receive(t, working, soon), lease.ErrClosed, context.Canceled)
		wantErr(t, receive(t, waiting, soon), lease.ErrClosed)

		scripts := link.Count(faultproxy.Contains("evalsha"))
		wantErr(t, c.Do(t.Context(), keys("c"), nothing), lease.ErrClosed)
		must(t, errors.Join(held.Release(), c.Close()))
		time.Sleep(shortTTL / 2)
		if scripts() != 0 {
			t.Error("a script was sent after Close")
		}
	})
}

func TestNobodyStarves(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, rows := newClient(t, s), numbered("row:", 40)
		ctx, stop := context.WithCancel(t.Context())
		var workers sync.WaitGroup
		defer workers.Wait()
		defer stop()
		var grants atomic.Int32
		for i := range 16 { // between them they never leave all the rows free
			workers.Go(func() {
				for ctx.Err() == nil {
					_ = c.Do(ctx, rows[i:i+1], func(context.Context, *lease.Lease) error {
						grants.Add(1)
						time.Sleep(time.Duration(40+3*i) * time.Millisecond)
						return nil
					})
				}
			})
		}
		testredis.Eventually(t, soon, "the workers run", func() bool { return grants.Load() > 32 })
		must(t, newClient(t, s).Do(t.Context(), rows, nothing, lease.WithWait(10*time.Second)))
	})
}
