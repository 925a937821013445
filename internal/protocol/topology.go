package protocol

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"
)

// loadSlots makes go-redis fetch its first slot map. After that, finding a
// key's node does no I/O.
func (c *Conn) loadSlots() error {
	_, err, _ := c.lookups.Do("slots", func() (any, error) {
		return c.cluster.MasterForKey(c.ctx, helperMark)
	})
	switch {
	case mentions(err, "cluster support disabled"):
		return fmt.Errorf("this server is not a Redis Cluster node: connect with redis.NewClient, or a redis:// URL (%w)", err)
	case errors.Is(err, redis.ErrClusterTopologyUnhealthy): // the map came, and only that key's shard is down
	case err != nil:
		return err
	}
	c.slotsKnown.Store(true)
	return nil
}

func (c *Conn) nodeFor(p Part) (*redis.Client, error) {
	if c.cluster == nil {
		return c.single, nil
	}
	node, err := c.cluster.MasterForKey(c.ctx, c.layout.prefix+p.Keys[0])
	if err != nil {
		c.refreshSlots()
	}
	return node, err
}

// refreshSlots asks for a new slot map in the background. go-redis does not do
// that by itself for commands that it may not retry.
func (c *Conn) refreshSlots() {
	if c.cluster != nil && c.ctx.Err() == nil {
		c.cluster.ReloadState(c.ctx)
	}
}

// Primaries returns a client for each server that takes writes. On a cluster
// it asks the cluster first.
func Primaries(ctx context.Context, rdb redis.UniversalClient) ([]*redis.Client, error) {
	switch rdb := rdb.(type) {
	case *redis.Client:
		return []*redis.Client{rdb}, nil
	case *redis.ClusterClient:
		var mu sync.Mutex
		var nodes []*redis.Client
		err := rdb.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			nodes = append(nodes, node)
			return nil
		})
		return nodes, err
	}
	return nil, fmt.Errorf("cannot find the servers of a %T", rdb)
}

// nodeAt finds the node that a redirection names. go-redis lists its nodes only
// after asking a random one, which may be hung, so sampling its map comes first.
func (c *Conn) nodeAt(addr string) (*redis.Client, error) {
	const samples = 1000
	named := func(node *redis.Client) bool {
		return node.Options().Addr == addr || node.Options().NodeAddress == addr
	}
	for n := range samples {
		if node, err := c.cluster.MasterForKey(c.ctx, strconv.Itoa(n)); err == nil && named(node) {
			return node, nil
		}
	}
	nodes, err, _ := c.lookups.Do("primaries", func() (any, error) { return Primaries(c.ctx, c.rdb) })
	if err != nil {
		return nil, err
	}
	for _, node := range nodes.([]*redis.Client) {
		if named(node) {
			return node, nil
		}
	}
	return nil, fmt.Errorf("redirected to %q, which is not yet a known primary", addr)
}
