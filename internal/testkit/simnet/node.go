package simnet

import (
	"io"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/memredis"
)

// A Node is a primary and its one replica. The replica is only the list of writes that have reached it.
type Node struct {
	network *Network
	addr    string

	// The Network's mutex guards these.
	clock        Clock
	primary      *memredis.Server
	lives        int   // how often the primary has been replaced
	cause        Cause // of the changes being made
	writes       []memredis.Write
	arrivals     []time.Time // of each write, at the replica
	stalledUntil time.Time
	downUntil    time.Time
	outage       outage // until then
}

// An outage is what a node that is down does with a new connection.
type outage int

const (
	refusing outage = iota
	loading
	hangingUp
	outageKinds
)

func (n *Node) isDown() bool { return time.Now().Before(n.downUntil) }

func (n *Node) newServer() *memredis.Server {
	config := n.network.config
	return memredis.NewServer(memredis.Config{
		Cluster: config.Cluster, MSetEx: config.MSetEx, Rewrite: config.Rewrite, Now: n.now,
		OnPublish: n.publish, OnWrite: n.replicate, OnChange: n.noteChange,
	})
}

// now reads the node's clock.
func (n *Node) now() time.Time {
	start := n.network.start
	return start.Add(n.clock.Offset + time.Duration(float64(time.Since(start))*(1+n.clock.Drift)))
}

func (n *Node) replicate(w memredis.Write) {
	n.writes = append(n.writes, w)
	n.arrivals = append(n.arrivals, later(time.Now().Add(n.network.config.ReplicaLatency), n.stalledUntil))
}

func (n *Node) noteChange(v memredis.Value) {
	if n.network.config.OnChange == nil {
		return
	}
	c := Change{Key: v.Key, Value: v.Text, Gone: v.Gone, Cause: n.cause}
	if !v.Expires.IsZero() {
		c.TTL = v.Expires.Sub(n.now())
		c.Expires = time.Now().Add(time.Duration(float64(c.TTL) / (1 + n.clock.Drift)))
	}
	n.network.config.OnChange(c)
}

// FlushScripts makes the node answer NOSCRIPT until it is sent a script's source again.
func (n *Node) FlushScripts() {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.primary.FlushScripts()
}

// SetClockBack makes the node's keys last longer by d, as they do on Redis.
func (n *Node) SetClockBack(d time.Duration) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	keys := n.primary.Keys() // first, so that none that has run out comes back
	n.clock.Offset -= d
	n.cause = ClockStep
	for _, key := range keys {
		n.noteChange(n.primary.Value(key))
	}
	n.cause = Command
}

// StallReplica keeps new writes from the replica for d.
func (n *Node) StallReplica(d time.Duration) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	n.stalledUntil = later(n.stalledUntil, time.Now().Add(d))
}

// FailOver promotes the replica, with only the writes that have reached it. The node is down for a time.
func (n *Node) FailOver(down time.Duration) {
	now := time.Now()
	n.replace(down, Failover, func(arrival time.Time) bool { return !arrival.After(now) })
}

// SwitchOver is a FailOver that loses no write.
func (n *Node) SwitchOver(down time.Duration) {
	n.replace(down, Failover, func(time.Time) bool { return true })
}

// Restart brings the node and its replica back empty.
func (n *Node) Restart(down time.Duration) {
	n.replace(down, Erasure, func(time.Time) bool { return false })
}

func (n *Node) replace(down time.Duration, cause Cause, survives func(arrival time.Time) bool) {
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	kept := 0
	for kept < len(n.writes) && survives(n.arrivals[kept]) {
		n.arrivals[kept] = time.Time{}
		kept++
	}
	old := n.primary
	n.lives++
	n.writes, n.arrivals, n.primary = n.writes[:kept], n.arrivals[:kept], n.newServer()
	n.primary.Apply(n.writes)
	n.stalledUntil, n.downUntil = time.Time{}, later(n.downUntil, time.Now().Add(down))
	n.outage = outage(n.network.random.IntN(int(outageKinds)))

	n.cause = cause
	for _, key := range slices.Compact(slices.Sorted(slices.Values(append(old.Keys(), n.primary.Keys()...)))) {
		if v := n.primary.Value(key); v != old.Value(key) {
			n.noteChange(v)
		}
	}
	n.cause = Command
	for _, c := range slices.Clone(n.network.conns) {
		if c.node == n {
			c.hangUp(io.EOF)
		}
	}
}

// publish reaches the subscribers of every node, as in a cluster, and counts only n's own.
func (n *Node) publish(channel, payload string) (receivers int) {
	for _, c := range n.network.conns {
		if !c.channels[channel] {
			continue
		}
		c.sendMessage(channel, payload)
		if c.node == n {
			receivers++
		}
	}
	return receivers
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
