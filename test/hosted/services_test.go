package hosted_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

func clientBehind(t *testing.T, s *Server, rule faultproxy.Rule, opts ...lease.ClientOption) *lease.Client {
	return ClientOn(t, s.Client(t, testredis.Behind(rule)), opts...)
}

// failing gives verdict to scripts of one verb, for as long as left is above 0.
func failing(verb string, left *atomic.Int64, verdict faultproxy.Verdict) faultproxy.Rule {
	return func(command []string) faultproxy.Verdict {
		if len(command) > 1 && verbOf(command[1]) == verb && left.Add(-1) >= 0 {
			return verdict
		}
		return faultproxy.Verdict{}
	}
}

func TestProxysOwnErrorsMayHaveRun(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		NextFence(t, NewClient(t, s), "k") // loads the script
		for _, text := range []string{"upstream failure", "no upstream host", "ERR Connection refused"} {
			for _, runs := range []bool{true, false} {
				var takes, renewals, releases atomic.Int64
				verdict := faultproxy.Verdict{Error: text, Runs: runs}
				c := ClientOn(t, s.Client(t, testredis.Behind(
					failing("take", &takes, verdict), failing("renew", &renewals, verdict), failing("release", &releases, verdict))))

				takes.Store(1000)
				err := c.Do(t.Context(), Keys("k"), Nothing, lease.NoWait())
				WantErr(t, err, lease.ErrUnavailable)
				WantText(t, err, text)
				WantLocks(t, s)

				takes.Store(4)
				l := Hold(t, c, Keys("k"), lease.WithTTL(2*ShortTTL))
				if s.InVirtualTime() {
					renewals.Store(2)
					WantRenewal(t, l, 2*ShortTTL)
				}
				releases.Store(2)
				Must(t, l.Release())
				WantLocks(t, s)
			}
		}
	})
}

func TestReleaseThatIsDeniedForAWhileGoesThrough(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		for _, text := range []string{"NOPERM this user has no permissions to run the 'evalsha' command", "ERR unknown command 'evalsha'"} {
			var denials atomic.Int64
			l := Hold(t, clientBehind(t, s, failing("release", &denials, faultproxy.Verdict{Error: text})), Keys("a", "b"))
			denials.Store(1 << 30)
			WantErr(t, l.Release(), lease.ErrUnavailable)
			time.Sleep(10 * time.Second)
			WantLocks(t, s, "a", "b")
			denials.Store(0)
			WantFreedSoon(t, s)
		}
	})
}

// wantOneOrder has clients take the same keys in turn and then at once, with
// each counter in turn far ahead of the clock.
func wantOneOrder(t *testing.T, s *Server, clients ...*lease.Client) {
	t.Helper()
	var ledger Ledger
	batches := [][]string{{"a"}, {"b"}, {"b", "c"}, {"c"}, {"c", "a"}, {"{t}1", "{t}2"}}
	inTurn := func() {
		for _, batch := range batches {
			for i, c := range slices.Concat(clients, clients) {
				Must(t, c.Do(t.Context(), batch, func(ctx context.Context, l *lease.Lease) error {
					WantErr(t, clients[(i+1)%len(clients)].Do(t.Context(), batch[:1], Nothing, lease.NoWait()), lease.ErrBusy)
					return ledger.Work(ctx, l)
				}, lease.NoWait()))
			}
		}
	}
	inTurn()
	ahead := NextFence(t, clients[0], "a")
	for _, name := range s.Keys(t) {
		if strings.Contains(name, "~leasehold:fence") {
			ahead += time.Hour.Microseconds()
			Must(t, s.Client(t).Set(t.Context(), name, ahead, 0).Err())
			inTurn()
		}
	}

	crowd := StartCrowd(t, 2*len(batches), func(ctx context.Context, i int) error {
		work := func(ctx context.Context, l *lease.Lease) error {
			if err := ledger.Work(ctx, l); err != nil {
				t.Error(err)
			}
			return nil
		}
		if i < 2 {
			return clients[i].DoSome(ctx, Keys("a", "b", "c"), 2, work)
		}
		return clients[i%len(clients)].Do(ctx, batches[i/2], work)
	})
	crowd.Await(200)
	crowd.Stop()
	WantFreedSoon(t, s)
}

func TestClientsAgreeWhetherOrNotTheyHaveMetCrossSlot(t *testing.T) {
	testredis.EachTimedSingle(t, func(t *testing.T, s *Server) {
		wantOneOrder(t, s, NewClient(t, s), clientBehind(t, s, faultproxy.OneSlot))
	})
}

