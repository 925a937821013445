package leasehold_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
)

func TestClusterTakesAnyKeysUnderAnyPrefix(t *testing.T) {
	t.Parallel()
	s, _ := steadyCluster(t, 0)
	rdb := s.Client(t)
	for _, p := range []string{prefix, "", "{app}:", "{", "}", "{}", "a{b", "}{", "{}{x}", "queue\xff*"} {
		c := clientOn(t, rdb, lease.WithPrefix(p))
		for _, batch := range [][]string{
			{"a", "b"},
			{"{t}a", "{t}b"},
			{"{", "}", "{}", "}{", "{}{t}", "{{t}}", "{t", "t}", "a{t}b{u}", "{\x00}"},
		} {
			t.Logf("prefix %q, keys %q", p, batch)
			l := hold(t, c, batch, lease.NoWait())
			for _, key := range batch {
				if value := rdb.Get(t.Context(), p+key).Val(); !strings.HasPrefix(value, l.Token()) {
					t.Fatalf("%q holds %q", p+key, value)
				}
				wantErr(t, c.Do(t.Context(), keys(key), nothing, lease.NoWait()), lease.ErrBusy)
			}
			waiter := async(func() error { return c.Do(t.Context(), batch, nothing, patiently()) })
			waitForQueue(t, s, 1)
			must(t, l.Release())
			must(t, receive(t, waiter, soon))
			wantLocks(t, s)
			waitForQueue(t, s, 0)
		}
	}
}

func TestBatchOverShardsIsOneLease(t *testing.T) {
	t.Parallel()
	s, cluster := steadyCluster(t, 0)
	c, batch := newClient(t, s), keyOnEachShard(cluster, "k")

	t.Run("all or nothing", func(t *testing.T) {
		for _, key := range batch {
			blocker := hold(t, c, keys(key))
			err := c.Do(t.Context(), batch, nothing, lease.NoWait())
			wantErr(t, err, lease.ErrBusy)
			wantText(t, err, key)
			wantLocks(t, s, key)
			must(t, blocker.Release())
		}
	})

	t.Run("one fence", func(t *testing.T) {
		for _, ahead := range batch {
			floor := advanceFence(t, s, c, ahead)
			l := hold(t, c, batch)
			must(t, l.Release())
			if l.Fence() <= floor {
				t.Fatalf("the batch's fence %d follows %d on %q", l.Fence(), floor, ahead)
			}
			for _, key := range batch {
				later := hold(t, c, keys(key))
				must(t, later.Release())
				if later.Fence() <= l.Fence() {
					t.Fatalf("fence %d on %q follows the batch's %d", later.Fence(), key, l.Fence())
				}
			}
		}
	})

	t.Run("one loss", func(t *testing.T) {
		l := hold(t, c, batch, lease.WithTTL(2*time.Second))
		must(t, s.Client(t).Del(t.Context(), prefix+batch[2]).Err())
		receive(t, l.Context().Done(), soon)
		wantText(t, l.Err(), batch[2])
		wantErr(t, l.Release(), lease.ErrLost)
		wantLocks(t, s)
	})
}

func TestBatchesOverShardsWaitInArrivalOrder(t *testing.T) {
	t.Parallel()
	s, cluster := steadyCluster(t, 0)
	blocker := hold(t, newClient(t, s), keys("shared"))
	served := make(chan int, 5)
	var waiters errgroup.Group
	for i := range cap(served) {
		c, batch := newClient(t, s), append(keyOnEachShard(cluster, fmt.Sprint("own", i, ":")), "shared")
		waiters.Go(func() error {
			return c.Do(t.Context(), batch, func(context.Context, *lease.Lease) error {
				served <- i
				return nil
			}, patiently())
		})
		waitForQueue(t, s, int64(i+1))
	}
	must(t, blocker.Release())
	for want := range cap(served) {
		if got := receive(t, served, soon); got != want {
			t.Fatalf("waiter %d was served in place %d", got, want)
		}
	}
	must(t, waiters.Wait())
	waitForQueue(t, s, 0)
}

