//go:build unix

package deployment_test

import (
	"syscall"
	"testing"
	"time"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/lease"
)

func cpuTime(t *testing.T) time.Duration {
	t.Helper()
	var usage syscall.Rusage
	Must(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// A waiter that spins sends nothing, and shows only in the process's CPU time.
// So this test is not parallel. A busy machine can only lower that time.
func TestWaitersInAHalfMovedSlotDoNotSpin(t *testing.T) {
	const window = time.Second
	s, cluster := steadyCluster(t, 0)
	c, link := ProxiedClient(t, s, Every(200*time.Millisecond))
	first := Hold(t, NewClient(t, s), Keys("{t}plain", "{t}permit"))
	var results []<-chan error
	wait := func() {
		results = append(results,
			Async(func() error { return c.Do(t.Context(), Keys("{t}plain"), Nothing) }),
			Async(func() error { return c.Do(t.Context(), Keys("{t}permit"), Nothing, lease.WithPermits(2)) }))
	}
	for range 3 {
		wait()
	}
	WaitForQueue(t, s, int64(len(results)))
	beginMoveOf(t, cluster, "{t}", 0.5)
	wait()             // these never stood in line
	time.Sleep(window) // every waiter's check-in falls due

	trips, used, began := link.RoundTrips(), cpuTime(t), time.Now()
	time.Sleep(window)
	trips, used = link.RoundTrips()-trips, cpuTime(t)-used
	if took := time.Since(began); used > took/3 || trips > int64(took/time.Millisecond) {
		t.Errorf("in %v, %d waiters used %v of CPU and %d round trips", took, len(results), used, trips)
	}

	Must(t, first.Release())
	for _, result := range results {
		Must(t, Receive(t, result, Soon))
	}
}
