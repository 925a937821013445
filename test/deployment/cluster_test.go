package deployment_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

func TestClusterTakesAnyKeysUnderAnyPrefix(t *testing.T) {
	t.Parallel()
	s, _ := steadyCluster(t, 0)
	rdb := s.Client(t)
	for _, p := range []string{Prefix, "", "{app}:", "{", "}", "{}", "a{b", "}{", "{}{x}", "queue\xff*"} {
		s.Prepare(t, p)
		c := ClientOn(t, rdb, lease.WithPrefix(p))
		for _, batch := range [][]string{
			{"a", "b"},
			{"{t}a", "{t}b"},
			{"{", "}", "{}", "}{", "{}{t}", "{{t}}", "{t", "t}", "a{t}b{u}", "{\x00}"},
		} {
			t.Logf("prefix %q, keys %q", p, batch)
			l := Hold(t, c, batch, lease.NoWait())
			for _, key := range batch {
				if value := rdb.Get(t.Context(), p+key).Val(); !strings.HasPrefix(value, l.Token()) {
					t.Fatalf("%q holds %q", p+key, value)
				}
				WantErr(t, c.Do(t.Context(), Keys(key), Nothing, lease.NoWait()), lease.ErrBusy)
			}
			waiter := Async(func() error { return c.Do(t.Context(), batch, Nothing, Patiently()) })
			WaitForQueue(t, s, 1)
			Must(t, l.Release())
			Must(t, Receive(t, waiter, Soon))
			WantLocks(t, s)
			WaitForQueue(t, s, 0)
		}
	}
}

func TestBatchOverShardsIsOneLease(t *testing.T) {
	t.Parallel()
	s, cluster := steadyCluster(t, 0)
	c, batch := NewClient(t, s), keyOnEachShard(cluster, "k")

	t.Run("all or nothing", func(t *testing.T) {
		for _, key := range batch {
			blocker := Hold(t, c, Keys(key))
			err := c.Do(t.Context(), batch, Nothing, lease.NoWait())
			WantErr(t, err, lease.ErrBusy)
			WantText(t, err, key)
			WantLocks(t, s, key)
			Must(t, blocker.Release())
		}
	})

	t.Run("one loss", func(t *testing.T) {
		l := Hold(t, c, batch, lease.WithTTL(2*time.Second))
		Must(t, s.Client(t).Del(t.Context(), Prefix+batch[2]).Err())
		Receive(t, l.Context().Done(), Soon)
		WantText(t, l.Err(), batch[2])
		WantErr(t, l.Release(), lease.ErrLost)
		WantLocks(t, s)
	})
}

func TestBatchesOverShardsWaitInArrivalOrder(t *testing.T) {
	t.Parallel()
	s, cluster := steadyCluster(t, 0)
	blocker := Hold(t, NewClient(t, s), Keys("shared"))
	served := make(chan int, 5)
	var waiters errgroup.Group
	for i := range cap(served) {
		c, batch := NewClient(t, s), append(keyOnEachShard(cluster, fmt.Sprint("own", i, ":")), "shared")
		waiters.Go(func() error {
			return c.Do(t.Context(), batch, func(context.Context, *lease.Lease) error {
				served <- i
				return nil
			}, Patiently())
		})
		WaitForQueue(t, s, int64(i+1))
	}
	Must(t, blocker.Release())
	for want := range cap(served) {
		if got := Receive(t, served, Soon); got != want {
			t.Fatalf("waiter %d was served in place %d", got, want)
		}
	}
	Must(t, waiters.Wait())
	WaitForQueue(t, s, 0)
}

func TestOverlappingBatchesOverShardsAllFinish(t *testing.T) {
	t.Parallel()
	s, cluster := steadyCluster(t, 0)
	ring := slices.Repeat(append(keyOnEachShard(cluster, "a"), keyOnEachShard(cluster, "b")...), 2)
	var ledger Ledger
	var workers errgroup.Group
	for i := range 6 {
		// Any two batches share keys on two shards, so each can win one and lose the other.
		c, batch := NewClient(t, s), ring[i:i+4]
		workers.Go(func() (err error) {
			for n := 0; n < 20 && err == nil; n++ {
				err = c.Do(t.Context(), batch, ledger.Work, Patiently(), lease.WithWait(20*time.Second))
			}
			return err
		})
	}
	Must(t, workers.Wait())
	WantLocks(t, s)
	WaitForQueue(t, s, 0)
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
	// In real time a busy machine would add probes, and releases that are sent again.
	testredis.EachOf(t, []testredis.Kind{testredis.VirtualCluster}, func(t *testing.T, s *Server) {
		var tally scriptTally
		rdb := s.Client(t).(*redis.ClusterClient)
		rdb.OnNewNode(func(node *redis.Client) { node.AddHook(&tally) })
		c := ClientOn(t, rdb)
		Must(t, c.Do(t.Context(), append(Numbered("row:", 3000), "{t}"), Nothing)) // it loads the scripts, and seals the slots
		cycle := func(batch []string) (trips, scripts int64) {
			tally.trips.Store(0)
			tally.scripts.Store(0)
			Must(t, c.Do(t.Context(), batch, Nothing))
			return tally.trips.Load(), tally.scripts.Load()
		}

		// A take, a confirmation and a release on each of 3 nodes. A large batch
		// also takes one part first, and frees it last.
		for size, want := range map[int]int64{30: 3 * 3, 3000: 3*3 + 2} {
			if trips, _ := cycle(Numbered("row:", size)); trips != want {
				t.Errorf("%d keys cost %d round trips, want %d", size, trips, want)
			}
		}
		if trips, _ := cycle(Keys("{new}")); trips != 3 {
			t.Errorf("a slot's first use cost %d round trips, want a second take and no more", trips)
		}
		if trips, scripts := cycle(Numbered("{t}", 1000)); trips != 2 || scripts != 2 {
			t.Errorf("one slot cost %d scripts in %d round trips, want a take and a release", scripts, trips)
		}
	})
}

