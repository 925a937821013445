//go:build unix

package faultsuite

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/embedded"
	leasestore "github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/redisserver"
	"github.com/leasehold/leasehold/internal/testkit/steps"
)

// A deployment is running servers, and the ways to break them.
type deployment struct {
	access    access
	servers   []string // those that hold data, if there are several
	faults    []injector
	primaries func() []*redis.Client
	unplanned func() ([]fault, error) // waits until all is well; see failovers.watch
	close     func()

	firstNetwork *faultproxy.Proxy // worker 0's, once it has started
}

// A topology starts a deployment for a workload of so many keys, whose leases
// wait for so many replicas.
type topology func(keys, replicas int) (*deployment, error)

const (
	flushScripts = "flush scripts"
	restartEmpty = "restart empty"
)

func keysBelow(count int) []int {
	keys := make([]int, count)
	for i := range keys {
		keys[i] = i
	}
	return keys
}

func noneUnplanned() ([]fault, error) { return nil, nil }

func onMiniredis(keys, _ int) (*deployment, error) {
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
			return fault{target: server.Addr(), forgets: keysBelow(keys)}, errors.Join(err, server.Restart())
		}},
	}
	return d, nil
}

func onSingle(keys, _ int) (*deployment, error) {
	node, err := redisserver.Start()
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
			return fault{target: node.Addr(), forgets: keysBelow(keys)}, node.Restart()
		}},
		{"freeze server", func(s step) (fault, error) {
			node.Freeze()
			time.Sleep(s.length)
			node.Thaw()
			return fault{target: node.Addr()}, nil
		}},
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

// leftovers waits for all keys to go, and describes those that stay. Fence counters
// are meant to, and so is a receipt that will run out in its time.
func (d *deployment) leftovers(patience time.Duration) ([]string, error) {
	ctx := context.Background()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		late := time.Now().After(deadline)
		var left []string
		for _, primary := range d.primaries() {
			names, err := primary.Keys(ctx, "*").Result()
			if err != nil {
				return nil, err
			}
			for _, name := range names {
				if strings.Contains(name, "~leasehold:fence") {
					continue
				}
				if ttl := primary.PTTL(ctx, name).Val(); !steps.IsReceipt(name) || ttl == -1 || ttl > leasestore.ReceiptLife {
					left = append(left, fmt.Sprintf("%q = %q, PTTL %v", name, primary.Get(ctx, name).Val(), ttl))
				}
			}
		}
		if len(left) == 0 || late {
			return left, nil
		}
	}
}
