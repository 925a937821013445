package sharing_test

import (
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/redisserver"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

const crowdTTL = 3 * time.Second

func TestCrowdWhoseSetIsDeletedKeepsEveryoneOutUntilItRunsOut(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s, lease.WithTTL(crowdTTL))
		held := gather(t, c, many, lease.Shared())
		Must(t, s.Client(t).Del(t.Context(), crowdSet(t, s)).Err())
		WantErr(t, try(t, c, Keys("k"), lease.Shared()), lease.ErrBusy)

		Hold(t, c, Keys("k"), lease.Shared())
		for _, l := range held[room:] {
			WantErr(t, l.Err(), lease.ErrLost)
		}
	})
}

func TestCrowdWhoseKeyIsDeletedDoesNotComeBack(t *testing.T) {
	testredis.EachOf(t, everywhere, func(t *testing.T, s *Server) {
		c := NewClient(t, s, lease.WithRestartGrace(-1))
		former := gather(t, c, many, lease.Shared())
		Must(t, s.Client(t).Del(t.Context(), Prefix+"k").Err())
		held := gather(t, c, many, lease.Shared())
		WantErr(t, former[many-1].Release(), lease.ErrLost)
		wantCount(t, c, many)
		wantListed(t, c, held)
	})
}

func TestFullServerAdmitsNobodyToACrowdButKeepsAndFreesIt(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t)
	c := NewClient(t, s, lease.WithTTL(crowdTTL))
	held := gather(t, c, many, lease.Shared())
	Must(t, s.Node.Admin().ConfigSet(t.Context(), "maxmemory", "1").Err())

	WantText(t, try(t, c, Keys("k"), lease.Shared()), "OOM")
	held[many-1] = Hold(t, c, Keys("k"), lease.Resume(handOff(t, held[many-1])))
	awaitRenewals(t, held, crowdTTL)
	wantListed(t, c, held)
	releaseAll(t, held)
	wantNothingLeft(t, s)
}

