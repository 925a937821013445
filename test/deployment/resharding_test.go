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

	"github.com/leasehold/leasehold/internal/testkit/redisserver"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// beginMoveOf starts moving name's slot to the next shard, and moves that share of its keys.
func beginMoveOf(t testing.TB, cluster *redisserver.Cluster, name string, share float64) (slot int) {
	t.Helper()
	slot, from, primaries := cluster.SlotOf(Prefix+name), cluster.PrimaryOf(Prefix+name), cluster.Primaries()
	Must(t, cluster.BeginMove(slot, primaries[(slices.Index(primaries, from)+1)%len(primaries)]))
	inSlot, err := from.Admin().ClusterCountKeysInSlot(t.Context(), slot).Result()
	Must(t, err)
	if n := int(share * float64(inSlot)); n > 0 {
		Must(t, cluster.MoveKeys(slot, n))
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

func flushEveryScript(t testing.TB, s *Server) {
	t.Helper()
	s.EachNode(t, func(node *redis.Client) { Must(t, node.ScriptFlush(t.Context()).Err()) })
}

// eachMoveStage runs f with and without WithReplicas. The tags name three slots,
// and halfMove leaves them with none, half and all of their keys moved, to
// nodes that do not have the script.
func eachMoveStage(t *testing.T, f func(t *testing.T, s *Server, c *lease.Client, tags []string, halfMove func() (finish func()))) {
	t.Parallel()
	for replicas := range 2 {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			s, cluster := steadyCluster(t, replicas)
			tags := Keys("none", "half", "all")
			f(t, s, NewClient(t, s, lease.WithReplicas(replicas)), tags, func() func() {
				var slots []int
				for i, tag := range tags {
					slots = append(slots, beginMoveOf(t, cluster, "{"+tag+"}", float64(i)/2))
				}
				flushEveryScript(t, s)
				return func() {
					for _, slot := range slots {
						Must(t, cluster.FinishMove(slot))
					}
				}
			})
		})
	}
}

func TestLeasesLiveThroughASlowMove(t *testing.T) {
	const ttl = 3 * time.Second
	eachMoveStage(t, func(t *testing.T, s *Server, c *lease.Client, tags []string, halfMove func() func()) {
		holdSome := func(label string) (held []*lease.Lease, names []string) {
			spanning := Keys(label + " elsewhere")
			for _, tag := range tags {
				held = append(held, Hold(t, c, inTag(tag, label+" alone", 1), lease.WithTTL(ttl)), Hold(t, c, inTag(tag, label, 20), lease.WithTTL(ttl)))
				spanning = append(spanning, inTag(tag, label+" spanning", 2)...)
			}
			held = append(held, Hold(t, c, spanning, lease.WithTTL(ttl)))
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
			Must(t, l.Release())
		}
		WantLocks(t, s, lateKeys...)
		if holders, err := c.Inspect(t.Context(), lateKeys); len(holders) != len(lateKeys) {
			t.Fatalf("Inspect found %d of %d keys: %v", len(holders), len(lateKeys), err)
		}

		finish()
		flushEveryScript(t, s)
		WantRenewal(t, late[len(late)-1], ttl)
		for _, l := range late {
			Must(t, l.Release())
		}
		WantLocks(t, s)
	})
}

func TestHalfMovedSlotKeepsMinimumHoldsAndReportsLosses(t *testing.T) {
	eachMoveStage(t, func(t *testing.T, s *Server, c *lease.Client, tags []string, halfMove func() func()) {
		var kept, robbed []*lease.Lease
		for _, tag := range tags {
			kept = append(kept, Hold(t, c, inTag(tag, "kept", 20), lease.WithMinHold(time.Hour)))
			robbed = append(robbed, Hold(t, c, inTag(tag, "robbed", 20), lease.WithTTL(3*time.Second)))
		}
		halfMove()
		rdb := s.Client(t)

		var left []string
		for _, l := range kept {
			Must(t, l.Release())
			for _, key := range l.Keys() {
				value, ttl := rdb.Get(t.Context(), Prefix+key).Val(), rdb.TTL(t.Context(), Prefix+key).Val()
				if strings.HasPrefix(value, l.Token()) || ttl < 59*time.Minute || ttl > time.Hour {
					t.Fatalf("after a minimum hold's release, %q holds %q for %v", key, value, ttl)
				}
			}
			left = append(left, l.Keys()...)
		}
		for _, l := range robbed {
			Must(t, rdb.Del(t.Context(), Prefix+l.Keys()[13]).Err())
		}
		for _, l := range robbed {
			Receive(t, l.Context().Done(), Soon)
			WantText(t, l.Err(), l.Keys()[13]+`" was deleted`)
			WantErr(t, l.Release(), lease.ErrLost)
		}
		WantLocks(t, s, slices.Sorted(slices.Values(left))...)
	})
}