// A fenceLedger is work that fails if two leases share a key, or come out of order.
type fenceLedger struct {
	mu     sync.Mutex
	inside map[string]bool
	fences map[string]int64
}

func newFenceLedger() *fenceLedger {
	return &fenceLedger{inside: map[string]bool{}, fences: map[string]int64{}}
}

func (g *fenceLedger) work(_ context.Context, l *lease.Lease) (err error) {
	g.mu.Lock()
	for _, key := range l.Keys() {
		if g.inside[key] || l.Fence() <= g.fences[key] {
			err = fmt.Errorf("fence %d entered %q after %d (still inside: %v)", l.Fence(), key, g.fences[key], g.inside[key])
		}
		g.inside[key], g.fences[key] = true, l.Fence()
	}
	g.mu.Unlock()
	time.Sleep(time.Millisecond)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, key := range l.Keys() {
		g.inside[key] = false
	}
	return err
}

func TestOverlappingBatchesOverShardsAllFinish(t *testing.T) {
	t.Parallel()
	s, cluster := steadyCluster(t, 0)
	ring := slices.Repeat(append(keyOnEachShard(cluster, "a"), keyOnEachShard(cluster, "b")...), 2)
	ledger := newFenceLedger()
	var workers errgroup.Group
	for i := range 6 {
		// Any two batches share keys on two shards, so each can win one and lose the other.
		c, batch := newClient(t, s), ring[i:i+4]
		workers.Go(func() (err error) {
			for n := 0; n < 20 && err == nil; n++ {
				err = c.Do(t.Context(), batch, ledger.work, patiently(), lease.WithWait(20*time.Second))
			}
			return err
		})
	}
	must(t, workers.Wait())
	wantLocks(t, s)
	waitForQueue(t, s, 0)
}

// A scriptTally is a go-redis hook that counts scripts, and the round trips that carry them.
type scriptTally struct{ trips, scripts atomic.Int64 }

func (*scriptTally) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*scriptTally) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (n *scriptTally) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if strings.HasPrefix(cmds[0].Name(), "eval") {
			n.trips.Add(1)
			n.scripts.Add(int64(len(cmds)))
		}
		return next(ctx, cmds)
	}
}

func TestRoundTripsGrowWithNodesAndOneSlotIsOneScript(t *testing.T) {
	t.Parallel()
	s, cluster := steadyCluster(t, 0)
	var tally scriptTally
	rdb := s.Client(t).(*redis.ClusterClient)
	rdb.OnNewNode(func(node *redis.Client) { node.AddHook(&tally) })
	c := clientOn(t, rdb)
	must(t, c.Do(t.Context(), keyOnEachShard(cluster, "load the script"), nothing))
	cycle := func(batch []string) (trips, scripts int64) {
		tally.trips.Store(0)
		tally.scripts.Store(0)
		must(t, c.Do(t.Context(), batch, nothing))
		return tally.trips.Load(), tally.scripts.Load()
	}

	for _, size := range []int{30, 3000} {
		if trips, _ := cycle(numbered("row:", size)); trips != 3*3 {
			t.Errorf("%d keys cost %d round trips, want a take, a confirmation and a release on each of 3 nodes", size, trips)
		}
	}
	if trips, scripts := cycle(numbered("{t}", 1000)); trips != 2 || scripts != 2 {
		t.Errorf("one slot cost %d scripts in %d round trips, want a take and a release", scripts, trips)
	}
}

func TestClusterWaitersOutliveTheirSubscription(t *testing.T) {
	t.Parallel()
	s, cluster := steadyCluster(t, 0)
	c, names := newClient(t, s), keyOnEachShard(cluster, "k")
	blocker := hold(t, newClient(t, s), names)
	var waiters errgroup.Group
	for _, key := range names {
		waiters.Go(func() error { return c.Do(t.Context(), keys(key), nothing, patiently()) })
	}
	waitForQueue(t, s, 3)
	for range 2 { // the second time shows that it subscribed again
		testredis.Eventually(t, soon, "a subscriber to kill", func() bool {
			var killed int64
			s.EachNode(t, func(node *redis.Client) { killed += node.ClientKillByFilter(t.Context(), "TYPE", "pubsub").Val() })
			return killed > 0
		})
	}
	must(t, blocker.Release())
	must(t, receive(t, async(waiters.Wait), soon))
}

