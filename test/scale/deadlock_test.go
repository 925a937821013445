package scale_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/lease"
)

// eachTopology runs workload as a sub-benchmark on one server, and on a cluster.
func eachTopology(b *testing.B, workload func(b *testing.B, start func(testing.TB) *site)) {
	b.Run("server", func(b *testing.B) { workload(b, newServer) })
	b.Run("cluster", func(b *testing.B) { workload(b, newCluster) })
}

// BenchmarkNestedWaits has calls wait inside leases of their own, while nothing changes. The
// same leases and waits with no nesting show how much of the cost is the search for deadlocks.
func BenchmarkNestedWaits(b *testing.B) {
	eachTopology(b, func(b *testing.B, start func(testing.TB) *site) {
		for _, shape := range []struct {
			clients int
			ownKeys bool
		}{{1, false}, {1, true}, {lineClients, false}, {lineClients, true}} {
			b.Run(fmt.Sprintf("clients=%d/own-keys=%t", shape.clients, shape.ownKeys), func(b *testing.B) {
				eachSize(b, []int{1000, 10_000}, func(b *testing.B, n int) {
					apart := waitBesideLeases(start(b), n, shape.clients, shape.ownKeys, false, 5*time.Second)
					nested := waitBesideLeases(start(b), n, shape.clients, shape.ownKeys, true, 5*time.Second)
					b.ReportMetric(nested.percentOfCore(), "server-%core")
					b.ReportMetric(apart.percentOfCore(), "unnested-%core")
					b.ReportMetric(nested.commandsPerSecond()-apart.commandsPerSecond(), "extra-commands/s")
				})
			})
		}
	})
}

func waitBesideLeases(s *site, n, clientCount int, ownKeys, nested bool, watch time.Duration) cost {
	ctx, clients, wanted := s.tb.Context(), s.clients(clientCount), []string{hotKey}
	if ownKeys {
		wanted = numbered("wanted:", n)
	}
	slow, err := s.client().Acquire(ctx, wanted, lease.WithTTL(time.Hour))
	must(s.tb, err)

	var callers errgroup.Group
	for i := range n {
		c := clients[i%len(clients)]
		callers.Go(func() error {
			return c.Do(ctx, []string{"outer:" + strconv.Itoa(i)}, func(inside context.Context, _ *lease.Lease) error {
				if !nested {
					inside = ctx
				}
				return c.Do(inside, []string{wanted[i%len(wanted)]}, nothing)
			}, lease.WithTTL(time.Hour))
		})
	}
	s.awaitWaiters(n)
	time.Sleep(3 * time.Second) // until the waits are posted
	idle := s.watch(watch)
	must(s.tb, slow.Release())
	must(s.tb, callers.Wait())
	return idle
}

// BenchmarkRing has a client for each member, and each waits for the one that began before it.
func BenchmarkRing(b *testing.B) {
	eachTopology(b, func(b *testing.B, start func(testing.TB) *site) {
		eachSize(b, []int{30, 300}, func(b *testing.B, n int) {
			s, keys := start(b), numbered("member:", n)
			clients, held := s.clients(n), make([]*lease.Lease, n)
			for i, c := range clients {
				var err error
				held[i], err = c.Acquire(b.Context(), keys[i:i+1])
				must(b, err)
			}

			gaveWay := make(chan time.Time, n)
			var members errgroup.Group
			for i, l := range held {
				members.Go(func() error {
					err := clients[i].Do(l.Context(), []string{keys[(i+n-1)%n]}, nothing)
					if errors.Is(err, lease.ErrDeadlock) {
						gaveWay <- time.Now()
						err = nil
					}
					return errors.Join(err, l.Release())
				})
				time.Sleep(time.Millisecond)
			}
			closed := time.Now()
			must(b, members.Wait())
			if len(gaveWay) != 1 {
				b.Fatalf("%d gave way", len(gaveWay))
			}
			b.ReportMetric((<-gaveWay).Sub(closed).Seconds(), "found-s")
		})
	})
}
