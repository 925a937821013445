package transport

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

// A topology says which node has a key.
type topology interface {
	// loaded reports whether nodeFor can answer with no I/O, and load sees to that.
	loaded() bool
	load() error
	// refresh asks for a newer slot map, in the background.
	refresh()
	nodeFor(prefix, key string) (*node, error)
	// nodeAt returns the node that from has named in a redirection, or nil if none can be followed.
	nodeAt(addr string, from *node) *node
	close()
}

// single is one server, or the primary that Sentinel names.
type single struct{ node *node }

func (single) loaded() bool                         { return true }
func (single) load() error                          { return nil }
func (single) refresh()                             {}
func (s single) nodeFor(_, _ string) (*node, error) { return s.node, nil }
func (single) nodeAt(string, *node) *node           { return nil }
func (s single) close()                             { s.node.pool.retire() }

// A cluster takes its slot map, and each node's settings, from go-redis.
type cluster struct {
	maker  nodeMaker
	client *redis.ClusterClient
	hooks  func(sender) sender
	loads  singleflight.Group
	hasMap atomic.Bool

	mu    sync.Mutex
	nodes map[*redis.Client]*member // nil once closed
}

type member struct {
	*node
	wantedAt time.Time
}

func newCluster(maker nodeMaker, client *redis.ClusterClient) *cluster {
	return &cluster{maker: maker, client: client, hooks: clusterHooks(client), nodes: map[*redis.Client]*member{}}
}

func (c *cluster) loaded() bool { return c.hasMap.Load() }

func (c *cluster) load() error {
	_, err, _ := c.loads.Do("", func() (any, error) { return nil, c.fetchMap() })
	if err == nil {
		c.hasMap.Store(true)
	}
	return err
}

// fetchMap waits out one silent address. go-redis would wait out each in turn,
// and goes on doing so for a later call's sake.
func (c *cluster) fetchMap() error {
	patience := c.maker.ctx
	if timeout := c.client.Options().ReadTimeout; timeout > 0 {
		var cancel context.CancelFunc
		patience, cancel = context.WithTimeout(patience, timeout+time.Second)
		defer cancel()
	}
	_, err := interruptibly(patience, func() (*redis.Client, error) { return c.client.MasterForKey(c.maker.ctx, "any") }, nil)
	switch {
	case c.maker.ctx.Err() != nil:
		return ErrClosed
	case err != nil && patience.Err() != nil:
		return errors.New("no node of the cluster has sent the slot map")
	case errors.Is(err, redis.ErrClusterTopologyUnhealthy): // the map came, and only that key's shard is down
		return nil
	}
	return notTheCallers(err)
}

// refresh is needed because go-redis does not see our commands fail.
func (c *cluster) refresh() { c.client.ReloadState(context.Background()) }

func (c *cluster) nodeFor(prefix, key string) (*node, error) {
	client, err := c.client.MasterForKey(context.Background(), prefix+key)
	if err != nil {
		return nil, err
	}
	if n := c.nodeOf(client); n != nil {
		return n, nil
	}
	return nil, ErrClosed
}

// nodeOf returns nil after close.
func (c *cluster) nodeOf(client *redis.Client) *node {
	now := time.Now()
	var unused []*member
	c.mu.Lock()
	if c.nodes == nil {
		c.mu.Unlock()
		return nil
	}
	m := c.nodes[client]
	if m == nil { // as a rule, in place of one that has left
		unused = c.forgetUnused(now)
		m = &member{node: c.maker.newNode(client, c.hooks)}
		c.nodes[client] = m
	}
	m.wantedAt = now
	c.mu.Unlock()
	for _, old := range unused {
		old.pool.retire()
	}
	return m.node
}

// forgetUnused spares a node with a subscription, since its successor would get another.
func (c *cluster) forgetUnused(now time.Time) (unused []*member) {
	for client, m := range c.nodes {
		if now.Sub(m.wantedAt) > maxIdleTime && m.channels.none() {
			unused = append(unused, m)
			delete(c.nodes, client)
		}
	}
	return unused
}

// nodeAt does not look in the slot map, which lacks a node that was just added, and
// which go-redis lists only after asking a random node, which may be hung.
func (c *cluster) nodeAt(addr string, from *node) *node {
	addr = normalAddr(addr, from.server.client.Options().Addr)
	client := c.knownAt(addr)
	if client == nil {
		settings := settingsOf(from.server.client)
		settings.Addr, settings.NodeAddress, settings.Dialer = addr, addr, c.client.Options().Dialer
		settings.TLSConfig = c.client.Options().TLSConfig
		client = c.client.Options().NewClient(settings)
		_ = client.Close() // only its settings and hooks are used
	}
	return c.nodeOf(client)
}

func (c *cluster) knownAt(addr string) *redis.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	for client := range c.nodes {
		if client.Options().Addr == addr || client.NodeAddress() == addr {
			return client
		}
	}
	return nil
}

// normalAddr mends the address in a redirection. Redis writes IPv6 without
// brackets, and leaves the host out if it is that of the node that answers.
func normalAddr(addr, origin string) string {
	colon := strings.LastIndexByte(addr, ':')
	if colon < 0 {
		return addr
	}
	host := strings.Trim(addr[:colon], "[]")
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(origin)
	}
	return net.JoinHostPort(host, addr[colon+1:])
}

func (c *cluster) close() {
	c.mu.Lock()
	nodes := c.nodes
	c.nodes = nil
	c.mu.Unlock()
	for _, m := range nodes {
		m.pool.retire()
	}
}
