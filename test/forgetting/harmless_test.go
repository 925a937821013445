package forgetting_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/redisserver"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

func TestEventsThatLoseNoDataLoseNoLease(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		s.Server = testredis.Real(t)
		h, admin := s.newHolder(t), s.Node.Admin()
		h.take(t)
		replica := testredis.Unprepared(t).Node
		host, port, _ := strings.Cut(s.Node.Addr(), ":")
		for _, event := range []func(){
			func() {
				Must(t, replica.Admin().Do(t.Context(), "replicaof", host, port).Err())
				testredis.Eventually(t, 2*Soon, "a replica", func() bool { return strings.Contains(admin.Info(t.Context()).Val(), "state=online") })
			},
			func() { Must(t, admin.ScriptFlush(t.Context()).Err()) },
			func() {
				Must(t, admin.ClientKillByFilter(t.Context(), "TYPE", "normal").Err())
				Must(t, admin.ClientKillByFilter(t.Context(), "TYPE", "pubsub").Err())
			},
		} {
			event()
			newcomer, _ := s.client(t)
			Must(t, newcomer.Do(t.Context(), Keys("free"), Nothing, lease.WithWait(shortest+Soon)))
			h.wantKept(t, newcomer)
		}
		h.wantReleased(t, h.Client)
	})
}

// firstHome is the slot that has a roll on whichever primary it is.
const firstHome = 7919

// rollSlot returns the slot in which primary has its roll.
func rollSlot(t *testing.T, cluster *redisserver.Cluster, primary *redisserver.Node) int {
	t.Helper()
	return cluster.SlotOf(primary.Admin().Keys(t.Context(), "*/era").Val()[0])
}

func otherPrimary(cluster *redisserver.Cluster, than *redisserver.Node) *redisserver.Node {
	return slices.DeleteFunc(cluster.Primaries(), func(n *redisserver.Node) bool { return n == than })[0]
}

func TestLeasesAreProtectedWhileTheirRollMoves(t *testing.T) {
	t.Parallel()
	s := &site{withInfo: true}
	var cluster *redisserver.Cluster
	s.Server, cluster = testredis.NewCluster(t, 0)
	h, primary := s.newHolder(t), cluster.PrimaryOf(Prefix+"k")
	h.take(t)
	slot := rollSlot(t, cluster, primary)
	for _, step := range []func(){
		func() { Must(t, cluster.BeginMove(slot, otherPrimary(cluster, primary))) },
		func() { Must(t, cluster.MoveKeys(slot, 2)) },
		func() { Must(t, cluster.FinishMove(slot)) },
		func() { Must(t, primary.Admin().FlushAll(t.Context()).Err()) },
	} {
		step()
		newcomer, _ := s.client(t)
		Must(t, newcomer.Do(t.Context(), Keys("{lease:k}free"), Nothing, lease.WithWait(shortest+Soon)))
		h.wantKept(t, newcomer)
	}
	h.wantReleased(t, h.Client)
}

func TestClientThatClosesWhileItsRollMovesHoldsUpNobody(t *testing.T) {
	t.Parallel()
	s, cluster := testredis.NewCluster(t, 0)
	for _, prefix := range []string{Prefix, "{jobs}:"} {
		s.Prepare(t, prefix)
		slot := cluster.SlotOf(prefix)
		if prefix == Prefix {
			slot = firstHome
		}
		leaver := NewClient(t, s, lease.WithPrefix(prefix))
		Must(t, leaver.Do(t.Context(), Numbered("row:", 20), Nothing))
		owner := slices.IndexFunc(cluster.Primaries(), func(n *redisserver.Node) bool { return n.Admin().ClusterCountKeysInSlot(t.Context(), slot).Val() > 0 })
		Must(t, cluster.BeginMove(slot, otherPrimary(cluster, cluster.Primaries()[owner])))
		Must(t, leaver.Close())
		Must(t, cluster.FinishMove(slot))
		Must(t, NewClient(t, s, lease.WithPrefix(prefix)).Do(t.Context(), Numbered("row:", 20), Nothing, lease.WithWait(3*Soon)))
	}
}

func TestKeyThatIsFreedInAHalfMovedSlotLeavesTheLedger(t *testing.T) {
	t.Parallel()
	s := &site{} // without INFO there is a ledger
	var cluster *redisserver.Cluster
	s.Server, cluster = testredis.NewCluster(t, 0)
	c, _ := s.client(t)
	l, slot := Hold(t, c, Keys("{lease:k}1", "{lease:k}2")), cluster.SlotOf("{lease:k}")
	Must(t, cluster.BeginMove(slot, otherPrimary(cluster, cluster.PrimaryOf("{lease:k}"))))
	Must(t, cluster.MoveKeys(slot, 2))
	Must(t, l.Release())
	Must(t, cluster.FinishMove(slot))
	Must(t, askFor(t, c, "{lease:k}1"))
}

func TestShortReadTimeoutDoesNotKeepAClientOffTheRoll(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t)
	rdb := s.Client(t, testredis.Behind(faultproxy.Without("info")), func(o *redis.UniversalOptions) { o.ReadTimeout = 90 * time.Millisecond })
	Must(t, ClientOn(t, rdb).Do(t.Context(), Keys("k"), Nothing, lease.WithWait(3*Soon)))
}