func TestHalfMovedSlotGrantsWithGrowingFences(t *testing.T) {
	eachMoveStage(t, func(t *testing.T, s *Server, c *lease.Client, tags []string, halfMove func() func()) {
		fences, blockers := map[string]int64{}, map[string]*lease.Lease{}
		for _, tag := range tags {
			fences[tag] = AdvanceFence(t, s, c, "{"+tag+"}k")
			blockers[tag] = Hold(t, c, inTag(tag, "held", 4))
		}
		grows := func(tag string, others ...string) {
			t.Helper()
			l := Hold(t, c, append(others, "{"+tag+"}k"), lease.NoWait())
			if l.Fence() <= fences[tag] {
				t.Fatalf("fence %d on %q follows %d", l.Fence(), l.Keys(), fences[tag])
			}
			fences[tag] = l.Fence()
			WantErr(t, NewClient(t, s).Do(t.Context(), Keys("{"+tag+"}k"), Nothing, lease.NoWait()), lease.ErrBusy)
			Must(t, l.Release())
		}
		finish := halfMove()

		for _, tag := range tags {
			grows(tag)
			grows(tag, inTag(tag, "batch", 20)...)
			AdvanceFence(t, s, c, "a") // so that the moving slot's counter must be raised
			grows(tag, "a", "b")
			grows(tag)

			free, held, before := inTag(tag, "free", 3), blockers[tag].Keys(), Locks(t, s)
			for _, key := range held {
				WantErr(t, c.Do(t.Context(), append(Keys(key), free...), Nothing, lease.NoWait()), lease.ErrBusy)
			}
			WantLocks(t, s, before...)
			Must(t, c.DoSome(t.Context(), slices.Concat(held, free), 2, func(_ context.Context, l *lease.Lease) error {
				if !slices.Equal(l.Keys(), free[:2]) || l.Fence() <= fences[tag] {
					return fmt.Errorf("DoSome got %q with fence %d, after %d", l.Keys(), l.Fence(), fences[tag])
				}
				return nil
			}, lease.NoWait()))

			waiting := Async(func() error { return c.Do(t.Context(), held, Nothing, Every(20*time.Millisecond)) })
			Must(t, blockers[tag].Release())
			Must(t, Receive(t, waiting, Soon))
		}
		WantLocks(t, s)
		finish()
		for _, tag := range tags {
			grows(tag)
		}
	})
}

func TestFinishedMoveCostsNoAttempt(t *testing.T) {
	eachMoveStage(t, func(t *testing.T, _ *Server, c *lease.Client, tags []string, halfMove func() func()) {
		Must(t, c.Do(t.Context(), Keys("learn the slots"), Nothing))
		halfMove()()
		Must(t, c.Do(t.Context(), slices.Concat(inTag(tags[0], "k", 2), inTag(tags[1], "k", 2)), Nothing, lease.NoWait()))
	})
}

func TestRedirectionsThatNameNoHostAreFollowed(t *testing.T) {
	t.Parallel()
	const ttl = 3 * time.Second
	s, cluster := steadyCluster(t, 1)
	for _, n := range cluster.Nodes() {
		if err := n.Admin().ConfigSet(t.Context(), "cluster-preferred-endpoint-type", "unknown-endpoint").Err(); err != nil {
			t.Skipf("this server always names a host: %v", err)
		}
	}
	c := NewClient(t, s, lease.WithTTL(ttl), lease.WithReplicas(1))
	l := Hold(t, c, Keys("{t}1", "{t}2"))
	slot := beginMoveOf(t, cluster, "{t}1", 1)
	time.Sleep(ttl + ttl/4)
	Must(t, l.Err())
	Must(t, cluster.FinishMove(slot))
	WantRenewal(t, l, ttl)
	Must(t, l.Release())
	WantLocks(t, s)
}