func TestOneNodeClusterServesAPlainClientBesideAClusterClient(t *testing.T) {
	t.Parallel()
	s := testredis.Unprepared(t, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1")
	admin := s.Node.Admin()
	Must(t, admin.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	testredis.Eventually(t, 3*Soon, "the cluster is up", func() bool {
		return strings.Contains(admin.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
	})
	asCluster := s.Client(t, func(o *redis.UniversalOptions) { o.IsClusterMode = true })
	wantOneOrder(t, s, NewClient(t, s), ClientOn(t, asCluster))
}

func TestLeasesAndWaitersOutliveTheStartOfCrossSlot(t *testing.T) {
	testredis.EachTimedSingle(t, func(t *testing.T, s *Server) {
		var sharded atomic.Bool
		c := clientBehind(t, s, func(command []string) faultproxy.Verdict {
			if sharded.Load() {
				return faultproxy.OneSlot(command)
			}
			return faultproxy.Verdict{}
		}, lease.WithTTL(2*ShortTTL))
		floor := AdvanceFence(t, s, c, "a")
		l := Hold(t, c, Keys("a", "b", "c"))
		var waiters errgroup.Group
		later := func(_ context.Context, next *lease.Lease) error {
			if next.Fence() <= max(floor, l.Fence()) {
				return fmt.Errorf("fence %d follows %d", next.Fence(), l.Fence())
			}
			return nil
		}
		waiters.Go(func() error { return c.Do(t.Context(), Keys("a"), later) })
		waiters.Go(func() error { return c.Do(t.Context(), Keys("b", "c"), later) })
		waiters.Go(func() error { return c.DoSome(t.Context(), Keys("a", "c"), 1, later) })
		testredis.Eventually(t, Soon, "they are in line", func() bool { return QueueEntries(t, s) >= 3 })

		sharded.Store(true)
		time.Sleep(3 * ShortTTL)
		Must(t, l.Release())
		Must(t, Receive(t, Async(waiters.Wait), Soon))
		WantLocks(t, s)
	})
}

func TestCoalescingKeepsWithinTheArgumentLimit(t *testing.T) {
	testredis.EachOf(t, []testredis.Kind{testredis.Virtual}, func(t *testing.T, s *Server) {
		var long, refused atomic.Bool
		c := clientBehind(t, s, func(command []string) faultproxy.Verdict {
			verdict := faultproxy.MaxArgs(3999)(command)
			long.CompareAndSwap(false, len(command) > 3000)
			refused.CompareAndSwap(false, verdict.Error != "")
			return verdict
		})
		var callers errgroup.Group
		for _, key := range Numbered("k", 2000) {
			callers.Go(func() error { return c.Do(t.Context(), Keys(key), Lasting(15*time.Second), lease.NoWait()) })
		}
		Must(t, errors.Join(callers.Wait(), c.Do(t.Context(), Numbered("row", 5000), Nothing)))
		if !long.Load() || refused.Load() {
			t.Errorf("came near the limit: %v; passed it: %v", long.Load(), refused.Load())
		}
	})
}

func TestServerWithoutWaitFailsReplicatedLeasesAtOnce(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := clientBehind(t, s, faultproxy.Without("wait"))
		err := Receive(t, Async(func() error { return c.Do(t.Context(), Keys("k"), Nothing, lease.WithReplicas(1)) }), Within(s, time.Second))
		WantText(t, err, "unknown command 'wait'")
		WantLocks(t, s)
		Must(t, c.Do(t.Context(), Keys("k"), Nothing))
	})
}

// lineCount is a log that counts its lines.
type lineCount struct{ atomic.Int64 }

func (n *lineCount) Write(line []byte) (int, error) {
	n.Add(1)
	return len(line), nil
}

func TestServerWithoutSubscribeGetsOneWarningAndPolling(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		var warnings lineCount
		var tries atomic.Int64
		c := clientBehind(t, s, func(command []string) faultproxy.Verdict {
			if command[0] == "subscribe" && strings.HasSuffix(command[1], ":news") { // each try begins with that
				tries.Add(1)
			}
			return faultproxy.Without("subscribe")(command)
		}, lease.WithLogger(slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))))
		for range 3 {
			l := Hold(t, c, Keys("k"))
			waiting := Async(func() error { return c.Do(t.Context(), Keys("k"), Nothing) })
			time.Sleep(time.Minute)
			Must(t, l.Release())
			Must(t, Receive(t, waiting, 2*time.Second))
		}
		if warnings.Load() != 1 || tries.Load() > int64(4*len(s.Addrs())) {
			t.Errorf("%d warnings and %d tries to subscribe in three minutes", warnings.Load(), tries.Load())
		}
	})
}
