// Package simnet is a network of in-memory Redis nodes, for tests under
// testing/synctest. Real clients, lanes and Lua run on it with no socket and in
// virtual time, and a test can delay, drop and reorder what they send.
//
//	network := simnet.New(simnet.Config{})
//	link := network.Link() // one for each client
//	client := (*lease.Client)(engine.New(redisstore.New(link, "lease:"), engine.Config{Defaults: engine.DefaultSettings()}))
//	heal := link.Inject(simnet.Faults{DropReplies: 1})
package simnet

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/memredis"
)

// Config describes a Network. The zero value is one sound Redis 7.0 with one replica.
type Config struct {
	Seed           uint64
	Cluster        bool
	Clocks         []Clock               // one for each node, and one node if empty
	Latency        time.Duration         // one way; 100 µs if zero
	Jitter         time.Duration         // the most by which a packet is quicker or slower; half of Latency if zero
	ReplicaLatency time.Duration         // one way, from a primary to its replica; Latency if zero
	ReadTimeout    time.Duration         // 5 s if zero
	MSetEx         bool                  // the nodes have MSETEX
	Lua            *memredis.Interpreter // share one, to save compiling

	// These must not call the Network.
	OnChange  func(Change) // for each change to a string key, but for its running out
	OnCommand func(link int, args []string, reply any, err error)
}

// A Clock says how a node's time differs from the clients'.
type Clock struct {
	Offset time.Duration
	Drift  float64 // 0.1 runs a tenth fast
}

// A Change is a string key's new state.
type Change struct {
	Key, Value string
	Gone       bool
	Expires    time.Time     // on the clients' clock; zero for never
	TTL        time.Duration // on the node's
	Cause      Cause
}

// A Cause is what changed a key.
type Cause int

// An Erasure is [Network.Erase] or [Node.Restart].
const (
	Command Cause = iota
	Failover
	Erasure
	ClockStep
)

// A Network is a set of nodes and the links to them. It is safe for concurrent use.
type Network struct {
	config Config
	start  time.Time
	nodes  []*Node

	mu       sync.Mutex // guards the nodes and links too, and is never held while time passes
	links    []*Link
	requests int
}

// New returns a Network, which has no goroutine to stop.
func New(config Config) *Network {
	config.Latency = cmp.Or(config.Latency, 100*time.Microsecond)
	config.Jitter = cmp.Or(config.Jitter, config.Latency/2)
	config.ReplicaLatency = cmp.Or(config.ReplicaLatency, config.Latency)
	config.ReadTimeout = cmp.Or(config.ReadTimeout, 5*time.Second)
	if config.Lua == nil {
		config.Lua = memredis.NewInterpreter()
	}
	if len(config.Clocks) == 0 {
		config.Clocks = make([]Clock, 1)
	}
	n := &Network{config: config, start: time.Now()}
	for _, clock := range config.Clocks {
		node := &Node{network: n, clock: clock}
		node.primary = node.newServer()
		n.nodes = append(n.nodes, node)
	}
	return n
}

// Link returns a new client's way to the nodes.
func (n *Network) Link() *Link {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := &Link{network: n, number: len(n.links), random: rand.New(rand.NewPCG(n.config.Seed, uint64(len(n.links))))}
	n.links = append(n.links, l)
	return l
}

// Node returns the node that has Config.Clocks[i].
func (n *Network) Node(i int) *Node { return n.nodes[i] }

// NodeFor returns the node that has key.
func (n *Network) NodeFor(key string) *Node { return n.nodes[memredis.Slot(key)%len(n.nodes)] }

// Do runs a command at once and past all faults, on the node that has its first argument.
func (n *Network) Do(args ...string) (any, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.NodeFor(args[min(1, len(args)-1)]).primary.Do(args...)
}

// Erase deletes a key behind its holder's back.
func (n *Network) Erase(key string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	node := n.NodeFor(key)
	node.cause = Erasure
	_, _ = node.primary.Do("DEL", key) // cannot fail
	node.cause = Command
}

// Keys returns the keys of all nodes, sorted.
func (n *Network) Keys() (keys []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, node := range n.nodes {
		keys = append(keys, node.primary.Keys()...)
	}
	slices.Sort(keys)
	return keys
}

// Requests counts the commands, scripts as one each, that links have brought to a node.
func (n *Network) Requests() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.requests
}