func TestClusterWaitersOutliveTheirSubscription(t *testing.T) {
	t.Parallel()
	s, cluster := steadyCluster(t, 0)
	c, names := NewClient(t, s), keyOnEachShard(cluster, "k")
	blocker := Hold(t, NewClient(t, s), names)
	var waiters errgroup.Group
	for _, key := range names {
		waiters.Go(func() error { return c.Do(t.Context(), Keys(key), Nothing, Patiently()) })
	}
	WaitForQueue(t, s, 3)
	for range 2 { // the second time shows that it subscribed again
		testredis.Eventually(t, Soon, "a subscriber to kill", func() bool {
			var killed int64
			s.EachNode(t, func(node *redis.Client) { killed += node.ClientKillByFilter(t.Context(), "TYPE", "pubsub").Val() })
			return killed > 0
		})
	}
	Must(t, blocker.Release())
	Must(t, Receive(t, Async(waiters.Wait), Soon))
}

func TestUnreachableShardCostsOnlyItsLeases(t *testing.T) {
	t.Parallel()
	const ttl = 3 * time.Second
	for _, fault := range []string{"cut", "swallowed"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			s, cluster := steadyCluster(t, 0)
			c, link := ProxiedClient(t, s, lease.WithTTL(ttl))
			a, b, doomed := keyOnEachShard(cluster, "a"), keyOnEachShard(cluster, "b"), cluster.Primaries()[0]
			both, one := Hold(t, c, a[:2]), Hold(t, c, b[1:2])
			if fault == "cut" {
				link.Only(doomed.Addr()).Cut()
			} else {
				link.Only(doomed.Addr()).Swallow()
			}

			Receive(t, both.Context().Done(), ttl+Soon)
			if doomed.Admin().Exists(t.Context(), Prefix+a[0]).Val() == 0 {
				t.Error("the key ran out before its holder was told")
			}
			WantErr(t, both.Err(), lease.ErrLost)
			WantText(t, both.Err(), a[0])
			WantRenewal(t, one, ttl)
			Must(t, c.Do(t.Context(), b[2:], Nothing, lease.NoWait()))
			Must(t, one.Release())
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
			c := NewClient(t, s, lease.WithTTL(ttl))
			doomed, spared := Hold(t, c, held[dead:dead+1]), Hold(t, c, alive(held))
			cluster.Primaries()[dead].Kill()

			Receive(t, doomed.Context().Done(), ttl+Soon)
			WantErr(t, doomed.Err(), lease.ErrLost)
			testredis.Eventually(t, 2*Soon, "the others know that the shard is dead", func() bool {
				known := true
				s.EachNode(t, func(node *redis.Client) {
					known = known && strings.Contains(node.ClusterNodes(t.Context()).Val(), "master,fail ")
				})
				return known
			})
			WantRenewal(t, spared, ttl)
			Must(t, spared.Release())

			for _, c := range []*lease.Client{c, NewClient(t, s, lease.WithTTL(ttl))} { // also one that starts now
				Must(t, c.Do(t.Context(), alive(free), Nothing, lease.NoWait()))
				WantErr(t, c.Do(t.Context(), free, Nothing, lease.NoWait()), lease.ErrUnavailable)
				WantFreedSoon(t, s)
			}
		})
	}
}

func TestWrongKindOfClientIsToldWhatToChange(t *testing.T) {
	testredis.EachReal(t, func(t *testing.T, s *Server) {
		advice := map[testredis.Kind]string{testredis.Cluster: "redis.NewClusterClient", testredis.Redis: "redis.NewClient"}[s.Kind]
		rdb := s.Client(t, func(o *redis.UniversalOptions) { o.Addrs, o.IsClusterMode = o.Addrs[:1], !o.IsClusterMode })
		for _, p := range []string{Prefix, "{foo}"} { // the tag's slot is on another node
			c := ClientOn(t, rdb, lease.WithPrefix(p), Patiently(), lease.WithWait(Soon))
			_, inspectErr := c.Inspect(t.Context(), Keys("a"))
			for _, err := range []error{inspectErr, c.Do(t.Context(), Keys("a"), Nothing), c.Do(t.Context(), Keys("a", "b"), Nothing)} {
				WantErr(t, err)
				WantText(t, err, advice)
			}
		}
		WantLocks(t, s)
	})
}
