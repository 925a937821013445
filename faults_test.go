package leasehold_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/faultproxy"
	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

func TestShortOutageAcrossARenewalLosesNothing(t *testing.T) {
	const ttl = 3 * time.Second
	testredis.Each(t, func(t *testing.T, s *server) {
		a, cut := proxiedClient(t, s, lease.WithTTL(ttl))
		b, swallowed := proxiedClient(t, s, lease.WithTTL(ttl))
		first, second := hold(t, a, keys("a")), hold(t, b, keys("b"))
		time.Sleep(ttl / 6)
		cut.Cut()
		swallowed.Swallow()
		time.Sleep(time.Second)
		cut.Heal()
		swallowed.Heal()
		time.Sleep(3 * ttl)
		must(t, errors.Join(first.Err(), second.Err(), first.Release(), second.Release()))
	})
}

func TestHungRenewalIsRepeatedOnAnotherConnection(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		link.Once(verb("renew"), faultproxy.Hang())
		hung := link.Once(verb("renew"), faultproxy.Hang())
		l := hold(t, c, keys("k"), lease.WithTTL(2*time.Second))
		receive(t, hung, soon)
		time.Sleep(2 * time.Second)
		must(t, l.Release())
	})
}

func TestLeaseOutlivesTrafficOnOtherKeys(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		l := hold(t, c, keys("k"), lease.WithTTL(shortTTL))
		end := time.Now().Add(10 * shortTTL)
		var workers sync.WaitGroup
		for _, key := range numbered("other:", 16) {
			workers.Go(func() {
				for ; time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
					if err := c.Do(t.Context(), keys(key), nothing); err != nil {
						t.Error(err)
					}
				}
			})
		}
		workers.Wait()
		must(t, l.Release())
	})
}

func TestWaitingDoesNotUseUpTheTTL(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		first := hold(t, c, keys("k"))
		released := async(func() time.Time {
			time.Sleep(3 * shortTTL)
			defer func() { _ = first.Release() }()
			return time.Now()
		})
		l := hold(t, c, keys("k"), lease.WithTTL(shortTTL))
		if valid := l.ValidUntil().Sub(receive(t, released, soon)); valid < shortTTL*7/10 {
			t.Errorf("valid for %v after the release, want nearly 80%% of %v", valid, shortTTL)
		}
		must(t, l.Release())
	})
}

func TestGrantThatArrivesAfterItsTTLIsNoLease(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		link.Delay(0, 500*time.Millisecond)
		_, err := c.Acquire(t.Context(), keys("k"), lease.WithTTL(300*time.Millisecond))
		wantErr(t, err, lease.ErrUnavailable)
		wantFreedSoon(t, s)
	})
}

func TestLateRequestsCannotTouchALaterGrant(t *testing.T) {
	const late = 2 * time.Second
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		link.Once(verb("take"), faultproxy.DropReply())
		delayed := link.Once(verb("release"), faultproxy.DelayRequest(late))
		l := hold(t, c, keys("k"), lease.NoWait())
		receive(t, delayed, soon)
		time.Sleep(late) // the first attempt's rollback arrives
		wantLocks(t, s, "k")
		must(t, l.Release())
	})
}

func TestQuickReleaseOrCancelLeavesNothing(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		var workers sync.WaitGroup
		for worker := range uint64(10) {
			workers.Go(func() {
				random := rand.New(rand.NewPCG(1, worker))
				for i := range 100 {
					ctx, cancel := context.WithCancel(t.Context())
					timer := time.AfterFunc(time.Duration(random.IntN(2000))*time.Microsecond, cancel)
					l, err := c.Acquire(ctx, keys(fmt.Sprint(worker, ":", i), fmt.Sprint(i)), lease.WithTTL(6*time.Second))
					if err == nil && i%2 == 0 && timer.Stop() {
						err = l.Release()
						defer cancel()
					}
					if err != nil && !errors.Is(err, context.Canceled) {
						t.Error(err)
					}
				}
			})
		}
		workers.Wait()
		wantFreedSoon(t, s)
		renewals := link.Count(verb("renew"))
		time.Sleep(2 * time.Second)
		if n, left := renewals(), locks(t, s); n != 0 || len(left) > 0 {
			t.Errorf("%d renewals of leases that had ended, and %q locked", n, left)
		}
		must(t, c.Close()) // which would wait for any goroutine still at work
	})
}

