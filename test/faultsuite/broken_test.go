//go:build unix

package faultsuite

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/newserver"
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
	"locks under another prefix": func(w *worker) error {
		return errors.Join(newserver.Prepare(context.Background(), w.rdb, "other:"), w.connect(lease.WithPrefix("other:")))
	},
	"ignores recoveries":          func(w *worker) error { return w.connect(lease.WithPrefix(keyPrefix), lease.WithRestartGrace(-1)) },
	"does not wait for replicas":  func(w *worker) error { return w.connect(lease.WithPrefix(keyPrefix)) },
	"ignores the count from WAIT": func(w *worker) error { w.rdb.AddHook(contentWithAnyCount{}); return nil },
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

	"shares an exclusive lease": altersCall(func(c *call) { c.permits = cmp.Or(c.permits, anyNumber) }),
	"ignores its permits": altersCall(func(c *call) {
		if c.permits > 1 {
			c.permits = anyNumber
		}
	}),
	"shares with a stale fence": wraps(func(next client, ctx context.Context, c call, work func(tenure)) error {
		return next(ctx, c, func(t tenure) {
			if c.permits > 1 {
				t.fence = 1
			}
			work(t)
		})
	}),
	"frees the wrong keys": altersTenure(func(t *tenure) {
		free, all := t.free, t.keys
		t.free = func(keys []int) error { return free(all[len(keys):]) }
	}),
	"ignores a spent voucher": wraps(func(next client, ctx context.Context, c call, work func(tenure)) error {
		if err := next(ctx, c, work); c.voucher == "" || !errors.Is(err, lease.ErrLost) {
			return err
		}
		c.voucher = ""
		return next(ctx, c, work)
	}),
	"lets go as it resumes": wraps(func(next client, ctx context.Context, c call, work func(tenure)) error {
		if c.voucher != "" {
			if err := next(ctx, c, func(tenure) {}); err != nil {
				return err
			}
			c.voucher = ""
			time.Sleep(10 * tick)
		}
		return next(ctx, c, work)
	}),
	"nests in any order": func(w *worker) error {
		var turns atomic.Int64
		return wraps(func(next client, ctx context.Context, c call, work func(tenure)) error {
			// In place of its first two calls it takes two spare keys, once in each order.
			first, inner := int(turns.Add(1)-1), error(nil)
			if first > 1 {
				return next(ctx, c, work)
			}
			outer := next(ctx, call{keys: []int{1000 + first}, ttl: failoverTTL}, func(t tenure) {
				time.Sleep(shortTTL)
				inner = next(t.ctx, call{keys: []int{1001 - first}, ttl: failoverTTL}, func(tenure) {})
			})
			return cmp.Or(outer, inner, context.Canceled)
		})(w)
	},
}

// contentWithAnyCount lets WAIT run, and then reports that a replica has the write.
type contentWithAnyCount struct{}

func (contentWithAnyCount) DialHook(next redis.DialHook) redis.DialHook { return next }

func (contentWithAnyCount) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (contentWithAnyCount) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		if last := cmds[len(cmds)-1]; last.Name() == "wait" {
			last.(interface{ SetVal(any) }).SetVal(int64(1))
		}
		return err
	}
}

func wraps(around func(next client, ctx context.Context, c call, work func(tenure)) error) defect {
	return func(w *worker) error {
		next := w.client
		w.client = func(ctx context.Context, c call, work func(tenure)) error { return around(next, ctx, c, work) }
		return nil
	}
}

func altersCall(alter func(*call)) defect {
	return wraps(func(next client, ctx context.Context, c call, work func(tenure)) error {
		alter(&c)
		return next(ctx, c, work)
	})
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

// keptPlan has long leases, and rivals that are quick to find a forgotten one.
func keptPlan(on topology, fault string) plan {
	p := smallPlan(on, fault)
	p.workload.SlowCallers, p.workload.SlowKeys, p.workload.QuickCallers, p.workload.Keepers = 0, 1, 3, 3
	p.serverPace.gap, p.duration = shortTTL, 4*shortTTL // the leases end with the schedule
	return p
}

// until runs p with new seeds until found is satisfied: a defect shows only if a fault or a rival meets it.
func until(t *testing.T, p plan, what string, found func(verdict) bool) {
	t.Helper()
	for p.seed = range uint64(tries) {
		if _, v := try(t, p); found(v) {
			return
		}
		t.Logf("not in run %d: %s", p.seed+1, what)
	}
	t.Errorf("not in %d runs: %s", tries, what)
}

func TestBrokenClientsAreCaught(t *testing.T) {
	needFaults(t)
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
			p := smallPlan(onSingle, c.faults...)
			p.defect, p.patience = c.defect, 2500*time.Millisecond
			until(t, p, "a breach of: "+string(c.breaks), func(v verdict) bool {
				return strings.Contains(strings.Join(v.examples[c.breaks], "\n"), c.evidence)
			})
		})
	}
}

// These runs are too busy to go beside the other tests'.
func TestClientsThatShareWronglyAreCaught(t *testing.T) {
	needFaults(t)
	for defect, breaks := range map[string]rule{
		"shares an exclusive lease": oneHolder,
		"ignores its permits":       withinPermits,
		"shares with a stale fence": fencesGrow,
		"frees the wrong keys":      oneHolder,
		"ignores a spent voucher":   resumedOnce,
		"lets go as it resumes":     keptLocked,
		"nests in any order":        noDeadlock,
	} {
		t.Run(defect, func(t *testing.T) {
			t.Parallel()
			p := smallPlan(onSingle)
			p.defect, p.patience, p.duration = defect, 2500*time.Millisecond, 4*shortTTL
			p.workload = workload{Workers: 2, Sharers: 6, QuickKeys: 16}
			until(t, p, "a breach of: "+string(breaks), func(v verdict) bool { return v.broken[breaks] > 0 })
		})
	}
}

func TestClientThatIgnoresRecoveriesIsCaughtAndFencedOff(t *testing.T) {
	needFaults(t)
	t.Parallel()
	for _, loss := range []string{restartEmpty, flushAll} {
		t.Run(loss, func(t *testing.T) {
			p := keptPlan(onSingle, loss)
			p.defect = "ignores recoveries"
			until(t, p, "two holders at once, and the store refusing one", func(v verdict) bool {
				if v.broken[staleRefused] > 0 {
					t.Errorf("the store accepted stale writes: %q", v.examples[staleRefused])
				}
				return v.broken[oneHolder] > 0 && v.refusedLive > 0
			})
		})
	}
}

func TestClientsThatDoNotHeedReplicasAreCaught(t *testing.T) {
	needFaults(t)
	t.Parallel()
	for _, defect := range []string{"does not wait for replicas", "ignores the count from WAIT"} {
		t.Run(defect, func(t *testing.T) {
			p := smallPlan(onOneAddress, staleName)
			p.defect, p.replicas = defect, 1
			until(t, p, "a breach of: "+string(oneHolder), func(v verdict) bool { return v.broken[oneHolder] > 0 })
		})
	}
	t.Run("and a sound one is not", func(t *testing.T) {
		p := smallPlan(onOneAddress, staleName)
		p.replicas = 1
		keepsEveryRule(t, p, &tally{})
	})
}
