package forgetting_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/redisserver"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

func TestLeasesSurviveAnEmptyRestart(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.Server = testredis.Real(t)
		s.wantSurvival(t, s.newHolder(t), func() { Must(t, s.Node.Restart()) })
	})
}

func TestLeasesSurviveARestartFromAnOlderSnapshot(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.Server = testredis.Real(t)
		h := s.newHolder(t)
		earlier := Hold(t, h.Client, Keys("k", "{lease:k}shared", "{lease:k}permits")) // the snapshot has its token
		Must(t, s.Node.Admin().Save(t.Context()).Err())
		Must(t, earlier.Release())
		s.wantSurvival(t, h, func() { Must(t, s.Node.RestartFromSnapshot()) })
	})
}

func TestLeasesSurviveAFlush(t *testing.T) {
	testredis.Each(t, func(t *testing.T, server *Server) {
		s := &site{Server: server, withInfo: true}
		s.wantSurvival(t, s.newHolder(t), func() {
			s.EachNode(t, func(node *redis.Client) { Must(t, node.FlushAll(t.Context()).Err()) })
		})
	})
}

// eachDeath runs f for a primary whose connections break, and for one whose connections hang.
func eachDeath(t *testing.T, f func(t *testing.T, s *site, die func(*redisserver.Node))) {
	t.Parallel()
	for name, die := range map[string]func(*redisserver.Node){"killed": (*redisserver.Node).Kill, "frozen": (*redisserver.Node).Freeze} {
		t.Run(name, func(t *testing.T) {
			eachUser(t, func(t *testing.T, s *site) { f(t, s, die) })
		})
	}
}

func TestLeasesSurviveAFailoverBehindOneAddress(t *testing.T) {
	eachDeath(t, func(t *testing.T, s *site, die func(*redisserver.Node)) {
		set := s.behindOneAddress(t)
		h := s.newHolder(t)
		cutOffReplica(t, set.Replicas[0])
		s.wantSurvival(t, h, func() {
			die(set.Primary)
			s.promote(t, set.Replicas[0])
		})
	})
}

func TestLeasesSurviveAFailoverUnderSentinel(t *testing.T) {
	eachDeath(t, func(t *testing.T, s *site, die func(*redisserver.Node)) {
		var set *redisserver.Sentinel
		s.Server, set = testredis.NewSentinel(t)
		h := s.newHolder(t)
		cutOffReplica(t, set.Replica())
		s.wantSurvival(t, h, func() {
			die(set.Primary())
			Must(t, set.WaitReady())
		})
	})
}

func TestLeasesSurviveAClusterFailover(t *testing.T) {
	eachDeath(t, func(t *testing.T, s *site, die func(*redisserver.Node)) {
		var cluster *redisserver.Cluster
		s.Server, cluster = testredis.NewCluster(t, 1)
		h := s.newHolder(t)
		primary := cluster.PrimaryOf(Prefix + "k")
		cutOffReplica(t, cluster.ReplicaOf(primary))
		s.wantSurvival(t, h, func() {
			die(primary)
			Must(t, cluster.WaitReady())
		})
	})
}

func TestLeasesSurviveTheFailoverOfTheirSlotsNewPrimary(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		var cluster *redisserver.Cluster
		s.Server, cluster = testredis.NewCluster(t, 1)
		h := &holder{}
		h.Client, h.network = s.client(t) // it asks nothing of the new primary
		h.leases = append(h.leases, Hold(t, h.Client, Keys("k")))
		from := cluster.PrimaryOf(Prefix + "k")
		to := otherPrimary(cluster, from)
		cutOffReplica(t, cluster.ReplicaOf(to))
		moveSlot(t, cluster, from, to, cluster.SlotOf(Prefix+"k"))
		to.Kill()
		Must(t, cluster.WaitReady())

		newcomer, _ := s.client(t)
		WantErr(t, askFor(t, newcomer, "k"), lease.ErrBusy)
		h.wantReleased(t, newcomer)
	})
}

// moveSlot is for a cluster that is not ready, since a replica has been cut off.
func moveSlot(t *testing.T, cluster *redisserver.Cluster, from, to *redisserver.Node, slot int) {
	t.Helper()
	Must(t, cluster.BeginMove(slot, to))
	Must(t, cluster.MoveKeys(slot, 100))
	id := to.Admin().ClusterMyID(t.Context()).Val()
	for _, node := range []*redisserver.Node{to, from} {
		Must(t, node.Admin().Do(t.Context(), "cluster", "setslot", slot, "node", id).Err())
	}
	testredis.Eventually(t, 2*Soon, "every node knows of the move", func() bool {
		return !slices.ContainsFunc(cluster.Nodes(), func(node *redisserver.Node) bool {
			ranges := node.Admin().ClusterSlots(t.Context()).Val() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
			return !slices.ContainsFunc(ranges, func(r redis.ClusterSlot) bool {
				return r.Start <= slot && slot <= r.End && r.Nodes[0].ID == id
			})
		})
	})
}

func TestLeasesSurviveAFailbackToAPrimaryThatMissedThem(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		set := s.behindOneAddress(t)
		h := s.newHolder(t)
		set.Primary.Freeze()
		s.promote(t, set.Replicas[0])
		testredis.Eventually(t, 2*Soon, "the holder has moved, so that no take waits on the old primary", func() bool {
			return set.Replicas[0].Admin().Exists(t.Context(), gate+"/awaited").Val() == 1
		})
		h.take(t)
		set.Replicas[0].Kill()
		set.Primary.Thaw()
		s.address.Store(set.Primary)

		testredis.Eventually(t, 2*Soon, "the key is put back", func() bool {
			return strings.HasPrefix(set.Primary.Admin().Get(t.Context(), Prefix+"k").Val(), h.leases[0].Token())
		})
		newcomer, _ := s.client(t)
		h.wantKept(t, newcomer)
		h.wantReleased(t, newcomer)
	})
}

func TestLeaseThatRanOutOnAFrozenPrimarySurvivesItsReturn(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		const ttl = 6 * time.Second
		set := s.behindOneAddress(t)
		c, _ := s.client(t, lease.WithTTL(ttl))
		l := Hold(t, c, Keys("k"))
		Must(t, c.Do(t.Context(), Keys("later"), Nothing)) // so the counter is past the lease's fence
		Must(t, set.WaitReady())
		set.Primary.Freeze()
		s.promote(t, set.Replicas[0])
		for runsOut := time.Now().Add(ttl); time.Now().Before(runsOut); {
			WantRenewal(t, l, ttl)
		}
		set.Replicas[0].Kill()
		set.Primary.Thaw()
		s.address.Store(set.Primary)
		WantRenewal(t, l, ttl)
		Must(t, l.Release())
	})
}