func TestResentReleaseReportsNoLoss(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		for _, fault := range []faultproxy.Fault{faultproxy.DropReply(), faultproxy.DropRequest(), faultproxy.Hang()} {
			l := hold(t, c, keys("k"))
			fired := link.Once(verb("release"), fault)
			must(t, l.Release())
			receive(t, fired, soon)
			wantLocks(t, s)
		}
	})
}

type logBuffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.Write(p)
}

func TestFailedReleaseIsLoggedAndRetriedInTheBackground(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		var log logBuffer
		c, link := proxiedClient(t, s, lease.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		var held *lease.Lease
		must(t, c.Do(t.Context(), keys("k"), func(_ context.Context, l *lease.Lease) error {
			held = l
			link.Cut()
			return nil
		}, lease.WithName("payroll")))
		wantErr(t, held.Release(), lease.ErrUnavailable)
		wantLocks(t, s, "k")

		link.Heal()
		wantFreedSoon(t, s)
		must(t, c.Close())
		if text := log.String(); !strings.Contains(text, "release failed") || !strings.Contains(text, "name=payroll") {
			t.Errorf("logged %q", text)
		}
	})
}

func TestReleaseReturnsThoughTheServerIsSilent(t *testing.T) {
	t.Parallel()
	s := testredis.Mini(t)
	rdb, link := s.Proxied(t, func(o *redis.UniversalOptions) { o.ReadTimeout = -1 })
	l := hold(t, clientOn(t, rdb), keys("k"))
	link.Swallow()
	result := async(l.Release)
	receive(t, l.Context().Done(), soon) // the lease ends before anything is confirmed
	wantErr(t, receive(t, result, 5*time.Second+soon), lease.ErrUnavailable)
	link.Heal()
	link.Reset()
}

func TestReleasingAgainLeavesTheNextLeaseAlone(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		first := hold(t, c, keys("k"))
		must(t, first.Release())
		second := hold(t, c, keys("k"))
		must(t, first.Release())
		wantLocks(t, s, "k")
		must(t, second.Release())
	})
}

func TestOppositeOrdersBothProgress(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		loop := func(names ...string) <-chan error {
			c := newClient(t, s)
			return async(func() (err error) {
				for i := 0; i < 100 && err == nil; i++ {
					err = c.Do(t.Context(), names, nothing)
				}
				return err
			})
		}
		forwards, backwards := loop("a", "b"), loop("b", "a")
		must(t, receive(t, forwards, 10*soon))
		must(t, receive(t, backwards, 10*soon))
	})
}

func TestScriptFlushGoesUnnoticed(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		flush := func() { s.EachNode(t, func(node *redis.Client) { must(t, node.ScriptFlush(t.Context()).Err()) }) }
		c := newClient(t, s, lease.WithTTL(shortTTL), lease.NoWait())
		must(t, c.Do(t.Context(), keys("a", "b"), nothing))
		flush()
		must(t, c.Do(t.Context(), keys("a", "b"), func(context.Context, *lease.Lease) error {
			flush()
			time.Sleep(shortTTL + shortTTL/4)
			flush()
			return nil
		}))
		wantLocks(t, s)
	})
}

func TestRenewalNeverRecreatesAKey(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		l := hold(t, newClient(t, s), keys("k"), lease.WithTTL(shortTTL))
		must(t, s.Client(t).Del(t.Context(), prefix+"k").Err())
		receive(t, l.Context().Done(), soon)
		wantErr(t, l.Err(), lease.ErrLost)
		wantText(t, l.Err(), `"k" was deleted`)
		wantLocks(t, s)
	})
}

func TestPanickingWorkReleases(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		defer func() {
			if p := recover(); p != "boom" {
				t.Errorf("recovered %v, want the work's panic", p)
			}
			wantLocks(t, s)
		}()
		_ = newClient(t, s).Do(t.Context(), keys("a", "b"), func(context.Context, *lease.Lease) error { panic("boom") })
	})
}

func TestHungHolderIsToldAndRunsOut(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s, lease.WithTTL(shortTTL))
		err := c.Do(t.Context(), keys("k"), func(ctx context.Context, l *lease.Lease) error {
			receive(t, ctx.Done(), soon)
			wantErr(t, context.Cause(ctx), lease.ErrMaxHold, lease.ErrLost)
			wantFreedSoon(t, s)
			return ctx.Err()
		}, lease.WithMaxHold(shortTTL/2))
		wantErr(t, err, lease.ErrMaxHold, lease.ErrLost)
	})
}

func TestLostLeaseFreesItsOtherKeysAtCancel(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		l, err := newClient(t, s).Acquire(ctx, keys("a", "b"), lease.WithMaxHold(time.Millisecond))
		must(t, err)
		receive(t, l.Context().Done(), soon)
		time.Sleep(100 * time.Millisecond)
		wantLocks(t, s, "a", "b")
		cancel()
		wantFreedSoon(t, s)
	})
}

