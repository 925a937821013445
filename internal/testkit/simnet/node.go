package simnet

import (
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
	lives        int    // how often its replication ID has changed
	cause        Cause  // of the changes being made
	script       string // that is making them, if one is
	writes       []memredis.Write
	arrivals     []time.Time // of each write, at the replica
	saved        int         // how many of the writes the snapshot has
	replicaSkew  time.Duration
	stalledUntil time.Time
	downUntil    time.Time
	outage       outage // until then

	fullUntil      time.Time
	evictionChance float64 // until then
}

// An outage is what a node that is down does with a new connection.
type outage int

const (
	refusing outage = iota
	loading
	hangingUp
	hanging // only after FailOverFrozen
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
	c := Change{Key: v.Key, Value: v.Text, Gone: v.Gone, Cause: n.cause, Script: n.script}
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

// publish reaches the subscribers of every node, as in a cluster, and counts only n's own.
func (n *Node) publish(channel, payload string) (receivers int) {
	for _, c := range n.network.conns {
		if !c.channels[channel] || c.frozen {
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
