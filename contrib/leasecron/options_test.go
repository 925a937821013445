package leasecron_test

import (
	"testing"
	"time"

	"github.com/leasehold/leasehold/contrib/leasecron"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/lease"
)

// withEachOption gives each option to each adapter: as the Client's default, and directly.
func withEachOption(t *testing.T, test func(t *testing.T, newHost func() host)) {
	for name, option := range map[string]lease.Option{
		"permits":        lease.WithPermits(3),
		"shared":         lease.Shared(),
		"short min hold": lease.WithMinHold(time.Millisecond),
		"long min hold":  lease.WithMinHold(time.Hour),
		"max hold":       lease.WithMaxHold(time.Second),
		"wait":           lease.WithWait(time.Hour),
		"retry":          Every(time.Second),
	} {
		for adapter, maker := range hostMakers {
			t.Run(name+" as the Client's default/"+adapter, func(t *testing.T) {
				inVirtualTime(t, func(t *testing.T, s *Server) {
					test(t, func() host { return maker(t, NewClient(t, s, option), settings{}) })
				})
			})
			t.Run(name+" as an option/"+adapter, func(t *testing.T) {
				inVirtualTime(t, func(t *testing.T, s *Server) {
					test(t, func() host { return maker(t, NewClient(t, s), settings{option: option}) })
				})
			})
		}
	}
}

func TestNoOptionRepeatsOrSkipsARun(t *testing.T) {
	withEachOption(t, func(t *testing.T, newHost func() host) {
		var runs runLog
		first := newHost()
		first.schedule(t, time.Second, runs.job("a", 0))
		newHost().schedule(t, skew-time.Second, runs.job("b", 0))
		newHost().schedule(t, skew, runs.job("c", 0))
		time.Sleep(period + 2*time.Second)
		Must(t, first.stop())
		time.Sleep(period + skew)
		runs.want(t, "a a b")
	})
}

func TestNoSkewFreesTheKeyWhateverTheClientsMinimumHold(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		locker, err := leasecron.NewLocker(NewClient(t, s, lease.WithMinHold(time.Hour)), 0)
		Must(t, err)
		lock, err := locker.Lock(t.Context(), "report")
		Must(t, err)
		Must(t, lock.Unlock(t.Context()))
		WantFreedSoon(t, s)
	})
}

func TestMaximumHoldEndsTheLeaseOfALockersHungJob(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		locker, err := leasecron.NewLocker(NewClient(t, s, lease.WithMaxHold(period)), skew)
		Must(t, err)
		lock, err := locker.Lock(t.Context(), "report")
		Must(t, err)
		Receive(t, locker.Lease("report").Context().Done(), period+time.Second)
		WantErr(t, lock.Unlock(t.Context()), lease.ErrMaxHold, lease.ErrLost)
	})
}
