package deployment_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// Each of these returns once the replica of "k" is its primary.

func swapPrimary(set replicatedSet) error { return set.failOver() }

func killPrimary(set replicatedSet) error {
	set.primary.Kill()
	return set.waitReady()
}

func freezePrimary(set replicatedSet) error {
	set.primary.Freeze()
	return set.waitReady()
}

func TestLeaseAndWaiterLiveThroughAPlannedFailover(t *testing.T) {
	eachFailoverSet(t, func(t *testing.T, set replicatedSet) { liveThrough(t, set, swapPrimary, 12*time.Second) })
}

func TestLeaseAndWaiterLiveThroughAKilledPrimary(t *testing.T) {
	eachFailoverSet(t, func(t *testing.T, set replicatedSet) { liveThrough(t, set, killPrimary, 15*time.Second) })
}

func TestLeaseAndWaiterLiveThroughAFrozenPrimary(t *testing.T) {
	needLong(t)
	eachFailoverSet(t, func(t *testing.T, set replicatedSet) { liveThrough(t, set, freezePrimary, 30*time.Second) })
}

func liveThrough(t *testing.T, set replicatedSet, failOver func(replicatedSet) error, ttl time.Duration) {
	l := Hold(t, NewClient(t, set.Server), append(Numbered("row:", 10), "k"), lease.WithTTL(ttl))
	c := NewClient(t, set.Server)
	var fence int64
	waiter := Async(func() (err error) {
		fence, err = lease.Call(t.Context(), c, Keys("k"), func(_ context.Context, l *lease.Lease) (int64, error) { return l.Fence(), nil })
		return err
	})
	WaitForQueue(t, set.Server, 1)
	Must(t, set.waitReady()) // the replica has the lease

	Must(t, failOver(set))
	WantRenewal(t, l, ttl)
	if len(waiter) > 0 {
		t.Fatalf("the waiter returned while the key was held: %v", <-waiter)
	}
	Must(t, l.Release())
	Must(t, Receive(t, waiter, ttl))
	if fence <= l.Fence() {
		t.Errorf("fence %d follows %d", fence, l.Fence())
	}
	WantLocks(t, set.Server)
}

func TestHolderIsToldIfTheFailoverOutlastsItsLease(t *testing.T) {
	const ttl = 2 * time.Second
	eachFailoverSet(t, func(t *testing.T, set replicatedSet) {
		c := NewClient(t, set.Server)
		first := Hold(t, c, Keys("k"), lease.WithTTL(ttl))
		Must(t, set.waitReady())
		set.replica.Freeze() // so that the failover cannot end in time
		set.primary.Kill()

		Receive(t, first.Context().Done(), ttl+Soon)
		WantErr(t, first.Err(), lease.ErrLost)
		WantText(t, first.Err(), `"k" was not renewed`)
		set.replica.Thaw()
		second := Hold(t, c, Keys("k"))
		WantErr(t, first.Release(), lease.ErrLost)
		Must(t, second.Release())
	})
}

// BenchmarkFailover reports the longest time for which a client got no grant,
// over eight clients for each failover.
func BenchmarkFailover(b *testing.B) {
	for _, kind := range []testredis.Kind{testredis.Sentinel, testredis.Cluster} {
		for _, fault := range []struct {
			name        string
			failOver    func(replicatedSet) error
			readTimeout time.Duration
		}{
			{"planned", swapPrimary, 0},
			{"killed", killPrimary, 0},
			{"frozen", freezePrimary, 0},
			{"frozen,ReadTimeout=1s", freezePrimary, time.Second},
		} {
			b.Run(string(kind)+"/"+fault.name, func(b *testing.B) {
				var outages []time.Duration
				for b.Loop() {
					outages = append(outages, measureOutages(b, startReplicatedSet(b, kind), fault.failOver, fault.readTimeout)...)
				}
				slices.Sort(outages)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(outages[len(outages)/2].Seconds(), "median-s")
				b.ReportMetric(outages[len(outages)-1].Seconds(), "worst-s")
			})
		}
	}
}

func measureOutages(b *testing.B, set replicatedSet, failOver func(replicatedSet) error, readTimeout time.Duration) []time.Duration {
	outages := make([]time.Duration, 8)
	var over atomic.Bool
	var probes sync.WaitGroup
	defer probes.Wait()
	defer over.Store(true)
	for i := range outages {
		rdb := set.Client(b, func(o *redis.UniversalOptions) { o.ReadTimeout = readTimeout })
		c := ClientOn(b, rdb, lease.NoWait(), lease.WithWait(200*time.Millisecond))
		Must(b, Hold(b, c, Keys("k")).Release())
		probes.Go(func() {
			defer c.Close()
			for n, last := 0, time.Now(); time.Since(last) < time.Minute; n++ {
				final := over.Load()
				// A new key each time, in the slot of "k": a slow release must not count.
				if l, err := c.Acquire(b.Context(), inTag(Prefix+"k", strconv.Itoa(n*len(outages)+i), 1)); err == nil {
					outages[i], last = max(outages[i], time.Since(last)), time.Now()
					probes.Go(func() { _ = l.Release() })
					if final {
						return
					}
				}
				time.Sleep(50 * time.Millisecond)
			}
			b.Error("a client got no grant for a minute")
		})
	}
	Must(b, failOver(set))
	return outages
}
