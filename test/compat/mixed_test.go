//go:build unix

package compat

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// A fleet is both versions of the worker, and the server that they share.
type fleet struct {
	server        *testredis.Server
	release, head side
}

func TestClientsOfBothVersions(t *testing.T) {
	testredis.Need(t)
	t.Parallel()
	release, head := buildSides(t)
	for name, test := range map[string]func(fleet, *testing.T){
		"exclude each other and order their fences": fleet.excludeEachOther,
		"resume each other's vouchers":              fleet.resumeEachOther,
		"respect a crowd":                           fleet.respectACrowd,
		"leave a new waiter its whole TTL":          fleet.leaveAWholeTTL,
		"win a key that the other saturates":        fleet.winAPlainKey,
	} {
		t.Run(name, func(t *testing.T) {
			testredis.EachReal(t, func(t *testing.T, s *testredis.Server) { test(fleet{s, release, head}, t) })
		})
	}
}

func (f fleet) bothWays(t *testing.T, name string, test func(t *testing.T, first, second side)) {
	t.Run(name+", release first", func(t *testing.T) { test(t, f.release, f.head) })
	t.Run(name+", head first", func(t *testing.T) { test(t, f.head, f.release) })
}

// putCountersAhead sets every fence counter some 80 years ahead of the clock,
// and each far from the others. It returns the least.
func putCountersAhead(t *testing.T, s *testredis.Server) int64 {
	t.Helper()
	const least, apart = 1 << 52, 1 << 30
	next := int64(least)
	s.EachNode(t, func(node *redis.Client) {
		counters, err := node.Keys(t.Context(), "lease:~leasehold:fence*").Result()
		must(t, err)
		for _, counter := range counters {
			must(t, node.Set(t.Context(), counter, next, 0).Err())
			next += apart
		}
	})
	return least
}

func (f fleet) excludeEachOther(t *testing.T) {
	// On a cluster a batch of these may lie in one slot, or in several. The
	// greatest number of permits is that of Shared.
	load := []string{"-keys={a}1,{a}2,{a}3,{b}1,{b}2,c,d,e", "-permits=1,1,2,2,2147483647", "-callers=4", "-batch=3", "-hold=1ms", "-rest=1ms"}
	runBoth := func() []turn {
		a, b := f.release.start(t, f.server, load...), f.head.start(t, f.server, load...)
		testredis.Eventually(t, 2*patience, "the sides have met often", func() bool {
			met := checkTurns(t, slices.Concat(a.soFar(), b.soFar()))
			return met.passed >= 100 && met.shared > 0
		})
		turns := slices.Concat(a.stop(), b.stop())
		checkTurns(t, turns)
		return turns
	}
	runBoth()

	// Now the clock cannot hide a counter that one side neglects.
	least := putCountersAhead(t, f.server)
	for _, turn := range runBoth() {
		if turn.Fence <= least {
			t.Fatalf("the counter was ignored: %+v", turn)
		}
	}
}

func (f fleet) resumeEachOther(t *testing.T) {
	for name, what := range map[string][]string{
		"one key":                               {"-keys=c"},
		"batch":                                 {"-keys={a}1,{a}2,d"},
		"permits":                               {"-keys={b}1,e", "-permits=2"},
		"an owner that reads as a group's name": {"-keys=f", "-owner=shared"},
	} {
		f.bothWays(t, name, func(t *testing.T, first, second side) {
			giver := first.start(t, f.server, append(what, "-keep", "-handoff")...)
			giver.await(t, 1, patience)
			turns := giver.stop()
			given := turns[len(turns)-1]

			taker := second.start(t, f.server, append(what, "-keep", "-resume="+given.Voucher)...)
			taker.await(t, 1, patience)
			if resumed := taker.stop()[0]; resumed.Fence <= given.Fence {
				t.Errorf("the fence did not grow:\n%+v\n%+v", given, resumed)
			}
			steps.WantLocks(t, f.server)
		})
	}
}

// The last release hands keys to a waiter for 2 s, which today's clients would
// take for their whole TTL.
func (f fleet) leaveAWholeTTL(t *testing.T) {
	for name, want := range map[string]struct {
		keys    []string
		permits int
	}{
		"one key": {[]string{"c"}, 1},
		"batch":   {[]string{"{a}1", "{a}2"}, 1},
		"permit":  {[]string{"d"}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			holder := f.release.start(t, f.server, "-keep", "-keys="+strings.Join(want.keys, ","))
			holder.await(t, 1, patience)

			rdb := f.server.Client(t)
			c := steps.ClientOn(t, rdb, lease.WithTTL(time.Hour), lease.WithPermits(want.permits))
			result := steps.Async(func() error {
				return c.Do(t.Context(), want.keys, func(ctx context.Context, _ *lease.Lease) error {
					for _, key := range want.keys {
						if left := rdb.PTTL(ctx, steps.Prefix+key); left.Val() < time.Hour-patience {
							t.Errorf("%v, want an hour", left)
						}
					}
					return nil
				}, steps.Patiently())
			})
			f.awaitListener(t)
			holder.stop()
			must(t, steps.Receive(t, result, patience))
		})
	}
}

// awaitListener waits until a waiter would hear of a grant. One that finds it by
// checking in extends it, which would hide a short one.
func (f fleet) awaitListener(t *testing.T) {
	t.Helper()
	testredis.Eventually(t, patience, "the waiter listens", func() (found bool) {
		f.server.EachNode(t, func(node *redis.Client) {
			found = found || len(node.PubSubChannels(t.Context(), "*").Val()) > 0
		})
		return found
	})
	time.Sleep(100 * time.Millisecond) // it checks in as soon as it listens
}

func (f fleet) winAPlainKey(t *testing.T) {
	f.wantNoStarving(t, "short holds", "-hold=1ms", "-permits=1", "-permits=1")
	f.wantNoStarving(t, "long holds", "-hold=100ms", "-permits=1", "-permits=1")
}

// wantNoStarving has a crowd of one version keep a key in demand, and a latecomer of the other ask for it.
func (f fleet) wantNoStarving(t *testing.T, name, hold, crowdPermits, latecomerPermits string) {
	const wins, limit = 2, 20 * time.Second
	f.bothWays(t, name, func(t *testing.T, first, second side) {
		crowd := first.start(t, f.server, "-keys=hot", "-callers=8", hold, crowdPermits)
		crowd.await(t, 3, patience)
		// It rests so that the crowd has the key again each time that it asks.
		latecomer := second.start(t, f.server, "-keys=hot", "-rest=150ms", latecomerPermits)
		for range wins {
			latecomer.awaitMore(t, 1, limit)
		}
		crowd.awaitMore(t, 1, patience)
		checkTurns(t, slices.Concat(latecomer.stop(), crowd.stop()))
	})
}
