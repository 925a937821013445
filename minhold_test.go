package leasehold_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/faultproxy"
	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
)

func forAnHour() lease.Option { return lease.WithMinHold(time.Hour) }

func wantExpiry(t *testing.T, s *server, key string, least, most time.Duration) {
	t.Helper()
	if left := s.Client(t).PTTL(t.Context(), prefix+key).Val(); left < least || left > most {
		t.Errorf("%q runs out in %v, want %v to %v", key, left, least, most)
	}
}

func wantKeptForAnHour(t *testing.T, s *server, key string) {
	t.Helper()
	wantExpiry(t, s, key, 59*time.Minute, time.Hour)
}

func TestMinHoldRefusesAHostThatStartsLater(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		const minHold = 2 * time.Second
		job := func(context.Context, *lease.Lease) error {
			time.Sleep(10 * time.Millisecond)
			return nil
		}
		first, second := newClient(t, s, lease.WithOwner("host-1")), newClient(t, s)
		began := time.Now()
		must(t, first.Do(t.Context(), keys("job"), job, lease.WithMinHold(minHold)))
		must(t, first.Close())

		time.Sleep(time.Until(began.Add(500 * time.Millisecond)))
		err := second.Do(t.Context(), keys("job"), job, lease.WithMinHold(minHold))
		wantErr(t, err, lease.ErrBusy)
		wantText(t, err, "held by host-1")

		must(t, second.Do(t.Context(), keys("job"), job, lease.WithWait(minHold+soon)))
		if took := time.Since(began); took < minHold-50*time.Millisecond {
			t.Errorf("the key was free after %v", took)
		}
	})
}

func TestMinHoldRunsAJobOnceOnFiveHosts(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		var runs, refusals atomic.Int32
		var hosts sync.WaitGroup
		for i := range 5 {
			c := newClient(t, s)
			hosts.Go(func() {
				time.Sleep(time.Duration(i/2) * 50 * time.Millisecond)
				err := c.Do(t.Context(), keys("job"), func(context.Context, *lease.Lease) error {
					runs.Add(1)
					return nil
				}, forAnHour())
				if errors.Is(err, lease.ErrBusy) {
					refusals.Add(1)
				}
			})
		}
		hosts.Wait()
		if runs.Load() != 1 || refusals.Load() != 4 {
			t.Errorf("%d runs and %d refusals", runs.Load(), refusals.Load())
		}
	})
}

func TestMinHoldCountsFromTheGrant(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		const waited, worked = 300 * time.Millisecond, 300 * time.Millisecond
		c := newClient(t, s)
		blocker := hold(t, c, keys("k"))
		granted := async(func() error {
			return c.Do(t.Context(), keys("k"), func(context.Context, *lease.Lease) error {
				time.Sleep(worked)
				return nil
			}, forAnHour(), lease.WithWait(time.Minute))
		})
		time.Sleep(waited)
		beforeGrant := time.Now()
		must(t, blocker.Release())
		must(t, receive(t, granted, soon))
		left := s.Client(t).PTTL(t.Context(), prefix+"k").Val()
		if spent := time.Hour - left; spent < worked/2 || spent > time.Since(beforeGrant)+waited/2 {
			t.Errorf("%v of the hold is spent, after a wait of %v and work of %v", spent, waited, worked)
		}

		outlasted := hold(t, c, keys("longer"), lease.WithMinHold(time.Millisecond))
		time.Sleep(2 * time.Millisecond)
		must(t, outlasted.Release())
		wantLocks(t, s, "k")
	})
}

