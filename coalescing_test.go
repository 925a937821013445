package leasehold_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/faultproxy"
	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
)

func scriptsRun(t *testing.T, node *redis.Client) (n int) {
	t.Helper()
	stats := node.InfoMap(t.Context(), "commandstats")
	must(t, stats.Err())
	for _, command := range []string{"cmdstat_eval", "cmdstat_evalsha"} {
		var calls int
		_, _ = fmt.Sscanf(stats.Item("Commandstats", command), "calls=%d", &calls) // absent means none
		n += calls
	}
	return n
}

// holdEach takes each key in a call of its own, all at once.
func holdEach(t *testing.T, c *lease.Client, names []string, opts ...lease.Option) []*lease.Lease {
	t.Helper()
	leases, errs := make([]*lease.Lease, len(names)), make([]error, len(names))
	var callers sync.WaitGroup
	for i := range names {
		callers.Go(func() { leases[i], errs[i] = c.Acquire(t.Context(), names[i:i+1], opts...) })
	}
	callers.Wait()
	for _, err := range errs {
		must(t, err)
	}
	return leases
}

func TestConcurrentCallsShareRoundTripsButNotFences(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		link.Delay(0, 20*time.Millisecond)
		scripts := link.Count(faultproxy.Contains("evalsha"))
		fences := map[int64]bool{}
		for _, l := range holdEach(t, c, numbered("k", 300)) {
			fences[l.Fence()] = true
		}
		if n := scripts(); n > 60 || len(fences) != 300 {
			t.Errorf("300 grants took %d calls and got %d different fences", n, len(fences))
		}
	})
}

func TestRenewalsGoOutTogether(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *server) {
		const ttl = 6 * time.Second
		c, link := proxiedClient(t, s, lease.WithTTL(ttl))
		leases := holdEach(t, c, numbered("k", 500))
		first, scripts := time.Now().Add(ttl*8/10), link.Count(faultproxy.Contains("evalsha"))
		for _, l := range leases {
			testredis.Eventually(t, ttl, "the lease is renewed", func() bool { return l.ValidUntil().After(first) })
		}
		if n := scripts(); n > 25 {
			t.Errorf("500 renewals took %d calls", n)
		}
	})
}

func TestHungAcquisitionsHoldUpNobody(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		rdb, link := s.Proxied(t, func(o *redis.UniversalOptions) { o.ReadTimeout = time.Minute })
		c := clientOn(t, rdb)
		held := hold(t, c, keys("{t}held"), lease.WithTTL(shortTTL))

		ctx, cancel := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		for _, key := range numbered("{t}hung", 12) { // more than go-redis's pool for pipelines
			hung := link.Once(faultproxy.Contains(key), faultproxy.Hang())
			callers.Go(func() { _ = c.Do(ctx, keys(key), nothing) })
			receive(t, hung, soon)
		}
		must(t, c.Do(t.Context(), keys("{t}free"), nothing, lease.WithWait(soon)))
		must(t, held.Release())
		cancel()
		callers.Wait()
		link.Reset()
	})
}

// Every request to a silent server ties up a connection until its read times out.
func TestOutageLeavesConnectionsForRenewals(t *testing.T) {
	t.Parallel()
	const ttl = 9 * time.Second
	rdb, link := testredis.Mini(t).Proxied(t, func(o *redis.UniversalOptions) { o.PoolSize, o.ReadTimeout = 20, time.Minute })
	c := clientOn(t, rdb, lease.WithTTL(ttl))
	leases := holdEach(t, c, numbered("held", 10))
	granted := time.Now()

	link.Swallow()
	ctx, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for i := 0; time.Since(granted) < ttl/2; i++ {
		callers.Go(func() { _ = c.Do(ctx, keys(fmt.Sprint(i)), nothing) })
		time.Sleep(10 * time.Millisecond)
	}
	link.Heal()
	for _, l := range leases {
		testredis.Eventually(t, ttl/2, "the lease is renewed", func() bool { return l.ValidUntil().After(granted.Add(ttl * 8 / 10)) })
	}
	cancel()
	callers.Wait()
	link.Reset()
}
