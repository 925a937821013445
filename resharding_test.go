package leasehold_test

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

	"github.com/leasehold/leasehold/internal/redisserver"
	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
)

// beginMoveOf starts moving name's slot to the next shard, and moves that share of its keys.
func beginMoveOf(t testing.TB, cluster *redisserver.Cluster, name string, share float64) (slot int) {
	t.Helper()
	slot, from, primaries := cluster.SlotOf(prefix+name), cluster.PrimaryOf(prefix+name), cluster.Primaries()
	must(t, cluster.BeginMove(slot, primaries[(slices.Index(primaries, from)+1)%len(primaries)]))
	inSlot, err := from.Admin().ClusterCountKeysInSlot(t.Context(), slot).Result()
	must(t, err)
	if n := int(share * float64(inSlot)); n > 0 {
		must(t, cluster.MoveKeys(slot, n))
	}
	return slot
}

// inTag returns n keys in tag's slot. They sort among those of other labels,
// so that moving half of a slot splits every batch in it.
func inTag(tag, label string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("{%s}%02d %s", tag, i, label))
	}
	return names
}

func flushEveryScript(t testing.TB, s *server) {
	t.Helper()
	s.EachNode(t, func(node *redis.Client) { must(t, node.ScriptFlush(t.Context()).Err()) })
}

// eachMoveStage runs f with and without WithReplicas. The tags name three slots,
// and halfMove leaves them with none, half and all of their keys moved, to
// nodes that do not have the script.
func eachMoveStage(t *testing.T, f func(t *testing.T, s *server, c *lease.Client, tags []string, halfMove func() (finish func()))) {
	t.Parallel()
	for replicas := range 2 {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			s, cluster := steadyCluster(t, replicas)
			tags := keys("none", "half", "all")
			f(t, s, newClient(t, s, lease.WithReplicas(replicas)), tags, func() func() {
				var slots []int
				for i, tag := range tags {
					slots = append(slots, beginMoveOf(t, cluster, "{"+tag+"}", float64(i)/2))
				}
				flushEveryScript(t, s)
				return func() {
					for _, slot := range slots {
						must(t, cluster.FinishMove(slot))
					}
				}
			})
		})
	}
}

func TestLeasesLiveThroughASlowMove(t *testing.T) {
	const ttl = 3 * time.Second
	eachMoveStage(t, func(t *testing.T, s *server, c *lease.Client, tags []string, halfMove func() func()) {
		holdSome := func(label string) (held []*lease.Lease, names []string) {
			spanning := keys(label + " elsewhere")
			for _, tag := range tags {
				held = append(held, hold(t, c, inTag(tag, label+" alone", 1), lease.WithTTL(ttl)), hold(t, c, inTag(tag, label, 20), lease.WithTTL(ttl)))
				spanning = append(spanning, inTag(tag, label+" spanning", 2)...)
			}
			held = append(held, hold(t, c, spanning, lease.WithTTL(ttl)))
			for _, l := range held {
				names = append(names, l.Keys()...)
			}
			return held, slices.Sorted(slices.Values(names))
		}
		early, _ := holdSome("early")
		late, lateKeys := holdSome("late")

		finish := halfMove()
		time.Sleep(ttl + ttl/4)
		for _, l := range early {
			must(t, l.Release())
		}
		wantLocks(t, s, lateKeys...)
		if holders, err := c.Inspect(t.Context(), lateKeys); len(holders) != len(lateKeys) {
			t.Fatalf("Inspect found %d of %d keys: %v", len(holders), len(lateKeys), err)
		}

		finish()
		flushEveryScript(t, s)
		wantRenewal(t, late[len(late)-1], ttl)
		for _, l := range late {
			must(t, l.Release())
		}
		wantLocks(t, s)
	})
}

func TestHalfMovedSlotKeepsMinimumHoldsAndReportsLosses(t *testing.T) {
	eachMoveStage(t, func(t *testing.T, s *server, c *lease.Client, tags []string, halfMove func() func()) {
		var kept, robbed []*lease.Lease
		for _, tag := range tags {
			kept = append(kept, hold(t, c, inTag(tag, "kept", 20), lease.WithMinHold(time.Hour)))
			robbed = append(robbed, hold(t, c, inTag(tag, "robbed", 20), lease.WithTTL(3*time.Second)))
		}
		halfMove()
		rdb := s.Client(t)

		var left []string
		for _, l := range kept {
			must(t, l.Release())
			for _, key := range l.Keys() {
				value, ttl := rdb.Get(t.Context(), prefix+key).Val(), rdb.TTL(t.Context(), prefix+key).Val()
				if strings.HasPrefix(value, l.Token()) || ttl < 59*time.Minute || ttl > time.Hour {
					t.Fatalf("after a minimum hold's release, %q holds %q for %v", key, value, ttl)
				}
			}
			left = append(left, l.Keys()...)
		}
		for _, l := range robbed {
			must(t, rdb.Del(t.Context(), prefix+l.Keys()[13]).Err())
		}
		for _, l := range robbed {
			receive(t, l.Context().Done(), soon)
			wantText(t, l.Err(), l.Keys()[13]+`" was deleted`)
			wantErr(t, l.Release(), lease.ErrLost)
		}
		wantLocks(t, s, slices.Sorted(slices.Values(left))...)
	})
}

