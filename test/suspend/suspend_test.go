package suspend_test

import (
	"context"
	"testing"
	"time"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/lease/leasetest"
)

// ttl is so long that no timer of a lease's runs out by itself during a test.
const ttl = time.Hour

// newClient's server counts TTLs by the monotonic clock, so only the client can notice a suspend.
func newClient(t *testing.T) *lease.Client {
	needAlteredBuild(t)
	return leasetest.New(t, lease.WithTTL(ttl)).Client
}

// holdAfterWaiting returns a lease that a release has handed over.
func holdAfterWaiting(t *testing.T, c *lease.Client) *lease.Lease {
	first := Hold(t, c, Keys("waited"))
	time.AfterFunc(200*time.Millisecond, func() { _ = first.Release() })
	return Hold(t, c, Keys("waited"), Patiently())
}

func TestErrIsLostStraightAfterASuspendPastTheDeadline(t *testing.T) {
	c := newClient(t)
	skipClock(-24 * time.Hour) // the wall clock is set back, which must hide no later suspend
	leases := []*lease.Lease{Hold(t, c, Keys("k")), Hold(t, c, Keys("shared"), lease.Shared()), holdAfterWaiting(t, c)}
	for _, l := range leases {
		Must(t, l.Err())
	}
	skipClock(ttl * 4 / 5)
	for _, l := range leases {
		if left := time.Until(l.ValidUntil()); left > 0 {
			t.Errorf("%q is valid for another %v", l.Keys(), left)
		}
		WantErr(t, l.Err(), lease.ErrLost)
	}
}

func TestWorkThatOnlyWatchesItsContextIsToldOfASuspend(t *testing.T) {
	result := StartWork(t, newClient(t), Keys("k"))
	skipClock(ttl)
	WantErr(t, Receive(t, result, Soon), lease.ErrLost)
}

func TestWorkThatEndsAsTheMachineWakesIsNoSuccess(t *testing.T) {
	WantErr(t, newClient(t).Do(t.Context(), Keys("k"), func(context.Context, *lease.Lease) error {
		skipClock(ttl)
		return nil
	}), lease.ErrLost)
}

func TestLeaseIsRenewedAtOnceAfterAShorterSuspend(t *testing.T) {
	l := Hold(t, newClient(t), Keys("k"))
	for range 3 {
		skipClock(ttl * 7 / 10)
		testredis.Eventually(t, Soon, "a renewal", func() bool { return time.Until(l.ValidUntil().Round(0)) > ttl*7/10 })
		Must(t, l.Err())
	}
	Must(t, l.Release())
}

func TestSuspendCountsTowardsTheMaximumHold(t *testing.T) {
	l := Hold(t, newClient(t), Keys("k"), lease.WithMaxHold(time.Minute))
	skipClock(time.Minute)
	WantErr(t, l.Err(), lease.ErrMaxHold, lease.ErrLost)
}