func TestCrowdOutlivesEviction(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru")
	c, rdb := NewClient(t, s, lease.WithTTL(crowdTTL)), s.Node.Admin()
	held := gather(t, c, many, lease.Shared())
	Must(t, rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	testredis.Eventually(t, Soon, "the key is evicted", func() bool { return rdb.Exists(t.Context(), Prefix+"k").Val() == 0 })
	awaitRenewals(t, held, crowdTTL)
	Must(t, held[0].Release())
	Must(t, rdb.ConfigSet(t.Context(), "maxmemory", "1gb").Err())
	wantCount(t, c, many-1)
	wantListed(t, c, held[1:])
	releaseAll(t, held[1:])
	wantNothingLeft(t, s)

	// The set of a crowd that has died gets a TTL once the ledger drops its key.
	doomed, link := ProxiedClient(t, s, lease.WithTTL(2*time.Second))
	gather(t, doomed, many, lease.Shared())
	link.Cut()
	Must(t, c.Do(t.Context(), Keys("k"), Nothing))
	if left := rdb.PTTL(t.Context(), crowdSet(t, s)).Val(); left <= 0 {
		t.Errorf("the set has the TTL %v", left)
	}
}

func TestCrowdThatIsOlderThanTheLedgerLosesItsTTL(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru")
	c, rdb := NewClient(t, s), s.Node.Admin()
	held := gather(t, c, many, lease.Shared())
	Must(t, rdb.Expire(t.Context(), crowdSet(t, s), time.Minute).Err())
	held = append(held, Hold(t, c, Keys("k"), lease.Shared()))
	if left := rdb.PTTL(t.Context(), crowdSet(t, s)).Val(); left != -1 {
		t.Errorf("the set has the TTL %v, and so can be evicted", left)
	}
	wantCount(t, c, many+1)
	wantListed(t, c, held)
	releaseAll(t, held)
	wantNothingLeft(t, s)
}

func TestCrowdWhoseKeyGoesWhileItsSlotMovesGetsATTL(t *testing.T) {
	t.Parallel()
	s, cluster := testredis.NewCluster(t, 0)
	for _, n := range cluster.Nodes() {
		Must(t, n.Admin().ConfigSet(t.Context(), "maxmemory", "1gb").Err())
		Must(t, n.Admin().ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru").Err())
	}
	held, from := gather(t, NewClient(t, s), many, lease.Shared()), cluster.PrimaryOf(Prefix+"k")
	set, to := crowdSet(t, s), slices.DeleteFunc(cluster.Primaries(), func(n *redisserver.Node) bool { return n == from })[0]
	Must(t, from.Admin().Del(t.Context(), Prefix+"k").Err())
	Must(t, cluster.BeginMove(cluster.SlotOf(Prefix+"k"), to))
	WantErr(t, held[many-1].Release(), lease.ErrLost)
	if left := from.Admin().PTTL(t.Context(), set).Val(); left <= 0 {
		t.Errorf("the set has the TTL %v", left)
	}
}

func TestCrowdIsReclaimedAfterARestart(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t)
	c, rival := NewClient(t, s), NewClient(t, s)
	held := append(gather(t, c, many, lease.Shared()), gather(t, NewClient(t, s), many, lease.Shared())...)
	before := stamps(t, s)
	s.Node.Kill()
	Must(t, s.Node.Restart())

	Must(t, rival.Do(t.Context(), Keys("free"), Nothing))
	wantCount(t, rival, 2*many)
	wantListed(t, rival, held)
	for token, h := range stamps(t, s) {
		if was := before[token].Stamp; h.Stamp.TTL != was.TTL || h.Stamp.Granted.Sub(was.Granted).Abs() > time.Millisecond {
			t.Errorf("the stamp %+v has become %+v", was, h.Stamp)
		}
	}
	releaseAll(t, held)
	wantNothingLeft(t, s)
}

func TestCrowdOutlivesTheMoveOfItsSlot(t *testing.T) {
	for _, first := range Keys("neither", "key", "set") {
		t.Run(first+" first", func(t *testing.T) {
			t.Parallel()
			s, cluster := testredis.NewCluster(t, 0)
			for _, n := range cluster.Nodes() {
				Must(t, n.Admin().ConfigSet(t.Context(), "cluster-node-timeout", "60000").Err())
				if first == "set" { // one of the three has a ledger
					Must(t, n.Admin().ConfigSet(t.Context(), "maxmemory", "1gb").Err())
					Must(t, n.Admin().ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru").Err())
				}
			}
			c := NewClient(t, s, lease.WithTTL(2*crowdTTL))
			held := gather(t, c, many, lease.Shared())
			voucher, set := handOff(t, held[many-1]), crowdSet(t, s)

			slot, from := cluster.SlotOf(Prefix+"k"), cluster.PrimaryOf(Prefix+"k")
			to := slices.DeleteFunc(cluster.Primaries(), func(n *redisserver.Node) bool { return n == from })[0]
			Must(t, cluster.BeginMove(slot, to))
			if name := map[string]string{"key": Prefix + "k", "set": set}[first]; name != "" {
				host, port, err := net.SplitHostPort(to.Addr())
				Must(t, err)
				Must(t, from.Admin().Migrate(t.Context(), host, port, name, 0, time.Minute).Err())
			}
			wantCount(t, c, many)
			held[many-1] = Hold(t, c, Keys("k"), lease.Resume(voucher))
			WantRenewal(t, held[room], 2*crowdTTL)
			wantListed(t, c, held)
			if left := s.Client(t).PTTL(t.Context(), set).Val(); left == -1 {
				t.Error("the set of the folded crowd stays for ever")
			}

			Must(t, cluster.FinishMove(slot))
			testredis.Eventually(t, 4*crowdTTL, "the crowd forms again", func() bool {
				return strings.Contains(to.Admin().Get(t.Context(), Prefix+"k").Val(), standIn)
			})
			wantCount(t, c, many)
			wantListed(t, c, held)
			releaseAll(t, held)
			wantNothingLeft(t, s)
		})
	}
}

func TestManyShareAKeyWhereUndeclaredKeysAreRefused(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := ClientOn(t, s.Client(t, testredis.Behind(faultproxy.DeclaredKeysOnly())), lease.WithTTL(crowdTTL))
		held := gather(t, c, many, lease.Shared())
		WantRenewal(t, held[many-1], crowdTTL)
		wantCount(t, c, many)
		wantListed(t, c, held)
		releaseAll(t, held)
		wantNothingLeft(t, s)
	})
}
