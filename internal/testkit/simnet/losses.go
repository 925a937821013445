package simnet

import (
	"io"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/memredis"
)

// The ways in which a node loses data, or only seems to.

// StallReplica keeps new writes from the replica for d.
func (n *Node) StallReplica(d time.Duration) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.stalledUntil = later(n.stalledUntil, time.Now().Add(d))
}

// SkewReplica puts the replica's clock ahead of the primary's by d, which may be negative.
func (n *Node) SkewReplica(d time.Duration) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.replicaSkew = d
}

// AttachReplica gives the node another replication ID, as a first replica does. Nothing is lost.
func (n *Node) AttachReplica() {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.lives++
}

// FailOver promotes the replica, with only the writes that have reached it. The node is down for a time.
func (n *Node) FailOver(down time.Duration) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.replace(n.replicated(), n.replicaSkew)
	n.goDown(down)
}

// FailOverFrozen is a FailOver from a primary that has stopped. Its connections stay
// open and silent for good, and so do those that are used while the node is down.
func (n *Node) FailOverFrozen(down time.Duration) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.replace(n.replicated(), n.replicaSkew)
	n.downUntil, n.outage = later(n.downUntil, time.Now().Add(down)), hanging
	for _, c := range n.network.conns {
		if c.node == n {
			c.frozen = true
		}
	}
}

// SwitchOver is a FailOver that loses no write.
func (n *Node) SwitchOver(down time.Duration) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.replace(len(n.writes), n.replicaSkew)
	n.goDown(down)
}

// Restart brings the node and its replica back empty.
func (n *Node) Restart(down time.Duration) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.replace(0, 0)
	n.goDown(down)
}

// Snapshot saves the node's data for RestartFromSnapshot.
func (n *Node) Snapshot() {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.saved = len(n.writes)
}

// RestartFromSnapshot brings the node and its replica back without the writes since the last Snapshot.
func (n *Node) RestartFromSnapshot(down time.Duration) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.replace(n.saved, 0)
	n.goDown(down)
}

// Flush is FLUSHALL. Scripts and connections stay.
func (n *Node) Flush() {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.apply(Loss, "FLUSHALL")
}

// Evict removes each key that has a TTL by a chance: now, and before every command for d.
func (n *Node) Evict(chance float64, d time.Duration) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.evictionChance, n.fullUntil = chance, time.Now().Add(d)
	n.evict()
}

func (n *Node) evict() {
	for _, key := range n.primary.VolatileKeys() {
		if n.network.random.Float64() < n.evictionChance {
			n.apply(Eviction, "DEL", key)
		}
	}
}

// apply runs a command that cannot fail.
func (n *Node) apply(cause Cause, args ...string) {
	n.cause = cause
	_, _ = n.primary.Do(args...)
	n.cause = Command
}

// replicated counts the writes that have reached the replica.
func (n *Node) replicated() (count int) {
	for now := time.Now(); count < len(n.writes) && !n.arrivals[count].After(now); {
		count++
	}
	return count
}

// replace puts a server in the primary's place that has only the first writes, and a clock that is ahead by skew.
func (n *Node) replace(kept int, skew time.Duration) {
	before, keys := map[string]memredis.Value{}, n.primary.Keys()
	for _, key := range keys {
		before[key] = n.primary.Value(key)
	}
	n.lives++
	n.clock.Offset += skew
	n.writes, n.arrivals, n.saved = n.writes[:kept], make([]time.Time, kept), min(n.saved, kept)
	n.stalledUntil, n.replicaSkew = time.Time{}, 0
	n.primary = n.newServer()
	n.primary.Apply(n.writes)

	n.cause = Loss
	for _, key := range slices.Compact(slices.Sorted(slices.Values(append(keys, n.primary.Keys()...)))) {
		if v := n.primary.Value(key); v != before[key] || skew != 0 {
			n.noteChange(v)
		}
	}
	n.cause = Command
}

func (n *Node) goDown(d time.Duration) {
	n.downUntil = later(n.downUntil, time.Now().Add(d))
	n.outage = outage(n.network.random.IntN(int(hanging)))
	for _, c := range slices.Clone(n.network.conns) {
		if c.node == n && !c.frozen {
			c.hangUp(io.EOF)
		}
	}
}
