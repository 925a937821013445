package scale_test

import (
	"context"
	"errors"
	"math"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/leasehold/leasehold/lease"
)

func BenchmarkDoSomeOfFreeCandidates(b *testing.B) {
	for _, n := range []int{10_000, 100_000, 1_000_000}[:size(2, 3)] {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			c, candidates := newServer(b).client(), numbered("row:", n)
			b.ReportAllocs()
			for b.Loop() {
				must(b, c.DoSome(b.Context(), candidates, 100, nothing))
			}
		})
	}
}

// allocatedBy returns the bytes that f allocates, in the least of a few runs.
func allocatedBy(f func()) float64 {
	least := math.Inf(1)
	for range 5 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		f()
		runtime.ReadMemStats(&after)
		least = min(least, float64(after.TotalAlloc-before.TotalAlloc))
	}
	return least
}

func TestDoSomeSpendsNoMemoryOnCandidatesThatItDoesNotReach(t *testing.T) {
	c := newServer(t).client()
	long := numbered("row:", 200_000)
	outer, err := c.Acquire(t.Context(), long[:3], lease.Shared())
	must(t, err)
	for name, call := range map[string]func(candidates []string) error{
		"plain": func(candidates []string) error { return c.DoSome(t.Context(), candidates, 100, nothing) },
		"shared, inside a lease on some of them": func(candidates []string) error {
			return c.DoSome(outer.Context(), candidates, 100, nothing, lease.Shared())
		},
	} {
		few := allocatedBy(func() { must(t, call(long[:2000])) })
		many := allocatedBy(func() { must(t, call(long)) })
		atMost(t, name+": bytes for 100 times the candidates, as a ratio", many/few, 1.5)
	}
}

// waitOnHeld returns what calls of DoSome cost the servers in a stretch of their wait.
func (s *site) waitOnHeld(calls, candidateCount int, settle, stretch time.Duration, opts ...lease.Option) cost {
	candidates := numbered("row:", candidateCount)
	held, err := s.client().Acquire(s.tb.Context(), candidates, lease.WithTTL(time.Hour))
	must(s.tb, err)
	c := s.client()
	ctx, cancel := context.WithCancel(s.tb.Context())
	var waiters sync.WaitGroup
	for range calls {
		waiters.Go(func() {
			if err := c.DoSome(ctx, candidates, 100, nothing, opts...); !errors.Is(err, lease.ErrBusy) {
				s.tb.Errorf("a waiter got %v", err)
			}
		})
	}
	s.awaitWaiters(calls)
	time.Sleep(settle)
	waiting := s.watch(stretch)
	cancel()
	waiters.Wait()
	_ = held.Release() // a huge one may finish in the background
	return waiting
}

func BenchmarkDoSomeWaitsOnHeldCandidates(b *testing.B) {
	const calls, settle, stretch = 20, 4 * time.Second, 6 * time.Second
	run := func(name string, sizes []int, newSite func(testing.TB) *site, opts ...lease.Option) {
		b.Run(name, func(b *testing.B) {
			eachSize(b, sizes, func(b *testing.B, n int) {
				newSite(b).waitOnHeld(calls, n, settle, stretch, opts...).report(b, calls, "waiter")
			})
		})
	}
	run("server", []int{100_000, 1_000_000}, newServer)
	run("server-lines-only", []int{64}, newServer)
	run("shared", []int{10_000, 100_000}, newServer, lease.Shared())
	run("cluster", []int{2000, 20_000}, newCluster)
	run("cluster-lines-only", []int{64}, newCluster)
}

func TestAWaitingDoSomeSendsOnlyAPartOfALongListEachSecond(t *testing.T) {
	const candidates, bytesEach = 50_000, len("$15\r\nlease:row:12345\r\n")
	waiting := newServer(t).waitOnHeld(1, candidates, 0, time.Second)
	// The default policy polls up to 9 times in its first second, each time for a quarter of a second's share.
	atMost(t, "candidates sent in a second", waiting.received/float64(bytesEach)/waiting.elapsed.Seconds(), 10_000)
}
