//go:build unix

package faultsuite

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/embedded"
	"github.com/leasehold/leasehold/internal/newserver"
	"github.com/leasehold/leasehold/internal/testkit/redisserver"
)

// A deployment is running servers, and the ways to break them.
type deployment struct {
	access    access
	servers   []string // those that hold data, if there are several
	faults    []injector
	primaries func() []*redis.Client
	unplanned func() ([]fault, error) // waits until all is well; see failovers.watch
	close     func()

	hosts []*host // once the workers have started
}

// A topology starts the deployment for a plan.
type topology func(plan) (*deployment, error)

const flushScripts = "flush scripts"

func keysBelow(count int) []int {
	keys := make([]int, count)
	for i := range keys {
		keys[i] = i
	}
	return keys
}

func noneUnplanned() ([]fault, error) { return nil, nil }

func onMiniredis(p plan) (*deployment, error) {
	keys := keysBelow(p.workload.keyCount())
	server, err := embedded.Start()
	if err != nil {
		return nil, err
	}
	admin := redis.NewClient(&redis.Options{Addr: server.Addr()})
	d := &deployment{
		access:    access{Addrs: []string{server.Addr()}},
		primaries: func() []*redis.Client { return []*redis.Client{admin} },
		unplanned: noneUnplanned,
		close:     func() { admin.Close(); server.Close() },
	}
	d.faults = []injector{
		{flushScripts, d.flushScripts},
		{restartEmpty, func(step) (fault, error) {
			err := admin.FlushAll(context.Background()).Err()
			return fault{target: server.Addr(), forgets: keys, empties: true}, errors.Join(err, server.Restart())
		}},
	}
	return d, nil
}

func onSingle(p plan) (*deployment, error) {
	keys := keysBelow(p.workload.keyCount())
	node, err := redisserver.Start(serverArgs(p)...)
	if err != nil {
		return nil, err
	}
	d := &deployment{
		access:    access{Addrs: []string{node.Addr()}},
		primaries: func() []*redis.Client { return []*redis.Client{node.Admin()} },
		unplanned: noneUnplanned,
		close:     node.Close,
	}
	d.faults = []injector{
		{flushScripts, d.flushScripts},
		{restartEmpty, func(step) (fault, error) {
			return fault{target: node.Addr(), forgets: keys, empties: true}, node.Restart()
		}},
		{flushAll, func(step) (fault, error) {
			return fault{target: node.Addr(), forgets: keys, empties: true}, flush(node)
		}},
		{restartSnapshot, func(s step) (fault, error) {
			return fault{target: node.Addr(), forgets: keys}, restartFromSnapshot(node, s)
		}},
		{"freeze server", func(s step) (fault, error) {
			node.Freeze()
			time.Sleep(s.length)
			node.Thaw()
			return fault{target: node.Addr()}, nil
		}},
	}
	if p.evicts {
		d.faults = append(d.faults, injector{evict, func(s step) (fault, error) {
			return fault{target: node.Addr(), evicts: keys}, squeeze(node, s)
		}})
	}
	return d, nil
}

func (d *deployment) flushScripts(step) (fault, error) {
	var errs []error
	for _, primary := range d.primaries() {
		errs = append(errs, primary.ScriptFlush(context.Background()).Err())
	}
	return fault{target: "every primary"}, errors.Join(errs...)
}

// prepare spares the workers the wait on a new server.
func (d *deployment) prepare() error {
	a := d.access
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: a.Addrs, MasterName: a.MasterName, IsClusterMode: a.Cluster})
	defer rdb.Close()
	return newserver.Prepare(context.Background(), rdb, keyPrefix)
}

// needsInfo reports whether a failover gives no sign to a client that is denied INFO.
func (d *deployment) needsInfo() bool {
	version := d.primaries()[0].InfoMap(context.Background(), "server").Item("Server", "redis_version")
	return len(d.servers) > 0 && strings.HasPrefix(version, "6.")
}

// replaced describes an old primary that has served since from, and has now stopped.
func (d *deployment) replaced(old *node, promoted, from instant) replacement {
	r := replacement{promoted: promoted, from: from, lastUsed: map[int]instant{}}
	for worker, h := range d.hosts {
		r.lastUsed[worker] = instant(h.lastUsed[old.Addr()].Load())
	}
	return r
}
