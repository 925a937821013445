package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/redisserver"
)

// A fault is one way for Redis to lose a key.
type fault struct {
	name     string
	replicas int
	args     []string // of a server with no replica
	before   step     // runs just before the grant
	strike   step     // runs after it, and returns once Redis is back
}

type step func(context.Context, *site) error

// control shows that each library is driven as it should be.
var control = fault{name: "None", before: nothing, strike: nothing}

var losses = []fault{
	{name: "Restart with no data", before: nothing, strike: restart},
	{name: "Restart from an older snapshot", before: save, strike: restartFromSnapshot},
	{name: "Failover, primary killed", replicas: 1, before: cutOffReplica, strike: failOver((*redisserver.Node).Kill)},
	{name: "Failover, primary frozen", replicas: 1, before: cutOffReplica, strike: failOver((*redisserver.Node).Freeze)},
	{name: "Eviction under `volatile-lru`", args: []string{"--maxmemory", "8mb", "--maxmemory-policy", "volatile-lru"}, before: nothing, strike: fillAndEmpty},
	{name: "`FLUSHALL`", before: nothing, strike: flush},
}

// A site is a primary and perhaps a replica, behind one address.
type site struct {
	*redisserver.Replicated
	serving atomic.Pointer[redisserver.Node]
}

func startSite(f fault) (*site, error) {
	s := &site{Replicated: new(redisserver.Replicated)}
	var err error
	if f.replicas > 0 {
		s.Replicated, err = redisserver.StartReplicated(f.replicas)
	} else {
		s.Primary, err = redisserver.Start(f.args...)
	}
	if err != nil {
		return nil, err
	}
	s.serving.Store(s.Primary)
	return s, nil
}

// dial stands for a name in DNS: new connections follow a failover, and old ones stay.
func (s *site) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, s.serving.Load().Addr())
}

func nothing(context.Context, *site) error { return nil }

func restart(_ context.Context, s *site) error { return s.Primary.Restart() }

func save(ctx context.Context, s *site) error { return s.Primary.Admin().Save(ctx).Err() }

func restartFromSnapshot(_ context.Context, s *site) error { return s.Primary.RestartFromSnapshot() }

func flush(ctx context.Context, s *site) error { return s.Primary.Admin().FlushAll(ctx).Err() }

// cutOffReplica leaves it with every write so far, and keeps all further ones from it.
func cutOffReplica(ctx context.Context, s *site) error {
	if err := s.WaitReady(); err != nil {
		return err
	}
	replica := s.Replicas[0].Admin()
	return errors.Join(replica.ConfigSet(ctx, "masterauth", "wrong").Err(), replica.Do(ctx, "client", "kill", "type", "master").Err())
}

func failOver(die func(*redisserver.Node)) step {
	return func(ctx context.Context, s *site) error {
		die(s.Primary)
		err := s.Replicas[0].Admin().Do(ctx, "replicaof", "no", "one").Err()
		s.serving.Store(s.Replicas[0])
		return err
	}
}

// fillAndEmpty stores keys that have no TTL until the server refuses one, so it has evicted
// all that it can. It then deletes them, since a full server keeps every newcomer out.
func fillAndEmpty(ctx context.Context, s *site) error {
	var keys []string
	for value := strings.Repeat("x", 32<<10); ; {
		keys = append(keys, fmt.Sprint("data:", len(keys)))
		switch err := s.Primary.Admin().Set(ctx, keys[len(keys)-1], value, 0).Err(); {
		case redis.IsOOMError(err):
			return s.Primary.Admin().Del(ctx, keys...).Err()
		case err != nil:
			return err
		}
	}
}
