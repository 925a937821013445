//go:build unix

package faultsuite

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
)

var defects = map[string]defect{
	"ignores a loss": altersTenure(func(t *tenure) {
		t.ctx, t.err = context.WithoutCancel(t.ctx), func() error { return nil }
	}),
	"never ends its context": altersTenure(func(t *tenure) { t.ctx = context.WithoutCancel(t.ctx) }),
	"has a stale fence": func(w *worker) error {
		var previous atomic.Int64
		return altersTenure(func(t *tenure) { t.fence = previous.Swap(t.fence) })(w)
	},
	"writes past the fence": func(w *worker) error {
		fenced := w.put
		w.put = func(key int, fence int64) bool { fenced(key, fence); return true }
		return nil
	},
	"locks part of its batch": wraps(func(next client, ctx context.Context, c call, work func(tenure)) error {
		all := c.keys
		c.keys = all[:1]
		return next(ctx, c, func(t tenure) { t.keys = all; work(t) })
	}),
	"locks under another prefix": func(w *worker) error { return w.connect(lease.WithPrefix("other:")) },
	"does not wait for replicas": func(w *worker) error { return w.connect(lease.WithPrefix(keyPrefix)) },
	"keeps renewing a leaked lease": func(w *worker) error {
		return leaksAtTheEnd(w, func(ctx context.Context) error {
			_, err := w.leases.Acquire(ctx, []string{"leaked"}, lease.WithTTL(2*time.Second))
			return err
		})
	},
	"leaves a key to run out": func(w *worker) error {
		return leaksAtTheEnd(w, func(ctx context.Context) error { return w.rdb.Set(ctx, keyPrefix+"leaked", "", finalTTL).Err() })
	},
	"leaves a queue entry": func(w *worker) error {
		return leaksAtTheEnd(w, func(ctx context.Context) error {
			return w.rdb.ZAdd(ctx, keyPrefix+"~leasehold:queue:leaked", redis.Z{Member: "ticket"}).Err()
		})
	},
	"stalls": func(w *worker) error {
		return wraps(func(next client, ctx context.Context, c call, work func(tenure)) error {
			for w.phase.Load() == recovering {
				time.Sleep(tick)
			}
			return next(ctx, c, work)
		})(w)
	},
	"panics": func(w *worker) error {
		return altersTenure(func(*tenure) {
			if w.phase.Load() == finishing {
				panic("on purpose")
			}
		})(w)
	},
}

func wraps(around func(next client, ctx context.Context, c call, work func(tenure)) error) defect {
	return func(w *worker) error {
		next := w.client
		w.client = func(ctx context.Context, c call, work func(tenure)) error { return around(next, ctx, c, work) }
		return nil
	}
}

func altersTenure(alter func(*tenure)) defect {
	return wraps(func(next client, ctx context.Context, c call, work func(tenure)) error {
		return next(ctx, c, func(t tenure) { alter(&t); work(t) })
	})
}

func leaksAtTheEnd(w *worker, leak func(context.Context) error) error {
	once := sync.OnceValue(func() error { return leak(context.Background()) })
	return wraps(func(next client, ctx context.Context, c call, work func(tenure)) error {
		if c.ttl == finalTTL && once() != nil {
			return once()
		}
		return next(ctx, c, work)
	})(w)
}

// smallPlan has few keys and little traffic, and only the given faults, each longer than a TTL.
// Worker 1 is spared, so it can take over what worker 0 loses.
func smallPlan(on topology, faults ...string) plan {
	long := pace{gap: 200 * time.Millisecond, shortest: 2 * shortTTL, longest: 2 * shortTTL}
	return plan{
		topology: on, duration: shortTTL, only: append([]string{}, faults...), workerPace: long, serverPace: long, patience: patience,
		workload: workload{
			Workers: 2, SlowCallers: 8, QuickCallers: 1, SlowKeys: 16, QuickKeys: 16,
			Think: 10 * time.Millisecond, KnockPercent: 75, LeastSlowHold: 2 * shortTTL,
		},
		spared: 1,
	}
}

// forgetfulPlan has many free keys, since a server that forgets a release keeps
// the successor out, and rivals that are quick to find a forgotten grant.
func forgetfulPlan(on topology, fault string) plan {
	p := smallPlan(on, fault)
	p.workload.SlowKeys, p.workload.QuickKeys, p.workload.QuickCallers = 64, 64, 4
	p.workload.LeastSlowHold, p.workload.Failovers = shortTTL/2, true
	return p
}

// until runs p with new seeds until found is satisfied: a defect shows only if a fault or a rival meets it.
func until(t *testing.T, p plan, what string, found func(verdict) bool) {
	t.Helper()
	const tries = 12
	for p.seed = range uint64(tries) {
		if _, v := try(t, p); found(v) {
			return
		}
		t.Logf("not in run %d: %s", p.seed+1, what)
	}
	t.Errorf("not in %d runs: %s", tries, what)
}

func TestBrokenClientsAreCaught(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		defect   string
		faults   []string
		breaks   rule
		evidence string
	}{
		{"ignores a loss", []string{"cut network"}, oneHolder, "worker 0"},
		{"never ends its context", []string{"cut network"}, toldFirst, "worker 0"},
		{"writes past the fence", []string{"pause worker"}, staleRefused, "worker 0"},
		{"has a stale fence", nil, fencesGrow, "worker 0"},
		{"locks part of its batch", nil, oneHolder, "worker 0"},
		{"locks under another prefix", nil, oneHolder, "worker 0"},
		{"keeps renewing a leaked lease", nil, nothingLeft, "leaked"},
		{"leaves a key to run out", nil, nothingLeft, "leaked"},
		{"leaves a queue entry", nil, nothingLeft, "leaked"},
		{"stalls", nil, progress, "worker 0 caller 0"},
		{"panics", nil, nothingAmiss, "on purpose"},
	} {
		t.Run(c.defect, func(t *testing.T) {
			t.Parallel()
			p := smallPlan(anyServer(t), c.faults...)
			p.defect, p.patience = c.defect, 2500*time.Millisecond
			until(t, p, "a breach of: "+string(c.breaks), func(v verdict) bool {
				return strings.Contains(strings.Join(v.examples[c.breaks], "\n"), c.evidence)
			})
		})
	}
}

func TestStoreRefusesHolderWhoseKeysWereForgotten(t *testing.T) {
	t.Parallel()
	until(t, forgetfulPlan(anyServer(t), restartEmpty), "two holders at once, and the store refusing one", func(v verdict) bool {
		requireAllKept(t, v)
		return v.excused > 0 && v.refusedLive > 0
	})
}

func TestClientThatSkipsReplicasIsCaught(t *testing.T) {
	if !*everyTopology {
		t.Skip("needs -faults")
	}
	t.Parallel()
	testredis.Need(t)
	p := forgetfulPlan(onSentinel, sentinelFailover)
	p.defect, p.replicas = "does not wait for replicas", 1
	// The two primaries coexist only briefly, and a sound worker is granted nothing meanwhile.
	p.workload.Workers, p.workload.SlowCallers, p.workload.QuickCallers, p.workload.SlowKeys = 1, 32, 16, 128
	until(t, p, "a breach of: "+string(oneHolder), func(v verdict) bool { return v.broken[oneHolder] > 0 })
}
