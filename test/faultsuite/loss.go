//go:build unix

package faultsuite

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// These faults make one server lose data, with no failover.
const (
	restartEmpty    = "restart empty"
	restartSnapshot = "restart from an older snapshot"
	flushAll        = "FLUSHALL"
	evict           = "evict every key with a TTL"
)

// roomyMemory is a limit that no run reaches by itself.
const roomyMemory = "256mb"

func serverArgs(p plan) []string {
	if !p.evicts {
		return nil
	}
	return []string{"--maxmemory", roomyMemory, "--maxmemory-policy", "volatile-lru"}
}

func flush(server *node) error { return server.Admin().FlushAll(context.Background()).Err() }

// restartFromSnapshot loses the writes of a moment, and brings back the locks that they had freed.
func restartFromSnapshot(server *node, s step) error {
	if err := server.Admin().Save(context.Background()).Err(); err != nil {
		return err
	}
	time.Sleep(min(s.length, maxLag))
	return server.RestartFromSnapshot()
}

// squeeze has the server run out of memory again and again, with room for grants in between.
func squeeze(server *node, s step) error {
	ctx, admin := context.Background(), server.Admin()
	evicted := func() string { return admin.InfoMap(ctx, "stats").Item("Stats", "evicted_keys") }
	before := evicted()
	for end := time.Now().Add(s.length); time.Now().Before(end); time.Sleep(10 * tick) {
		err := admin.ConfigSet(ctx, "maxmemory", "1").Err()
		time.Sleep(2 * tick)
		if err := errors.Join(err, admin.ConfigSet(ctx, "maxmemory", roomyMemory).Err()); err != nil {
			return err
		}
	}
	if evicted() == before {
		return errMissed
	}
	return nil
}

// recovering reports whether any primary is waiting for holders to reclaim their keys.
func (d *deployment) recovering() bool {
	return slices.ContainsFunc(d.primaries(), func(primary *redis.Client) bool {
		return len(primary.Keys(context.Background(), "*~leasehold:turn*/awaited").Val()) > 0
	})
}
