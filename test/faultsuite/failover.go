//go:build unix

package faultsuite

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/redisserver"
	"github.com/leasehold/leasehold/internal/transport"
)

// maxLag stays below the second after which a server is taken for dead.
const maxLag = 500 * time.Millisecond

type node = redisserver.Node

// failovers breaks a deployment in which each primary has one replica. Its
// faults come one at a time, each from a state with every replica in sync.
type failovers struct {
	*deployment
	keys      int
	keysOn    func(primary *node) []int
	waited    bool // leases wait for the replica, so no failover may lose one
	primaries func() []*node
	primaryOf func(key int) *node
	replicaOf func(primary *node) *node
	waitReady func() error

	seen      []*node // the primaries,
	seenAt    instant // and when all was last known to be well
	surprises []fault
}

func onSentinel(p plan) (*deployment, error) {
	set, err := redisserver.StartSentinel()
	if err != nil {
		return nil, err
	}
	f := &failovers{
		keys: p.workload.keyCount(), waited: p.replicas > 0, waitReady: set.WaitReady,
		primaries: func() []*node { return []*node{set.Primary()} },
		primaryOf: func(int) *node { return set.Primary() },
		keysOn:    func(*node) []int { return keysBelow(p.workload.keyCount()) },
		replicaOf: func(*node) *node { return set.Replica() },
	}
	d := f.deploy(
		// The old primary takes writes for a while after the promotion.
		injector{"Sentinel failover", f.onShard(twoPrimaries, func(*shard, step) error { return set.Failover() })},
		injector{"failover that a worker does not hear of", f.onShard(twoPrimaries, func(at *shard, s step) error {
			return failOverUnheard(set, f.hosts[0].proxy, at, s)
		})},
	)
	d.access, d.close = access{Addrs: set.Addrs(), MasterName: set.Name()}, set.Close
	d.servers = []string{set.Primary().Addr(), set.Replica().Addr()}
	return d, nil
}

func onCluster(p plan) (*deployment, error) {
	cluster, err := redisserver.StartCluster(1, serverArgs(p)...)
	if err != nil {
		return nil, err
	}
	f := &failovers{
		keys: p.workload.keyCount(), waited: p.replicas > 0, waitReady: cluster.WaitReady,
		primaries: cluster.Primaries, replicaOf: cluster.ReplicaOf,
		primaryOf: func(key int) *node { return cluster.PrimaryOf(keyPrefix + keyName(key)) },
		keysOn:    func(primary *node) []int { return keysInSlotsOf(primary, p.workload.keyCount()) },
	}
	d := f.deploy(
		injector{"cluster failover", f.onShard(neverLost, func(at *shard, _ step) error { return cluster.Failover(at.primary) })},
		injector{"reshard", f.onShard(slotMoved, func(at *shard, s step) error { return reshard(cluster, at, s) })},
	)
	if p.evicts {
		d.faults = append(d.faults, injector{evict, f.onShard(evicted, func(at *shard, s step) error { return squeeze(at.primary, s) })})
	}
	d.access, d.servers, d.close = access{Addrs: cluster.Addrs(), Cluster: true}, cluster.Addrs(), cluster.Close
	return d, nil
}

func (f *failovers) deploy(special ...injector) *deployment {
	f.seen, f.seenAt = f.primaries(), now()
	d := &deployment{
		primaries: func() (admins []*redis.Client) {
			for _, primary := range f.primaries() {
				admins = append(admins, primary.Admin())
			}
			return admins
		},
		unplanned: func() ([]fault, error) {
			err := f.watch()
			return f.surprises, err
		},
	}
	f.deployment = d
	d.faults = append(special,
		injector{flushScripts, d.flushScripts},
		// The replica copies the emptiness, so waiting for it is no help.
		injector{restartEmpty, f.onShard(emptied, func(at *shard, _ step) error { return at.primary.Restart() })},
		injector{flushAll, f.onShard(emptied, func(at *shard, _ step) error { return flush(at.primary) })},
		injector{restartSnapshot, f.onShard(setBack, func(at *shard, s step) error { return restartFromSnapshot(at.primary, s) })},
		injector{"failover from a dead primary", f.onShard(lostUnlessWaitedFor, f.killPrimary)},
		injector{"failover from a frozen primary", f.onShard(twoPrimaries, f.freezePrimary)},
		injector{"freeze replica", f.onShard(neverLost, freezeReplica)},
	)
	return d
}

// A risk is what a fault may do to a lease's acknowledged writes.
type risk int

const (
	neverLost risk = iota
	lostUnlessWaitedFor
	twoPrimaries // the same, and the old primary goes on serving for a while
	setBack
	emptied
	evicted
	slotMoved
)

type shard struct {
	key              int // that it was chosen by
	primary, replica *node
	thawed           instant // if the primary was frozen
}

// atRisk describes a fault that is about to strike.
func (f *failovers) atRisk(r risk, at *shard) fault {
	hit := fault{target: at.primary.Addr(), empties: r == emptied}
	switch r {
	case neverLost:
	case lostUnlessWaitedFor, twoPrimaries:
		if !f.waited {
			hit.forgets = f.keysOn(at.primary)
		}
	case setBack, emptied:
		hit.forgets = f.keysOn(at.primary)
	case evicted:
		hit.evicts = f.keysOn(at.primary)
	case slotMoved:
		first := at.key - at.key%groupSize
		hit.moves = keysBelow(first + groupSize)[first:]
	}
	return hit
}