func TestUnreachableShardCostsOnlyItsLeases(t *testing.T) {
	t.Parallel()
	const ttl = 3 * time.Second
	for _, fault := range []string{"cut", "swallowed"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			s, cluster := steadyCluster(t, 0)
			c, link := proxiedClient(t, s, lease.WithTTL(ttl))
			a, b, doomed := keyOnEachShard(cluster, "a"), keyOnEachShard(cluster, "b"), cluster.Primaries()[0]
			both, one := hold(t, c, a[:2]), hold(t, c, b[1:2])
			if fault == "cut" {
				link.Only(doomed.Addr()).Cut()
			} else {
				link.Only(doomed.Addr()).Swallow()
			}

			receive(t, both.Context().Done(), ttl+soon)
			if doomed.Admin().Exists(t.Context(), prefix+a[0]).Val() == 0 {
				t.Error("the key ran out before its holder was told")
			}
			wantErr(t, both.Err(), lease.ErrLost)
			wantText(t, both.Err(), a[0])
			wantRenewal(t, one, ttl)
			must(t, c.Do(t.Context(), b[2:], nothing, lease.NoWait()))
			must(t, one.Release())
		})
	}
}

func TestDeadShardCostsOnlyItsLeases(t *testing.T) {
	t.Parallel()
	const ttl = 3 * time.Second
	for dead := range 3 {
		t.Run(fmt.Sprint("shard ", dead), func(t *testing.T) {
			t.Parallel()
			s, cluster := testredis.NewCluster(t, 0)
			held, free := keyOnEachShard(cluster, "held"), keyOnEachShard(cluster, "free")
			alive := func(names []string) []string { return slices.Delete(slices.Clone(names), dead, dead+1) }
			c := newClient(t, s, lease.WithTTL(ttl))
			doomed, spared := hold(t, c, held[dead:dead+1]), hold(t, c, alive(held))
			cluster.Primaries()[dead].Kill()

			receive(t, doomed.Context().Done(), ttl+soon)
			wantErr(t, doomed.Err(), lease.ErrLost)
			testredis.Eventually(t, 2*soon, "the others know that the shard is dead", func() bool {
				known := true
				s.EachNode(t, func(node *redis.Client) {
					known = known && strings.Contains(node.ClusterNodes(t.Context()).Val(), "master,fail ")
				})
				return known
			})
			wantRenewal(t, spared, ttl)
			must(t, spared.Release())

			for _, c := range []*lease.Client{c, newClient(t, s, lease.WithTTL(ttl))} { // also one that starts now
				must(t, c.Do(t.Context(), alive(free), nothing, lease.NoWait()))
				wantErr(t, c.Do(t.Context(), free, nothing, lease.NoWait()), lease.ErrUnavailable)
				wantFreedSoon(t, s)
			}
		})
	}
}

func TestWrongKindOfClientIsToldWhatToChange(t *testing.T) {
	testredis.EachReal(t, func(t *testing.T, s *server) {
		advice := map[testredis.Kind]string{testredis.Cluster: "redis.NewClusterClient", testredis.Redis: "redis.NewClient"}[s.Kind]
		rdb := s.Client(t, func(o *redis.UniversalOptions) { o.Addrs, o.IsClusterMode = o.Addrs[:1], !o.IsClusterMode })
		for _, p := range []string{prefix, "{foo}"} { // the tag's slot is on another node
			c := clientOn(t, rdb, lease.WithPrefix(p), patiently(), lease.WithWait(soon))
			_, inspectErr := c.Inspect(t.Context(), keys("a"))
			for _, err := range []error{inspectErr, c.Do(t.Context(), keys("a"), nothing), c.Do(t.Context(), keys("a", "b"), nothing)} {
				wantErr(t, err)
				wantText(t, err, advice)
			}
		}
		wantLocks(t, s)
	})
}