func TestCloseGivesUpOnWorkThatWillNotStop(t *testing.T) {
	t.Parallel()
	s := testredis.Mini(t)
	c := newClient(t, s, lease.WithTTL(shortTTL))
	err := c.Do(t.Context(), keys("k"), func(ctx context.Context, l *lease.Lease) error {
		closed := async(c.Close)
		<-ctx.Done()
		time.Sleep(2 * shortTTL)
		must(t, l.Err())
		wantErr(t, receive(t, closed, 5*time.Second), lease.ErrLost)
		wantErr(t, l.Err(), lease.ErrLost, lease.ErrClosed)
		wantFreedSoon(t, s)
		return ctx.Err()
	})
	wantErr(t, err, lease.ErrLost, lease.ErrClosed)
}

func TestStoppedServerIsUnavailableUntilItReturns(t *testing.T) {
	t.Parallel()
	s := testredis.Mini(t)
	c := newClient(t, s)
	s.Embedded.Stop()
	err := c.Do(t.Context(), keys("k"), nothing, lease.NoWait())
	wantErr(t, err, lease.ErrUnavailable)
	wantText(t, err, "refused")
	wantErr(t, c.Do(t.Context(), keys("k"), nothing, lease.WithWait(50*time.Millisecond)), lease.ErrUnavailable, context.DeadlineExceeded)

	result := async(func() error { return c.Do(t.Context(), keys("k"), nothing, every(10*time.Millisecond)) })
	time.Sleep(500 * time.Millisecond)
	must(t, s.Embedded.Restart())
	must(t, receive(t, result, 2*soon))
}

func TestFiveTriesMeansFive(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		hold(t, newClient(t, s), keys("row:7"), lease.WithOwner("worker-3:4121"), lease.WithTTL(time.Hour))
		c, link := proxiedClient(t, s)
		takes := link.Count(verb("take"))
		err := c.Do(t.Context(), keys("row:7"), nothing, lease.WithRetry(retry.Constant(10*time.Millisecond).Attempts(5)))
		wantErr(t, err, lease.ErrBusy)
		wantText(t, err, `lease: "row:7" is held by worker-3:4121 for another `)
		wantText(t, err, `s (5 attempts)`)
		if n := takes(); n != 5 && n != 6 { // the subscription's start is one wake-up
			t.Errorf("%d requests for 5 attempts", n)
		}
		busy, _ := errors.AsType[*lease.BusyError](err)
		if h := busy.Holders[0]; busy.Attempts != 5 || h.Key != "row:7" || h.Owner != "worker-3:4121" || h.TTL < 59*time.Minute || h.Reserved {
			t.Errorf("got %+v", busy)
		}
	})
}

func TestOwnKeysAreNestedNotBusy(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, other, tenant := newClient(t, s), newClient(t, s), newClient(t, s, lease.WithPrefix("tenant:"))
		var ended context.Context
		must(t, c.Do(t.Context(), keys("a"), func(ctx context.Context, l *lease.Lease) error {
			ended = context.WithoutCancel(ctx)
			wantErr(t, other.Do(l.Context(), keys("a"), nothing), lease.ErrNested)
			must(t, tenant.Do(ctx, keys("a"), nothing))
			return c.Do(ctx, keys("b"), func(ctx context.Context, _ *lease.Lease) error {
				err := c.Do(ctx, keys("c", "a"), nothing)
				wantErr(t, err, lease.ErrNested)
				wantText(t, err, `"a"`)
				wantLocks(t, s, "a", "b")
				return nil
			})
		}))
		must(t, c.Do(ended, keys("a"), nothing))
	})
}

func TestOwnKeyIsFoundBehindAnyNumberOfOtherHolders(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, theirs := newClient(t, s), numbered("{t}", 150)
		hold(t, newClient(t, s), theirs)
		own := hold(t, c, keys("{t}own"))
		wantErr(t, c.Do(own.Context(), append(theirs, "{t}own"), nothing, lease.NoWait()), lease.ErrNested)
	})
}

func TestCloseReportsKeysThatItCouldNotRelease(t *testing.T) {
	t.Parallel()
	rdb := testredis.Mini(t).Client(t)
	c := clientOn(t, rdb)
	hold(t, c, keys("k"))
	must(t, rdb.Close())
	wantErr(t, c.Close(), lease.ErrUnavailable, redis.ErrClosed)
}
