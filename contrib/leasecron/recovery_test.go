package leasecron_test

import (
	"testing"
	"time"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/lease"
)

func flush(t *testing.T, s *Server) {
	t.Helper()
	Must(t, s.Client(t).FlushAll(t.Context()).Err())
}

func eachAdapter(t *testing.T, test func(*testing.T, *Server, hostMaker)) {
	for name, maker := range hostMakers {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, s *Server) { test(t, s, maker) })
		})
	}
}

func TestRunThatMeetsARecoveryHappensOnceUnderAnySkew(t *testing.T) {
	for _, skew := range []time.Duration{500 * time.Millisecond, time.Second, skew} {
		t.Run(skew.String(), func(t *testing.T) {
			eachAdapter(t, func(t *testing.T, s *Server, maker hostMaker) {
				var runs runLog
				flush(t, s)
				for _, delay := range []time.Duration{0, skew / 10, skew * 9 / 10} {
					maker(t, NewClient(t, s), settings{skew: skew}).schedule(t, time.Second+delay, runs.job("any", 0))
				}
				time.Sleep(period / 2)
				runs.want(t, "any")
			})
		})
	}
}

func TestRunningJobKeepsOtherHostsOutThroughALossOfData(t *testing.T) {
	eachAdapter(t, func(t *testing.T, s *Server, maker hostMaker) {
		var runs runLog
		maker(t, NewClient(t, s), settings{}).schedule(t, time.Second, runs.job("first", 2*skew))
		maker(t, NewClient(t, s), settings{}).schedule(t, 2*time.Second, runs.job("second", 0))
		time.Sleep(2*time.Second - time.Millisecond)
		flush(t, s)
		time.Sleep(period / 2)
		runs.want(t, "first")
	})
}

func TestRunIsSkippedAndNotPutOffWhileARecoveryWaitsForAnAbsentHolder(t *testing.T) {
	eachAdapter(t, func(t *testing.T, s *Server, maker hostMaker) {
		absent, proxy := ProxiedClient(t, s)
		Hold(t, absent, Keys("absent"), lease.WithTTL(period))
		Hold(t, NewClient(t, s), Keys("witness")) // it tells the new roll of the other
		proxy.Cut()
		flush(t, s)

		var runs runLog
		maker(t, NewClient(t, s), settings{skew: time.Second}).schedule(t, time.Second, runs.job("only", 0))
		time.Sleep(period)
		runs.want(t, "")
		time.Sleep(period / 2)
		runs.want(t, "only")
	})
}
