package testredis

import (
	"context"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/redisserver"
)

// clusters is shared by a package's tests, because a cluster takes 2 s to start. Main closes it.
var clusters pool

// A pool holds clean clusters that no test is using.
type pool struct {
	mu   sync.Mutex
	idle []*pooled
}

type pooled struct {
	*redisserver.Cluster
	config map[*redisserver.Node]map[string]string // as it was at the start
}

// borrow lends a cluster for the length of the test.
func (p *pool) borrow(t testing.TB) *Server {
	t.Helper()
	Need(t)
	c := p.take()
	if c == nil {
		var err error
		c, err = startPooled(t.Context())
		must(t, err)
	}
	t.Cleanup(func() {
		if err := c.clean(); err != nil {
			t.Logf("not reusing the cluster: %v", err)
			c.Close()
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.idle = append(p.idle, c)
	})
	return prepared(t, clusterServer(c.Cluster))
}

func (p *pool) take() *pooled {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	c := p.idle[0]
	p.idle = p.idle[1:]
	return c
}

func (p *pool) close() {
	for c := p.take(); c != nil; c = p.take() {
		c.Close()
	}
}

func startPooled(ctx context.Context) (*pooled, error) {
	// With this timeout, a busy machine is never taken for a dead node.
	cluster, err := redisserver.StartCluster(0, "--cluster-node-timeout", "60000")
	if err != nil {
		return nil, err
	}
	c := &pooled{Cluster: cluster, config: map[*redisserver.Node]map[string]string{}}
	for _, n := range c.Nodes() {
		if c.config[n], err = n.Admin().ConfigGet(ctx, "*").Result(); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

func (c *pooled) clean() error {
	for n, config := range c.config {
		if err := cleanNode(context.Background(), n.Admin(), config); err != nil {
			return err
		}
	}
	return nil
}

func cleanNode(ctx context.Context, rdb *redis.Client, config map[string]string) error {
	// Clients go before the pause does, so that their paused writes never run.
	_, err := rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.Do(ctx, "ACL", "SETUSER", "default", "reset", "on", "nopass", "~*", "&*", "+@all")
		pipe.Do(ctx, "CLIENT", "KILL", "TYPE", "normal")
		pipe.Do(ctx, "CLIENT", "KILL", "TYPE", "pubsub")
		pipe.Do(ctx, "CLIENT", "UNPAUSE")
		return nil
	})
	if err != nil {
		return err
	}
	users, err := rdb.ACLUsers(ctx).Result()
	if err != nil {
		return err
	}
	current, err := rdb.ConfigGet(ctx, "*").Result()
	if err != nil {
		return err
	}
	_, err = rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, user := range users {
			if user != "default" {
				pipe.ACLDelUser(ctx, user)
			}
		}
		for name, value := range config {
			if current[name] != value {
				pipe.ConfigSet(ctx, name, value)
			}
		}
		pipe.FlushAll(ctx)
		pipe.ScriptFlush(ctx)
		pipe.ConfigResetStat(ctx)
		pipe.Do(ctx, "SLOWLOG", "RESET")
		return nil
	})
	return err
}