func TestMinHoldAppliesHoweverTheWorkEnds(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s, forAnHour())
		errWork := errors.New("work failed")
		wantErr(t, c.Do(t.Context(), keys("error"), func(context.Context, *lease.Lease) error { return errWork }), errWork)

		func() {
			defer func() { wantErr(t, recover().(error), errWork) }()
			_ = c.Do(t.Context(), keys("panic"), func(context.Context, *lease.Lease) error { panic(errWork) })
		}()

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err := c.Acquire(ctx, keys("cancelled Acquire"))
		must(t, err)
		wantErr(t, c.Do(ctx, keys("cancel"), func(ctx context.Context, l *lease.Lease) error {
			cancel()
			return untilDone(ctx, l)
		}), context.Canceled)

		wantErr(t, c.Do(t.Context(), keys("max hold"), untilDone, lease.WithMaxHold(time.Millisecond)), lease.ErrLost, lease.ErrMaxHold)
		must(t, c.DoSome(t.Context(), keys("some", "not taken"), 1, nothing))
		hold(t, c, keys("close"))
		must(t, c.Close())

		kept := keys("cancel", "cancelled Acquire", "close", "error", "max hold", "panic", "some")
		wantLocks(t, s, kept...)
		for _, key := range kept {
			wantKeptForAnHour(t, s, key)
		}
	})
}

func TestMinHoldOutlastsALateRenewal(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		const delay = 500 * time.Millisecond
		c, link := proxiedClient(t, s)
		sent := link.Once(verb("renew"), faultproxy.DelayRequest(delay))
		l := hold(t, c, keys("k"), forAnHour(), lease.WithTTL(2*shortTTL))
		receive(t, sent, soon)
		must(t, l.Release())
		time.Sleep(delay + 200*time.Millisecond)
		wantKeptForAnHour(t, s, "k")
	})
}

func TestMinHoldOutlastsARepeatedRelease(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		dropped := link.Once(verb("release"), faultproxy.DropReply())
		must(t, c.Do(t.Context(), keys("k"), nothing, forAnHour()))
		receive(t, dropped, soon)
		wantKeptForAnHour(t, s, "k")
	})
}

func TestMinHoldLeavesASuccessorAlone(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		l := hold(t, newClient(t, s), keys("a", "b"), forAnHour())
		must(t, s.Client(t).Set(t.Context(), prefix+"b", "theirs", time.Minute).Err())
		wantErr(t, l.Release(), lease.ErrLost)
		wantKeptForAnHour(t, s, "a")
		wantExpiry(t, s, "b", time.Second, time.Minute)
	})
}

func TestMinHoldNeverAppliesToARollback(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s, forAnHour())
		batch := numbered("{k}", 1001) // two scripts, of which the first is granted
		hold(t, newClient(t, s), batch[1000:])
		wantErr(t, c.Do(t.Context(), batch, nothing), lease.ErrBusy)
		wantLocks(t, s, batch[1000])

		for range 3 {
			link.Once(verb("take"), faultproxy.DropReply())
		}
		wantErr(t, c.Do(t.Context(), keys("k"), nothing), lease.ErrUnavailable)
		wantLocks(t, s, batch[1000])
	})
}

func TestMinHoldLeavesOnlyTheTTLAfterACrash(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		renewals := link.Count(verb("renew"))
		hold(t, c, keys("k"), forAnHour(), lease.WithTTL(shortTTL))
		testredis.Eventually(t, soon, "a renewal", func() bool { return renewals() > 0 })
		link.Cut() // to Redis, the same as a crash
		hold(t, newClient(t, s), keys("k"), lease.WithWait(shortTTL+soon))
	})
}

func TestMinHoldImpliesNoWaitUnlessTheCallWaits(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s, every(time.Millisecond), lease.WithWait(soon)) // defaults do not count
		blocker := hold(t, c, keys("k"))
		err := c.Do(t.Context(), keys("k"), nothing, forAnHour())
		wantErr(t, err, lease.ErrBusy)
		wantText(t, err, "(1 attempt)")

		wantErr(t, c.Do(t.Context(), keys("k"), nothing, lease.WithWait(500*time.Millisecond), forAnHour()), lease.ErrBusy, context.DeadlineExceeded)
		waitForQueue(t, s, 0)
		result := async(func() error { return c.Do(t.Context(), keys("k"), nothing, forAnHour(), every(time.Millisecond)) })
		waitForQueue(t, s, 1)
		must(t, blocker.Release())
		must(t, receive(t, result, soon))
	})
}
