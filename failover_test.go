package leasehold_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testredis"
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
	l := hold(t, newClient(t, set.server), append(numbered("row:", 10), "k"), lease.WithTTL(ttl))
	c := newClient(t, set.server)
	var fence int64
	waiter := async(func() (err error) {
		fence, err = lease.Call(t.Context(), c, keys("k"), func(_ context.Context, l *lease.Lease) (int64, error) { return l.Fence(), nil })
		return err
	})
	waitForQueue(t, set.server, 1)
	must(t, set.waitReady()) // the replica has the lease

	must(t, failOver(set))
	wantRenewal(t, l, ttl)
	if len(waiter) > 0 {
		t.Fatalf("the waiter returned while the key was held: %v", <-waiter)
	}
	must(t, l.Release())
	must(t, receive(t, waiter, ttl))
	if fence <= l.Fence() {
		t.Errorf("fence %d follows %d", fence, l.Fence())
	}
	wantLocks(t, set.server)
}

func TestHolderIsToldIfTheReplicaMissedItsLease(t *testing.T) {
	needLong(t)
	const ttl = 15 * time.Second
	eachFailoverSet(t, func(t *testing.T, set replicatedSet) {
		// The replica stays up, and cannot sync again.
		must(t, set.primary.Admin().Do(t.Context(), "ACL", "SETUSER", "default", "-psync", "-sync").Err())
		must(t, set.primary.Admin().ClientKillByFilter(t.Context(), "TYPE", "replica").Err())
		c := newClient(t, set.server, lease.WithTTL(ttl))
		wantErr(t, c.Do(t.Context(), keys("k"), nothing, lease.WithReplicas(1), lease.NoWait()), lease.ErrUnavailable)
		first := hold(t, c, keys("k"))

		must(t, killPrimary(set))
		second := hold(t, newClient(t, set.server), keys("k"))
		if second.Fence() <= first.Fence() {
			t.Errorf("fence %d follows %d", second.Fence(), first.Fence())
		}
		receive(t, first.Context().Done(), ttl)
		wantText(t, first.Err(), `"k" was deleted, ran out or was taken`)
		wantErr(t, first.Release(), lease.ErrLost)
		must(t, second.Release())
	})
}

func TestHolderIsToldIfTheFailoverOutlastsItsLease(t *testing.T) {
	const ttl = 2 * time.Second
	eachFailoverSet(t, func(t *testing.T, set replicatedSet) {
		c := newClient(t, set.server)
		first := hold(t, c, keys("k"), lease.WithTTL(ttl))
		must(t, set.waitReady())
		set.replica.Freeze() // so that the failover cannot end in time
		set.primary.Kill()

		receive(t, first.Context().Done(), ttl+soon)
		wantErr(t, first.Err(), lease.ErrLost)
		wantText(t, first.Err(), `"k" was not renewed`)
		set.replica.Thaw()
		second := hold(t, c, keys("k"))
		wantErr(t, first.Release(), lease.ErrLost)
		must(t, second.Release())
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
		c := clientOn(b, rdb, lease.NoWait(), lease.WithWait(200*time.Millisecond))
		must(b, hold(b, c, keys("k")).Release())
		probes.Go(func() {
			defer c.Close()
			for n, last := 0, time.Now(); time.Since(last) < time.Minute; n++ {
				final := over.Load()
				// A new key each time, in the slot of "k": a slow release must not count.
				if l, err := c.Acquire(b.Context(), inTag(prefix+"k", strconv.Itoa(n*len(outages)+i), 1)); err == nil {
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
	must(b, failOver(set))
	return outages
}