func (f *failovers) onShard(r risk, strike func(*shard, step) error) injection {
	return func(s step) (fault, error) {
		if err := f.watch(); err != nil {
			return fault{}, err
		}
		// Low keys are the slow callers', which are nearly always held.
		at := &shard{key: s.rng.IntN(f.keys)}
		if percent(s.rng, 50) {
			at.key %= 8 * groupSize
		}
		if at.primary = f.primaryOf(at.key); at.primary != nil {
			at.replica = f.replicaOf(at.primary)
		}
		if at.replica == nil {
			return fault{}, errors.New("found no primary with a replica")
		}
		hit, promotion := f.atRisk(r, at), watchPromotion(at.replica)
		hit.start = now()
		err := strike(at, s)
		if err == nil {
			err = f.waitReady()
		}
		if promoted := promotion(); r == twoPrimaries {
			hit.replaced = f.replaced(at.primary, promoted, max(promoted, at.thawed))
		}
		hit.heir = at.primary.Addr()
		// Only this shard was meant to change hands.
		if i := slices.Index(f.seen, at.primary); i >= 0 && slices.Contains(f.primaries(), at.replica) {
			f.seen[i], hit.heir = at.replica, at.replica.Addr()
		}
		return hit, err
	}
}

// watchPromotion looks at replica until stop, which returns when it last was one.
func watchPromotion(replica *node) (stop func() instant) {
	ctx, cancel := context.WithCancel(context.Background())
	last := now()
	var watching sync.WaitGroup
	watching.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(4 * tick) {
			asked := now()
			if role, _ := replica.Admin().Do(ctx, "ROLE").Slice(); len(role) > 0 && role[0] == "slave" {
				last = asked
			}
		}
	})
	return func() instant {
		cancel()
		watching.Wait()
		return last
	}
}

// keysInSlotsOf asks once, since a busy machine makes each round trip slow.
func keysInSlotsOf(primary *node, count int) []int {
	spans := primary.Admin().ClusterSlots(context.Background()).Val() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	return slices.DeleteFunc(keysBelow(count), func(key int) bool {
		slot := transport.Slot(keyPrefix + keyName(key))
		return !slices.ContainsFunc(spans, func(s redis.ClusterSlot) bool {
			return s.Start <= slot && slot <= s.End && s.Nodes[0].Addr == primary.Addr()
		})
	})
}

// watch waits until all is well, and records any failover that was not on the
// schedule. A machine that starves a server for a second causes one.
func (f *failovers) watch() error {
	at := now()
	if err := f.waitReady(); err != nil {
		return err
	}
	primaries := f.primaries()
	for _, primary := range primaries {
		if slices.Contains(f.seen, primary) {
			continue
		}
		surprise := fault{kind: "unplanned failover", target: primary.Addr(), heir: primary.Addr(), start: f.seenAt, end: now()}
		if old := f.replicaOf(primary); old != nil && !f.waited {
			surprise.forgets, surprise.replaced = f.keysOn(primary), f.replaced(old, f.seenAt, f.seenAt)
		}
		f.surprises = append(f.surprises, surprise)
	}
	f.seen, f.seenAt = primaries, at
	return nil
}

// killPrimary first cuts the replica off for a while, so that there are writes to lose.
func (f *failovers) killPrimary(at *shard, s step) error {
	at.replica.Freeze()
	err := at.primary.Admin().ClientKillByFilter(context.Background(), "TYPE", "replica").Err()
	time.Sleep(min(s.length, maxLag))
	at.primary.Kill()
	at.replica.Thaw()
	return errors.Join(err, f.waitReady(), at.primary.Restart())
}

// freezePrimary leaves the old primary to wake up with requests to serve, unaware of its successor.
func (f *failovers) freezePrimary(at *shard, _ step) error {
	at.primary.Freeze()
	err := f.waitReady()
	at.thawed = now()
	at.primary.Thaw()
	return err
}

// failOverUnheard cuts one worker off from the sentinels, so that it stays on the
// old primary while the others use the new.
func failOverUnheard(set *redisserver.Sentinel, network *faultproxy.Proxy, at *shard, s step) error {
	for _, addr := range set.Addrs() {
		network.Only(addr).Cut()
		defer network.Only(addr).Heal()
	}
	sentinel := redis.NewSentinelClient(&redis.Options{Addr: set.Addrs()[0]})
	defer sentinel.Close()
	var refusal error // comes while a failover is under way, and until the replica is known to be fit
	for deadline := time.Now().Add(startPatience); set.Primary() != at.replica; time.Sleep(10 * tick) {
		if time.Now().After(deadline) {
			return errors.Join(errors.New("the replica was not promoted"), refusal)
		}
		refusal = sentinel.Failover(context.Background(), set.Name()).Err()
	}
	time.Sleep(2 * s.length)
	return set.WaitReady() // demotes the old primary
}

func freezeReplica(at *shard, s step) error {
	at.replica.Freeze()
	defer at.replica.Thaw()
	time.Sleep(s.length)
	return nil
}

// reshard moves a slot to another shard, and leaves it half moved for a while.
func reshard(cluster *redisserver.Cluster, at *shard, s step) error {
	slot := cluster.SlotOf(keyPrefix + keyName(at.key))
	others := slices.DeleteFunc(cluster.Primaries(), func(n *node) bool { return n == at.primary })
	if err := cluster.BeginMove(slot, others[s.rng.IntN(len(others))]); err != nil {
		return err
	}
	for range 2 {
		if err := cluster.MoveKeys(slot, 1+s.rng.IntN(2)); err != nil {
			return err
		}
		time.Sleep(s.length / 2)
	}
	return cluster.FinishMove(slot)
}
