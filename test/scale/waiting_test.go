package scale_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// waitInPairs returns the cost of batches that each wait for hotKey and a row of their own.
func waitInPairs(s *site, batches int, watch time.Duration) cost {
	l := s.formLine(batches, func(ctx context.Context, c *lease.Client, i int) error {
		return c.Do(ctx, []string{"row:" + strconv.Itoa(i), hotKey}, nothing)
	})
	observer := s.client()
	testredis.Eventually(s.tb, patience, "all stand in line", func() bool { // across slots that is some time after their refusal
		time.Sleep(time.Second / 4) // the list is long
		waiters, err := observer.Waiters(s.tb.Context(), hotKey)
		return err == nil && len(waiters) == batches
	})
	time.Sleep(2 * time.Second) // until each client has subscribed, and its waiters have checked in again
	waiting := s.watch(watch)
	l.serve()
	s.wantNoLocks()
	return waiting
}

// The limit leaves room for each waiter's check-in every 30 s.
func TestBatchesThatWaitCostNextToNothing(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *site{"server": newServer, "cluster": newCluster} {
		t.Run(name, func(t *testing.T) {
			batches := size(400, 10_000)
			waiting := waitInPairs(start(t), batches, 1500*time.Millisecond)
			atMost(t, "commands a second", waiting.commandsPerSecond(), idleCommands+float64(batches))
		})
	}
}

func BenchmarkWaitingBatches(b *testing.B) {
	eachTopology(b, func(b *testing.B, start func(testing.TB) *site) {
		eachSize(b, []int{1000, 10_000}, func(b *testing.B, batches int) {
			waiting := waitInPairs(start(b), batches, time.Duration(size(2, 30))*time.Second)
			b.ReportMetric(waiting.percentOfCore(), "server-%core")
			b.ReportMetric(waiting.commandsPerSecond(), "commands/s")
			reportStalls(b, waiting)
		})
	})
}

// A heartbeat has three commands for each line, every 700 ms.
func TestCallsThatWaitInsideLeasesCostAFewCommandsForEachKey(t *testing.T) {
	for name, ownKeys := range map[string]bool{"one key": false, "own keys": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			calls, forLines := size(300, 1000), 0
			if ownKeys {
				forLines = 6 * calls
			}
			waiting := waitBesideLeases(newServer(t), calls, 1, ownKeys, true, 2*time.Second)
			atMost(t, "commands a second", waiting.commandsPerSecond(), float64(idleCommands+calls+forLines))
		})
	}
}
