package transport

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

var errNoOwner = errors.New("the cluster names no primary for the key's slot")

// PrimaryOf returns the primary that has key. It blocks only until there is a slot map.
func (c *Conn) PrimaryOf(ctx context.Context, key string) (Primary, error) {
	primary, err := c.RouteOf(ctx, key)
	if rdb, clustered := c.rdb.(*redis.ClusterClient); err == nil && clustered && !hasOwner(rdb, c.prefix+key) {
		c.topology.refresh()
		return Primary{}, NotSent{errNoOwner}
	}
	return primary, err
}

// RouteOf is a quicker PrimaryOf, which may name any primary for a key that has none.
func (c *Conn) RouteOf(ctx context.Context, key string) (Primary, error) {
	if !c.topology.loaded() {
		if _, err := interruptibly(ctx, func() (struct{}, error) { return struct{}{}, c.topology.load() }, nil); err != nil {
			return Primary{}, NotSent{err}
		}
	}
	n, err := c.topology.nodeFor(c.prefix, key)
	if err != nil {
		c.topology.refresh()
		return Primary{}, NotSent{err}
	}
	return Primary{n}, nil
}

// Addr is as the application's client has it.
func (p Primary) Addr() string { return p.node.server.client.Options().Addr }

// Survey fetches a cluster's slot map, and counts its primaries, some of which may have
// no slot. If no node answers, it goes by the map that it has. It fails when ctx ends.
func (c *Conn) Survey(ctx context.Context) (primaries int, err error) {
	rdb, clustered := c.rdb.(*redis.ClusterClient)
	if !clustered {
		return 1, nil
	}
	return interruptibly(ctx, func() (int, error) {
		var count atomic.Int64
		err := rdb.ForEachMaster(c.ctx, func(context.Context, *redis.Client) error {
			count.Add(1)
			return nil
		})
		return int(count.Load()), err
	}, nil)
}

// RequirePasses makes none the arguments of a connection that has no pass. It must
// come before any other use of the Conn.
func (c *Conn) RequirePasses(none PassArgs) { *c.noPass = none }

// A Primary is a server that has keys. Two are equal if they are the same one.
type Primary struct{ node *node }

// SetPass replaces the primary's pass, which must never be changed.
func (p Primary) SetPass(pass *Pass) { p.node.server.passes.current.Store(pass) }
