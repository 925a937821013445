package scale_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// A reserver is a batch that was overtaken until it reserved its keys, and now
// waits for one holder.
type reserver struct {
	site   *site
	rival  *lease.Client
	holder *lease.Lease
	call   errgroup.Group
}

// overtake has c ask for keys while a rival holds one or other of the first
// two, and returns when the rival finds the other reserved.
func (s *site) overtake(ctx context.Context, c *lease.Client, keys []string) *reserver {
	r := &reserver{site: s, rival: s.client(), holder: s.hold(keys[0])}
	r.call.Go(func() error { return c.Do(ctx, keys, nothing) })
	s.tb.Cleanup(func() { _ = r.call.Wait() }) // has something to wait for only after a failure
	s.awaitWaiters(1)
	next := 1
	testredis.Eventually(s.tb, patience, "the batch reserves its keys", func() bool {
		time.Sleep(50 * time.Millisecond) // lets the batch meet each holder
		l, reserved := r.try(keys[next])
		if l != nil {
			must(s.tb, r.holder.Release())
			r.holder, next = l, 1-next
		}
		return reserved
	})
	return r
}

// try returns the rival's lease on key, or else whether a reservation was in the way.
func (r *reserver) try(key string) (l *lease.Lease, reserved bool) {
	l, err := r.rival.Acquire(r.site.tb.Context(), []string{key}, lease.NoWait())
	if busy, ok := errors.AsType[*lease.BusyError](err); ok {
		return nil, busy.Holders[0].Reserved
	}
	must(r.site.tb, err)
	return l, false
}

// awaitLull returns once the batch has stopped sending its keys.
func (s *site) awaitLull() {
	s.tb.Helper()
	testredis.Eventually(s.tb, patience, "the server has a quiet moment", func() bool {
		return s.watch(200*time.Millisecond).percentOfCore() < 10
	})
}

// waitingCosts are for a batch that reserves its keys and then waits for a long holder.
type waitingCosts struct {
	alone   cost // taking and releasing the batch, with nobody in the way
	idle    cost // with no caller at all
	early   cost // while it reserves, and then lets its other keys go
	waiting cost // from then on
}

func waitReserving(tb testing.TB, keyCount int) waitingCosts {
	s := newCluster(tb)
	c, keys := s.client(), numbered("row:", keyCount)
	alone := s.measure(func() { must(tb, c.Do(tb.Context(), keys, nothing)) })
	idle := s.watch(time.Second)
	r := s.overtake(tb.Context(), c, keys)
	early := s.measure(func() {
		time.Sleep(2 * time.Second)
		must(tb, r.rival.Do(tb.Context(), keys[keyCount-1:], nothing))
	})
	s.awaitLull()
	waiting := s.watch(3 * time.Second)
	must(tb, r.holder.Release())
	must(tb, r.call.Wait())
	s.wantNoLocks()
	return waitingCosts{alone, idle, early, waiting}
}

func TestReservingBatchWaitsQuietlyOnACluster(t *testing.T) {
	c := waitReserving(t, size(2000, 20_000))
	atMost(t, "commands until it lets its other keys go", c.early.commands, 3*c.alone.commands)
	atMost(t, "commands a second while it waits", c.waiting.commandsPerSecond(), idleCommands)
}

func BenchmarkWaitingReserver(b *testing.B) {
	eachSize(b, []int{1000, 20_000}, func(b *testing.B, keyCount int) {
		c := waitReserving(b, keyCount)
		b.ReportMetric(c.idle.percentOfCore(), "idle-%core")
		b.ReportMetric(ratio(c.early.cpu, c.alone.cpu), "early-cpu-vs-alone")
		b.ReportMetric(c.waiting.percentOfCore(), "waiting-%core")
		b.ReportMetric(c.waiting.commandsPerSecond(), "waiting-commands/s")
		reportStalls(b, c.early, c.waiting)
	})
}

// dialWhile returns a Dialer whose connections end with alive.
func dialWhile(alive context.Context) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err == nil {
			context.AfterFunc(alive, func() { _ = conn.Close() })
		}
		return conn, err
	}
}

// dieReserving cuts off a batch that has reserved its keys. It returns how long
// the next caller of one of them waited, and the cost until no trace was left.
func dieReserving(tb testing.TB, keyCount int) (heldUp time.Duration, aftermath cost) {
	s := newServer(tb)
	alive, die := context.WithCancel(tb.Context())
	defer die()
	rdb := s.server.Client(tb, func(o *redis.UniversalOptions) { o.Dialer = dialWhile(alive) })
	ctx, cancel := context.WithCancel(tb.Context())
	defer cancel()
	r := s.overtake(ctx, s.clientOn(rdb), numbered("row:", keyCount))
	testredis.Eventually(tb, patience, "the batch stands in every key's line", func() bool {
		return s.nodes[0].DBSize(tb.Context()).Val() >= int64(keyCount)
	})
	must(tb, rdb.Close()) // which stops only new connections
	die()
	cancel()
	aftermath = s.measure(func() {
		died := time.Now()
		must(tb, r.holder.Release())
		must(tb, r.rival.Do(tb.Context(), r.holder.Keys(), nothing))
		heldUp = time.Since(died)
		// DBSIZE, unlike KEYS or SCAN, leaves the expiring to the server.
		testredis.Eventually(tb, patience, "only a few keys are left", func() bool {
			return s.nodes[0].DBSize(tb.Context()).Val() <= 5 && !slices.ContainsFunc(s.server.Keys(tb), func(key string) bool {
				return !steps.IsLasting(key) && !strings.HasSuffix(key, "/roll") && !strings.HasSuffix(key, "/terms")
			})
		})
	})
	if err := r.call.Wait(); err == nil {
		tb.Error("the batch was granted without a connection")
	}
	return heldUp, aftermath
}

func TestDeadReserverOfAHugeBatchLeavesNoTrace(t *testing.T) {
	_, aftermath := dieReserving(t, size(20_000, 1_000_000))
	atMost(t, "scripts run after its death", aftermath.scripts, 100)
}

func BenchmarkDeadReserver(b *testing.B) {
	eachSize(b, []int{1000, 100_000, 1_000_000}, func(b *testing.B, keyCount int) {
		heldUp, aftermath := dieReserving(b, keyCount)
		b.ReportMetric(milliseconds(heldUp), "held-up-ms")
		b.ReportMetric(milliseconds(aftermath.elapsed), "gone-ms")
		b.ReportMetric(milliseconds(aftermath.cpu), "server-ms")
		reportStalls(b, aftermath)
	})
}