func TestLeasesFollowTheirKeysToANewShard(t *testing.T) {
	needLong(t)
	t.Parallel()
	const ttl = 3 * time.Second
	s, cluster := testredis.NewCluster(t, 1) // its short node timeout speeds gossip up
	ctx, source, slot := t.Context(), cluster.PrimaryOf(Prefix+"k"), cluster.SlotOf(Prefix+"k")
	c := NewClient(t, s, lease.WithTTL(ttl))
	held := []*lease.Lease{Hold(t, c, Keys("k")), Hold(t, c, inTag(Prefix+"k", "replicated", 2), lease.WithReplicas(1))}

	join := func() (node *redis.Client, id string) {
		n := testredis.Unprepared(t, "--cluster-enabled", "yes", "--cluster-node-timeout", "2000").Node
		for _, known := range cluster.Addrs() {
			host, port, _ := strings.Cut(known, ":")
			Must(t, n.Admin().ClusterMeet(ctx, host, port).Err())
		}
		return n.Admin(), n.Admin().ClusterMyID(ctx).Val()
	}
	target, id := join()
	replica, _ := join()
	testredis.Eventually(t, 10*Soon, "the replica meets its primary", func() bool { return replica.ClusterReplicate(ctx, id).Err() == nil })
	uninformed := func(n *redisserver.Node) bool {
		return !strings.Contains(n.Admin().ClusterNodes(ctx).Val(), "slave "+id) || len(n.Admin().ClusterShards(ctx).Val()) > 4
	}
	testredis.Eventually(t, 10*Soon, "the new shard is ready", func() bool {
		return strings.Contains(target.ClusterInfo(ctx).Val(), "cluster_state:ok") && !slices.ContainsFunc(cluster.Nodes(), uninformed) &&
			strings.Contains(target.Info(ctx, "replication").Val(), "state=online")
	})
	Must(t, target.Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", source.Admin().ClusterMyID(ctx).Val()).Err())
	Must(t, source.Admin().Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", id).Err())
	host, port, _ := strings.Cut(target.Options().Addr, ":")
	for _, key := range source.Admin().ClusterGetKeysInSlot(ctx, slot, 10).Val() {
		Must(t, source.Admin().Migrate(ctx, host, port, key, 0, Soon).Err())
	}

	time.Sleep(ttl + ttl/4)
	for _, l := range held {
		Must(t, l.Release())
	}
}

func TestContendersKeepExclusionWhileSlotsMove(t *testing.T) {
	needLong(t)
	t.Parallel()
	s, cluster := steadyCluster(t, 1)
	ring := slices.Repeat(Keys("{a}1", "{a}2", "{b}1", "{c}1"), 2)
	AdvanceFence(t, s, NewClient(t, s), ring[0])
	var ledger Ledger
	var grants atomic.Int64
	var stop atomic.Bool
	var workers errgroup.Group
	defer func() {
		stop.Store(true)
		Must(t, workers.Wait())
		WantFreedSoon(t, s)
	}()
	for i := range 4 {
		c := NewClient(t, s, lease.WithReplicas(i%2), Every(10*time.Millisecond), lease.WithWait(20*time.Second))
		workers.Go(func() (err error) {
			for ; err == nil && !stop.Load(); grants.Add(1) {
				err = c.Do(t.Context(), ring[i:i+2], ledger.Work)
			}
			return err
		})
	}
	for i := range 12 {
		before := grants.Load()
		testredis.Eventually(t, 2*Soon, "grants between moves", func() bool { return grants.Load() > before+20 })
		Must(t, cluster.FinishMove(beginMoveOf(t, cluster, ring[i%4], 0.5)))
	}
}
