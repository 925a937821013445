package leasehold_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/redisserver"
	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
)

func TestFrozenReplicaStopsGrants(t *testing.T) {
	eachReplicatedSet(t, func(t *testing.T, set replicatedSet) {
		// The short read timeout also shortens each WAIT.
		rdb := set.Client(t, func(o *redis.UniversalOptions) { o.ReadTimeout = time.Second })
		c := clientOn(t, rdb, lease.WithReplicas(1), lease.NoWait())
		plain := newClient(t, set.server, lease.NoWait())
		hold(t, plain, keys("busy"))
		must(t, c.Do(t.Context(), keys("k"), nothing, every(time.Millisecond)))
		set.replica.Freeze()

		batch := append(numbered("row:", 10), "k") // on a cluster, most have a sound replica
		for _, try := range []func() error{
			func() error { return c.Do(t.Context(), keys("k"), nothing) },
			func() error { return c.Do(t.Context(), batch, nothing) },
			func() error { return c.DoSome(t.Context(), keys("k"), 1, nothing) },
		} {
			err := try()
			wantErr(t, err, lease.ErrUnavailable)
			wantText(t, err, "0 of 1 replicas")
			wantLocks(t, set.server, "busy")
		}
		wantErr(t, c.Do(t.Context(), keys("busy"), nothing), lease.ErrBusy)
		must(t, plain.Do(t.Context(), keys("k"), nothing))

		set.replica.Thaw()
		l := hold(t, c, batch, every(time.Millisecond))
		set.primary.Freeze() // what the replica lacks now, it cannot get
		defer set.primary.Thaw()
		copied := set.replica.Admin().Conn()
		defer copied.Close()
		if set.cluster != nil {
			must(t, copied.ReadOnly(t.Context()).Err())
		}
		if value, err := copied.Get(t.Context(), prefix+"k").Result(); !strings.HasPrefix(value, l.Token()) {
			t.Errorf("the replica has %q: %v", value, err)
		}
	})
}

func TestFrozenReplicaStopsRenewals(t *testing.T) {
	const ttl = 3 * time.Second
	eachReplicatedSet(t, func(t *testing.T, set replicatedSet) {
		c := newClient(t, set.server, lease.WithTTL(ttl))
		strict, plain := hold(t, c, keys("k"), lease.WithReplicas(1)), hold(t, c, inTag(prefix+"k", "same shard", 1))
		wantRenewal(t, strict, ttl)
		set.replica.Freeze()

		receive(t, strict.Context().Done(), ttl+soon)
		wantErr(t, strict.Err(), lease.ErrLost)
		wantText(t, strict.Err(), "0 of 1 replicas")
		wantErr(t, strict.Release(), lease.ErrLost) // a release needs no replica
		wantLocks(t, set.server, plain.Keys()...)
		must(t, plain.Release())
	})
}

func TestLeaseOutlivesAShortReplicaOutage(t *testing.T) {
	t.Parallel()
	const ttl = 6 * time.Second
	set := startReplicatedSet(t, testredis.Redis)
	events := make(chan lease.EventKind, 16)
	c := newClient(t, set.server, lease.WithObserver(func(e lease.Event) { events <- e.Kind }))
	l := hold(t, c, keys("k"), lease.WithTTL(ttl), lease.WithReplicas(1))
	set.replica.Freeze()
	for receive(t, events, ttl) != lease.RenewalFailed {
	}
	set.replica.Thaw()
	wantRenewal(t, l, ttl)
}

func TestReplicasAreCounted(t *testing.T) {
	t.Parallel()
	s, set := testredis.NewReplicated(t, 2)
	c := newClient(t, s, lease.NoWait())
	must(t, c.Do(t.Context(), keys("k"), nothing, lease.WithReplicas(2)))
	set.Replicas[0].Kill()
	must(t, c.Do(t.Context(), keys("k"), nothing, lease.WithReplicas(1)))
	err := c.Do(t.Context(), keys("k"), nothing, lease.WithReplicas(2))
	wantErr(t, err, lease.ErrUnavailable)
	wantText(t, err, "1 of 2 replicas")
	wantLocks(t, s)
}

func TestRedirectedWriteWaitsForItsOwnNodesReplica(t *testing.T) {
	t.Parallel()
	const ttl = 3 * time.Second
	s, cluster := steadyCluster(t, 1)
	c := newClient(t, s, lease.WithTTL(ttl), lease.WithReplicas(1))
	names := keyOnEachShard(cluster, "k")
	l := hold(t, c, names[:1])
	slot := beginMoveOf(t, cluster, names[0], 1)
	wantRenewal(t, l, ttl)

	// The target's replica, and one more for a request for the slot map to hang on.
	frozen := []*redisserver.Node{cluster.ReplicaOf(cluster.Primaries()[1]), cluster.ReplicaOf(cluster.Primaries()[2])}
	forEach := func(do func(*redisserver.Node)) {
		for _, n := range frozen {
			do(n)
		}
	}
	forEach((*redisserver.Node).Freeze)
	receive(t, l.Context().Done(), ttl+soon)
	wantText(t, l.Err(), "0 of 1 replicas")
	wantErr(t, l.Release(), lease.ErrLost)

	forEach((*redisserver.Node).Thaw) // Valkey replicates the end of a move
	must(t, cluster.FinishMove(slot))
	forEach((*redisserver.Node).Freeze)
	err := c.Do(t.Context(), names[:1], nothing, lease.NoWait())
	wantErr(t, err, lease.ErrUnavailable)
	wantText(t, err, "0 of 1 replicas")
	wantLocks(t, s)
}

func TestReplicatedLeaseLivesThroughAFailoverThatLeavesAReplica(t *testing.T) {
	needLong(t)
	const ttl = 15 * time.Second
	eachFailoverSet(t, func(t *testing.T, set replicatedSet) {
		l := hold(t, newClient(t, set.server), keys("k"), lease.WithTTL(ttl), lease.WithReplicas(1))
		must(t, swapPrimary(set))
		wantRenewal(t, l, ttl)
		must(t, l.Release())
	})
}

func TestReplicatedLeaseExcludesToTheEndAfterItsLastReplicaIsPromoted(t *testing.T) {
	needLong(t)
	const ttl = 15 * time.Second
	eachFailoverSet(t, func(t *testing.T, set replicatedSet) {
		first := hold(t, newClient(t, set.server), keys("k"), lease.WithTTL(ttl), lease.WithReplicas(1))
		must(t, killPrimary(set))
		c := newClient(t, set.server)
		wantErr(t, c.Do(t.Context(), keys("k"), nothing, lease.NoWait()), lease.ErrBusy)

		receive(t, first.Context().Done(), ttl)
		wantText(t, first.Err(), "0 of 1 replicas")
		wantErr(t, first.Release(), lease.ErrLost)
		must(t, c.Do(t.Context(), keys("k"), nothing, lease.NoWait()))
	})
}