func TestHalfMovedSlotGrantsNothingUntilTheMoveEnds(t *testing.T) {
	eachMoveStage(t, func(t *testing.T, s *server, c *lease.Client, tags []string, halfMove func() func()) {
		floors := map[string]int64{}
		for _, tag := range tags {
			floors["{"+tag+"}k"] = advanceFence(t, s, c, "{"+tag+"}k")
		}
		finish := halfMove()

		var waiters errgroup.Group
		for key, floor := range floors {
			wantErr(t, c.Do(t.Context(), keys(key), nothing, lease.NoWait()), lease.ErrUnavailable)
			wantErr(t, c.Do(t.Context(), keys("a", key, "b"), nothing, lease.NoWait()), lease.ErrUnavailable)
			wantLocks(t, s)
			waiters.Go(func() error {
				return c.Do(t.Context(), keys(key), func(_ context.Context, l *lease.Lease) error {
					if l.Fence() <= floor {
						return fmt.Errorf("fence %d on %q follows %d", l.Fence(), key, floor)
					}
					return nil
				}, every(20*time.Millisecond))
			})
		}
		must(t, c.Do(t.Context(), keys("a", "b"), nothing, lease.NoWait()))
		finish()
		must(t, receive(t, async(waiters.Wait), soon))
	})
}

func TestFinishedMoveCostsNoAttempt(t *testing.T) {
	eachMoveStage(t, func(t *testing.T, _ *server, c *lease.Client, tags []string, halfMove func() func()) {
		must(t, c.Do(t.Context(), keys("learn the slots"), nothing))
		halfMove()()
		must(t, c.Do(t.Context(), slices.Concat(inTag(tags[0], "k", 2), inTag(tags[1], "k", 2)), nothing, lease.NoWait()))
	})
}

func TestLeasesFollowTheirKeysToANewShard(t *testing.T) {
	needLong(t)
	t.Parallel()
	const ttl = 3 * time.Second
	s, cluster := testredis.NewCluster(t, 1) // its short node timeout speeds gossip up
	ctx, source, slot := t.Context(), cluster.PrimaryOf(prefix+"k"), cluster.SlotOf(prefix+"k")
	c := newClient(t, s, lease.WithTTL(ttl))
	held := []*lease.Lease{hold(t, c, keys("k"))}
	// Redis 6.2 does not tell clients of a primary that has no slot yet.
	if source.Admin().ClusterShards(ctx).Err() == nil {
		held = append(held, hold(t, c, inTag(prefix+"k", "replicated", 2), lease.WithReplicas(1)))
	}

	join := func() (node *redis.Client, id string) {
		n := testredis.Real(t, "--cluster-enabled", "yes", "--cluster-node-timeout", "2000").Node
		for _, known := range cluster.Addrs() {
			host, port, _ := strings.Cut(known, ":")
			must(t, n.Admin().ClusterMeet(ctx, host, port).Err())
		}
		return n.Admin(), n.Admin().ClusterMyID(ctx).Val()
	}
	target, id := join()
	replica, _ := join()
	testredis.Eventually(t, 10*soon, "the replica meets its primary", func() bool { return replica.ClusterReplicate(ctx, id).Err() == nil })
	uninformed := func(n *redisserver.Node) bool {
		return !strings.Contains(n.Admin().ClusterNodes(ctx).Val(), "slave "+id) || len(n.Admin().ClusterShards(ctx).Val()) > 4
	}
	testredis.Eventually(t, 10*soon, "the new shard is ready", func() bool {
		return strings.Contains(target.ClusterInfo(ctx).Val(), "cluster_state:ok") && !slices.ContainsFunc(cluster.Nodes(), uninformed) &&
			strings.Contains(target.Info(ctx, "replication").Val(), "state=online")
	})
	must(t, target.Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", source.Admin().ClusterMyID(ctx).Val()).Err())
	must(t, source.Admin().Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", id).Err())
	host, port, _ := strings.Cut(target.Options().Addr, ":")
	for _, key := range source.Admin().ClusterGetKeysInSlot(ctx, slot, 10).Val() {
		must(t, source.Admin().Migrate(ctx, host, port, key, 0, soon).Err())
	}

	time.Sleep(ttl + ttl/4)
	for _, l := range held {
		must(t, l.Release())
	}
}

func TestContendersKeepExclusionWhileSlotsMove(t *testing.T) {
	needLong(t)
	t.Parallel()
	s, cluster := steadyCluster(t, 1)
	ring := slices.Repeat(keys("{a}1", "{a}2", "{b}1", "{c}1"), 2)
	advanceFence(t, s, newClient(t, s), ring[0])
	ledger := newFenceLedger()
	var grants atomic.Int64
	var stop atomic.Bool
	var workers errgroup.Group
	defer func() {
		stop.Store(true)
		must(t, workers.Wait())
		wantFreedSoon(t, s)
	}()
	for i := range 4 {
		c := newClient(t, s, lease.WithReplicas(i%2), every(10*time.Millisecond), lease.WithWait(20*time.Second))
		workers.Go(func() (err error) {
			for ; err == nil && !stop.Load(); grants.Add(1) {
				err = c.Do(t.Context(), ring[i:i+2], ledger.work)
			}
			return err
		})
	}
	for i := range 12 {
		before := grants.Load()
		testredis.Eventually(t, 2*soon, "grants between moves", func() bool { return grants.Load() > before+20 })
		must(t, cluster.FinishMove(beginMoveOf(t, cluster, ring[i%4], 0.5)))
	}
}
