package leasecron_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/leasehold/leasehold/contrib/leasecron"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

func TestJobShorterThanTheSkewRunsOnceEachPeriod(t *testing.T) {
	withEach(t, virtual, func(t *testing.T, _ *Server, newHost func() host) {
		var runs runLog
		newHost().schedule(t, time.Second, runs.job("a", 0))
		newHost().schedule(t, 2*time.Second, runs.job("b", 0))
		newHost().schedule(t, skew, runs.job("c", 0))
		time.Sleep(3 * period)
		runs.want(t, "a a a")
	})
}

func TestHostsThatAgreeOnTheTimeRunAJobOnce(t *testing.T) {
	withEach(t, virtual, func(t *testing.T, _ *Server, newHost func() host) {
		var runs runLog
		for range 4 {
			newHost().schedule(t, time.Second, runs.job("any", 0))
		}
		time.Sleep(3 * period)
		runs.want(t, "any any any")
	})
}

func TestJobLongerThanTheTTLKeepsOtherHostsOut(t *testing.T) {
	withEach(t, virtual, func(t *testing.T, _ *Server, newHost func() host) {
		var runs runLog
		newHost().schedule(t, time.Second, runs.job("a", period-2*time.Second))
		newHost().schedule(t, period-2*time.Second, runs.job("b", 0))
		time.Sleep(2 * period)
		runs.want(t, "a a")
	})
}

func TestNextHostTakesOverButDoesNotRepeatTheLastRun(t *testing.T) {
	withEach(t, virtual, func(t *testing.T, _ *Server, newHost func() host) {
		var runs runLog
		first := newHost()
		first.schedule(t, time.Second, runs.job("a", 0))
		newHost().schedule(t, skew, runs.job("b", 0))
		time.Sleep(period + 2*time.Second)
		Must(t, first.stop())
		time.Sleep(period / 2)
		runs.want(t, "a a")
		time.Sleep(period)
		runs.want(t, "a a b")
	})
}

func TestShutdownKeepsTheKeyUntilTheJobReturns(t *testing.T) {
	withEach(t, []testredis.Kind{testredis.Virtual, testredis.Redis}, func(t *testing.T, s *Server, newHost func() host) {
		h, progress := newHost(), make(chan struct{}, 2)
		mayReturn, letReturn := context.WithCancel(t.Context())
		defer letReturn()
		h.schedule(t, 0, func(ctx context.Context) {
			progress <- struct{}{}
			<-ctx.Done()
			progress <- struct{}{}
			<-mayReturn.Done()
		})
		Receive(t, progress, period)
		stopped := Async(h.stop)
		Receive(t, progress, period)
		time.Sleep(skew + time.Second)
		WantLocks(t, s, jobKey)

		letReturn()
		Must(t, Receive(t, stopped, period))
		WantFreedSoon(t, s)
	})
}

func TestClosingTheClientDoesNotFreeARunningJobsKey(t *testing.T) {
	withEach(t, virtual, func(t *testing.T, s *Server, newHost func() host) {
		h := newHost()
		h.schedule(t, 0, new(runLog).job("a", period/2))
		time.Sleep(2 * skew)
		WantErr(t, h.client.Close(), lease.ErrLost)
		WantLocks(t, s, jobKey)
		time.Sleep(ttl + time.Second)
		WantLocks(t, s)
	})
}

func TestHostThatIsCutOffStopsAndComesBack(t *testing.T) {
	for _, maker := range []hostMaker{lockerHost, electorHost} {
		t.Run("", func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, s *Server) {
				var runs runLog
				c, proxy := ProxiedClient(t, s)
				maker(t, c, settings{}).schedule(t, time.Second, runs.job("a", 0))
				second := maker(t, NewClient(t, s), settings{})
				second.schedule(t, skew, runs.job("b", 0))
				time.Sleep(period / 2)
				proxy.Cut()
				time.Sleep(period)
				runs.want(t, "a b")

				proxy.Heal()
				Must(t, second.stop())
				time.Sleep(period)
				runs.want(t, "a b a")
			})
		})
	}
}

func TestJobHearsOfItsLossAndNeverGetsItsSuccessorsLease(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		h, leases := lockerHost(t, NewClient(t, s), settings{}), make(chan *lease.Lease, 4)
		h.schedule(t, 0, func(context.Context) {
			leases <- h.locker.Lease("report")
			time.Sleep(period + skew)
			leases <- h.locker.Lease("report")
		})
		l := Receive(t, leases, Soon)
		Must(t, s.Client(t).Del(t.Context(), Prefix+jobKey).Err())
		Receive(t, l.Context().Done(), ttl)
		WantErr(t, l.Err(), lease.ErrLost)
		if Receive(t, leases, 2*period) != l {
			t.Error("another run began beside the first")
		}
		time.Sleep(skew)
		if h.locker.Lease("report") != nil {
			t.Error("a job that has ended has a lease")
		}
		if next := Receive(t, leases, period); next.Fence() <= l.Fence() {
			t.Errorf("the fence %d followed %d", next.Fence(), l.Fence())
		}
	})
}

func TestJobsWithOtherNamesRunSideBySide(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		locker, err := leasecron.NewLocker(NewClient(t, s), 0)
		Must(t, err)
		a, err := locker.Lock(t.Context(), "a")
		Must(t, err)
		b, err := locker.Lock(t.Context(), "b")
		Must(t, err)
		Must(t, a.Unlock(t.Context()))
		WantLocks(t, s, "cron:b")
		Must(t, errors.Join(b.Unlock(t.Context()), b.Unlock(t.Context())))
	})
}

func TestBadArgumentsAreRefusedAtOnce(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		before := s.Keys(t)
		c := NewClient(t, s)
		for cause, arguments := range map[string]struct {
			client *lease.Client
			skew   time.Duration
			option lease.Option
		}{
			"Client": {},
			"skew":   {client: c, skew: -1},
			"TTL":    {client: c, option: lease.WithTTL(1)},
			"resume": {client: c, option: lease.Resume("a voucher")},
		} {
			_, lockerErr := leasecron.NewLocker(arguments.client, arguments.skew, arguments.option)
			_, electorErr := leasecron.NewElector(arguments.client, "leader", arguments.skew, arguments.option)
			for _, err := range []error{lockerErr, electorErr} {
				WantErr(t, err, lease.ErrInvalid)
				WantText(t, err, cause)
			}
		}
		_, err := leasecron.NewElector(c, "", skew)
		WantErr(t, err, lease.ErrInvalid)

		elector, err := leasecron.NewElector(c, "leader", skew)
		Must(t, err)
		Must(t, elector.Close())
		WantErr(t, elector.IsLeader(t.Context()), lease.ErrClosed)
		if keys := s.Keys(t); !slices.Equal(keys, before) {
			t.Errorf("Redis had %q, and now has %q", before, keys)
		}
	})
}

func TestEverySkippedRunMatchesErrNotGranted(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		locker := lockerHost(t, NewClient(t, s), settings{}).locker
		lock, err := locker.Lock(t.Context(), "report")
		Must(t, err)
		_, whileRunning := locker.Lock(t.Context(), "report")
		Must(t, lock.Unlock(t.Context()))
		_, withinSkew := locker.Lock(t.Context(), "report")
		WantErr(t, whileRunning, lease.ErrBusy, lease.ErrNotGranted)
		WantErr(t, withinSkew, lease.ErrBusy, lease.ErrNotGranted)

		elector := electorHost(t, NewClient(t, s), settings{}).elector
		Must(t, elector.Close())
		WantErr(t, elector.IsLeader(t.Context()), lease.ErrClosed, lease.ErrNotGranted)
	})
}
