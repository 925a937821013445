// Package simnet is a network of in-memory Redis nodes, for tests under
// testing/synctest. Real go-redis clients run on it with no socket and in
// virtual time, and a test can delay, drop and break what they send.
//
//	network := simnet.New(simnet.Config{})
//	defer network.Close()
//	link := network.Link() // one for each process
//	rdb := redis.NewUniversalClient(link.Options())
//	defer rdb.Close()
//	heal := link.Inject(simnet.Faults{DropReplies: 1})
package simnet

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/memredis"
)

const (
	host      = "127.0.0.1" // never dialled
	firstPort = 7001
)

// Config describes a Network. The zero value is one sound Redis 7.0 with one replica.
type Config struct {
	Seed           uint64
	Cluster        bool          // its slots never move
	Clocks         []Clock       // one for each node, and one node if empty
	Latency        time.Duration // one way; 100 µs if zero
	Jitter         time.Duration // the most by which a packet is quicker or slower
	ReplicaLatency time.Duration // one way, from a primary to its replica; Latency if zero

	MSetEx   bool                       // the nodes have MSETEX
	DenyInfo bool                       // as for a user with -@dangerous
	Eviction string                     // the maxmemory-policy that INFO reports; empty for a node with no limit
	Rewrite  func(source string) string // see memredis.Config

	// These must not call the Network.
	OnChange  func(Change)               // for each change to a string key, but for its running out
	OnCommand func(link int, e Exchange) // as a node answers a command
	OnAnswer  func(Trip)                 // as a client reads the replies
}

// A Trip is the commands that a client wrote at once, and their replies.
type Trip struct {
	Exchanges []Exchange
	Began     time.Time // the write or, up to a connection's first script, its dial
}

// An Exchange is a command and its reply, which may be an error.
type Exchange struct {
	Args   []string
	Script string // the source, for EVAL and EVALSHA
	Reply  any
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
	Script     string // the source of the one that made the change, if one did
}

// A Cause is what changed a key.
type Cause int

// The causes of a Change.
const (
	Command Cause = iota
	Loss          // a failover, a restart or a flush
	Erasure       // by [Network.Erase]
	Eviction
	ClockStep
)

// A Network is a set of nodes and the links to them. It is safe for concurrent use.
type Network struct {
	config Config
	start  time.Time
	nodes  []*Node

	mu       sync.Mutex // guards the nodes, links and connections too, and is never held while time passes
	random   *rand.Rand
	links    int
	conns    []*conn // that a node still serves
	requests int
	closed   bool
}

// New returns a Network. Each connection has a goroutine, until either end closes it.
func New(config Config) *Network {
	config.Latency = cmp.Or(config.Latency, 100*time.Microsecond)
	config.ReplicaLatency = cmp.Or(config.ReplicaLatency, config.Latency)
	if len(config.Clocks) == 0 {
		config.Clocks = make([]Clock, 1)
	}
	n := &Network{config: config, start: time.Now(), random: rand.New(rand.NewPCG(config.Seed, 0))}
	for i, clock := range config.Clocks {
		node := &Node{network: n, addr: fmt.Sprint(host, ":", firstPort+i), clock: clock}
		node.primary = node.newServer()
		n.nodes = append(n.nodes, node)
	}
	return n
}

// Close ends every connection. It then lets a minute pass, since go-redis's
// goroutines sleep before they notice that their client has been closed.
func (n *Network) Close() {
	n.mu.Lock()
	n.closed = true
	for _, c := range slices.Clone(n.conns) {
		c.hangUp(io.EOF)
	}
	n.mu.Unlock()
	time.Sleep(time.Minute)
}

// Addrs returns the nodes' addresses, which only a Link understands.
func (n *Network) Addrs() (addrs []string) {
	for _, node := range n.nodes {
		addrs = append(addrs, node.addr)
	}
	return addrs
}

// Node returns the node that has Config.Clocks[i].
func (n *Network) Node(i int) *Node { return n.nodes[i] }

// NodeFor returns the node that has key.
func (n *Network) NodeFor(key string) *Node { return n.nodes[Shard(key, len(n.nodes))] }

// Shard returns the number of the node that has key. The nodes have equal ranges of slots.
func Shard(key string, nodes int) int { return memredis.Slot(key) * nodes / memredis.Slots }

// firstSlot returns the least slot that Shard gives to a node.
func firstSlot(node, nodes int) int { return (node*memredis.Slots + nodes - 1) / nodes }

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
	n.NodeFor(key).apply(Erasure, "DEL", key)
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

// Requests counts the commands on data, scripts as one each, that links have brought to a node.
func (n *Network) Requests() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.requests
}
