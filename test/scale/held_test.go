package scale_test

import (
	"errors"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/lease"
)

// heldCosts are for one client that takes many leases of one key each, and is then closed.
type heldCosts struct {
	taking    cost
	closing   cost
	bytesEach float64 // in the client's process
}

// takeEach takes a lease on each key.
func takeEach(tb testing.TB, c *lease.Client, keys []string) []*lease.Lease {
	const takers = 256
	ttl := lease.WithTTL(time.Hour) // how many renewals a second get through is up to the machine
	leases := make([]*lease.Lease, len(keys))
	var group errgroup.Group
	for first := range takers {
		group.Go(func() (err error) {
			for i := first; i < len(keys) && err == nil; i += takers {
				leases[i], err = c.Acquire(tb.Context(), keys[i:i+1], ttl)
			}
			return err
		})
	}
	must(tb, group.Wait())
	return leases
}

func holdMany(tb testing.TB, count int) heldCosts {
	s := newServer(tb)
	c, keys := s.client(), numbered("row:", count)
	var leases []*lease.Lease
	before := bytesInUse()
	taking := s.measure(func() { leases = takeEach(tb, c, keys) })
	bytesEach := (bytesInUse()-before)/float64(count) - float64(unsafe.Sizeof(leases[0]))
	runtime.KeepAlive(keys)
	wantAll(tb, leases, nil)
	if stored := int(s.nodes[0].DBSize(tb.Context()).Val()); stored < count {
		tb.Errorf("%d keys are stored for %d leases", stored, count)
	}

	closing := s.measure(func() {
		if err := c.Close(); err != nil {
			tb.Errorf("Close: %v", err)
		}
	})
	s.wantNoLocks()
	wantAll(tb, leases, lease.ErrClosed)
	return heldCosts{taking, closing, bytesEach}
}

// wantAll fails unless each lease's Err matches want, and none was lost.
func wantAll(tb testing.TB, leases []*lease.Lease, want error) {
	tb.Helper()
	for i, l := range leases {
		if err := l.Err(); !errors.Is(err, want) || errors.Is(err, lease.ErrLost) {
			tb.Fatalf("lease %d of %d: got %v, want %v", i, len(leases), err, want)
		}
	}
}

func bytesInUse() float64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

func TestCloseFreesEveryOneOfManyLeases(t *testing.T) {
	count := size(10_000, 600_000)
	c := holdMany(t, count)
	atMost(t, "scripts to free 1,000 leases", 1000*c.closing.scripts/float64(count), 100)
}

func BenchmarkHeld(b *testing.B) {
	eachSize(b, []int{1000, 10_000, 100_000, 1_000_000}, func(b *testing.B, count int) {
		c := holdMany(b, count)
		b.ReportMetric(c.bytesEach, "B/lease")
		b.ReportMetric(ratio(c.taking.elapsed, time.Microsecond)/float64(count), "take-µs/lease")
		b.ReportMetric(milliseconds(c.closing.elapsed), "close-ms")
		b.ReportMetric(ratio(c.closing.elapsed, c.taking.elapsed), "close-vs-take")
		c.closing.report(b, count, "release")
		reportStalls(b, c.taking, c.closing)
	})
}
