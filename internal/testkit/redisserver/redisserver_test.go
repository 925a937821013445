package redisserver_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/redisserver"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

func TestMain(m *testing.M) { testredis.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectKeys(t *testing.T, n *redisserver.Node, want int64) {
	t.Helper()
	keys, err := n.Admin().Keys(t.Context(), "*").Result()
	must(t, err)
	keys = slices.DeleteFunc(keys, func(key string) bool { return strings.HasPrefix(key, "lease:") }) // testredis has prepared it
	if got := int64(len(keys)); got != want {
		t.Fatalf("%s has %d keys, want %d", n.Addr(), got, want)
	}
}

func TestRestartComesBackEmptyOnTheSamePort(t *testing.T) {
	t.Parallel()
	n := testredis.Unprepared(t, "--requirepass", "secret").Node
	must(t, n.Admin().Set(t.Context(), "k", "v", 0).Err())
	must(t, n.Admin().Save(t.Context()).Err())
	n.Kill()
	if n.Admin().Ping(t.Context()).Err() == nil {
		t.Fatal("a killed server answered")
	}
	must(t, n.Restart())
	expectKeys(t, n, 0)
}

func TestNoOtherNodeGetsTheAddressOfAKilledOne(t *testing.T) {
	t.Parallel()
	n := testredis.Real(t).Node
	n.Kill()
	if !n.PortIsClaimed() {
		t.Error("a killed server's port is on offer")
	}
	n.Close()
	testredis.Eventually(t, time.Minute, "a closed server's port is on offer", func() bool { return !n.PortIsClaimed() })
}

func TestFailedStartNamesTheCause(t *testing.T) {
	t.Parallel()
	testredis.Need(t)
	if _, err := redisserver.Start("--no-such-setting", "1"); err == nil || !strings.Contains(err.Error(), "no-such-setting") {
		t.Errorf("Start = %v, want an error that names the setting", err)
	}
}

func TestReplicaAcknowledgesUnlessFrozen(t *testing.T) {
	t.Parallel()
	_, r := testredis.NewReplicated(t, 1)
	conn := r.Primary.Admin().Conn()
	defer conn.Close()
	expectAcks := func(within time.Duration, want int64) {
		t.Helper()
		must(t, conn.Incr(t.Context(), "n").Err())
		if got, err := conn.Wait(t.Context(), 1, within).Result(); got != want || err != nil {
			t.Fatalf("WAIT = %d, %v; want %d", got, err, want)
		}
	}
	expectAcks(500*time.Millisecond, 1)
	r.Replicas[0].Freeze()
	expectAcks(100*time.Millisecond, 0)
	r.Replicas[0].Thaw()
	expectAcks(3*time.Second, 1)
	must(t, r.Replicas[0].Restart())
	must(t, r.WaitReady())
	expectKeys(t, r.Replicas[0], 1)
}

func TestSlotStaysHalfMovedUntilFinished(t *testing.T) {
	t.Parallel()
	s, c := testredis.NewCluster(t, 0)
	must(t, s.Client(t).MSet(t.Context(), "{a}1", 1, "{a}2", 2, "{a}3", 3).Err())
	slot, from, to := c.SlotOf("a"), c.PrimaryOf("a"), c.PrimaryOf("b")
	must(t, c.BeginMove(slot, to))
	must(t, c.MoveKeys(slot, 1))
	expectKeys(t, from, 2)
	expectKeys(t, to, 1)
	must(t, c.FinishMove(slot))
	expectKeys(t, to, 3)
	if c.PrimaryOf("a") != to {
		t.Error("the slot did not change owner")
	}
}

func TestClusterFailsOverOnRequestAndOnDeath(t *testing.T) {
	t.Parallel()
	s, c := testredis.NewCluster(t, 1)
	must(t, s.Client(t).Set(t.Context(), "k", "v", 0).Err())
	first := c.PrimaryOf("k")
	second := c.ReplicaOf(first)
	must(t, c.Failover(first))
	if c.PrimaryOf("k") != second || c.ReplicaOf(second) != first {
		t.Fatal("the primary and its replica did not swap")
	}
	second.Kill()
	must(t, c.WaitReady())
	if c.PrimaryOf("k") != first {
		t.Fatal("the replica did not take over")
	}
	must(t, second.Restart())
	must(t, c.WaitReady())
	expectKeys(t, second, 1)
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	for name, failOver := range map[string]func(*testing.T, *redisserver.Sentinel){
		"on request": func(t *testing.T, set *redisserver.Sentinel) { must(t, set.Failover()) },
		"on death": func(t *testing.T, set *redisserver.Sentinel) {
			old := set.Primary()
			old.Kill()
			must(t, set.WaitReady())
			must(t, old.Restart())
			must(t, set.WaitReady())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, set := testredis.NewSentinel(t)
			rdb := s.Client(t)
			must(t, rdb.Set(t.Context(), "before", "v", 0).Err())
			must(t, set.WaitReady())
			first, second := set.Primary(), set.Replica()
			failOver(t, set)
			if set.Primary() != second || set.Replica() != first {
				t.Fatal("the primary and its replica did not swap")
			}
			if err := first.Admin().Set(t.Context(), "stale", "v", 0).Err(); !redis.IsReadOnlyError(err) {
				t.Fatalf("a write to the old primary gave %v, want READONLY", err)
			}
			must(t, rdb.Set(t.Context(), "after", "v", 0).Err())
			expectKeys(t, second, 2)
		})
	}
}
