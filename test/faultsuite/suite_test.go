//go:build unix

package faultsuite

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

// longestRound bounds a history's size, and gives a long run many wind-downs to check.
const longestRound = time.Minute

type setup struct {
	name        string
	topology    topology
	replicas    int
	evicts      bool
	withoutInfo int
	serverGap   time.Duration // in a long run,
	percent     int64         // and its share of that
}

// Eviction, or one worker without INFO, makes all keep a ledger. So half of these have neither.
var setups = []setup{
	{"single", onSingle, 0, true, 2, 3 * time.Second, 30},
	{"one-address-replicas", onOneAddress, 1, false, 0, 3 * time.Second, 10},
	{"sentinel", onSentinel, 0, false, 0, 4 * time.Second, 15},
	{"sentinel-replicas", onSentinel, 1, false, 2, 4 * time.Second, 15},
	{"cluster", onCluster, 0, true, 2, 3 * time.Second, 15},
	{"cluster-replicas", onCluster, 1, false, 0, 3 * time.Second, 15},
}

// fullPlan has faults on both sides of the shortest that can cost a lease.
func fullPlan(s setup, duration, serverGap time.Duration) plan {
	return plan{
		topology: s.topology, replicas: s.replicas, evicts: s.evicts, withoutInfo: s.withoutInfo,
		duration: duration, patience: patience,
		workload: workload{
			Workers: 4, SlowCallers: 6, QuickCallers: 12, SlowKeys: 40, QuickKeys: 512,
			KnockPercent: 8, LeastSlowHold: shortTTL / 2, Failovers: true, Sharers: 3, Keepers: 3,
		},
		workerPace: pace{gap: 1500 * time.Millisecond, shortest: shortTTL / 20, longest: 2 * shortTTL},
		serverPace: pace{gap: serverGap, shortest: shortTTL / 20, longest: 2 * shortTTL},
	}
}

// keepsEveryRule runs p, and the run must show the required features. That is up
// to chance, so one that keeps the rules but falls short is repeated.
func keepsEveryRule(t *testing.T, p plan, total *tally, required ...feature) {
	t.Helper()
	for p.seed = range uint64(tries) {
		h, v := try(t, p)
		requireAllKept(t, v)
		var this tally
		this.add(h, v)
		total.add(h, v)
		t.Log(this.summary())
		missing := v.unshown(required)
		if t.Failed() || len(missing) == 0 {
			return
		}
		t.Logf("in run %d nobody %q", p.seed+1, missing)
	}
	t.Errorf("none of %d runs showed every feature", tries)
}

func TestPromisesHoldUnderBriefSchedule(t *testing.T) {
	t.Parallel()
	p := fullPlan(setup{topology: anyServer(t)}, 2*time.Second, 500*time.Millisecond)
	p.workload = workload{Workers: 4, SlowCallers: 1, QuickCallers: 3, SlowKeys: 8, QuickKeys: 32, KnockPercent: 8, Think: 5 * time.Millisecond, Sharers: 2}
	p.workerPace.gap = 400 * time.Millisecond
	p.except = []string{flushAll, restartSnapshot} // each loss of data takes seconds
	keepsEveryRule(t, p, &tally{})
}

func TestPromisesHoldOnEachTopology(t *testing.T) {
	needFaults(t)
	var total tally
	// Two go at once, since each spends much of its time waiting for recoveries.
	var runs sync.WaitGroup
	room := make(chan struct{}, 2)
	for _, s := range slices.Backward(setups) { // the longest first
		room <- struct{}{}
		runs.Go(func() {
			defer func() { <-room }()
			t.Run(s.name, func(t *testing.T) {
				keepsEveryRule(t, fullPlan(s, 10*time.Second, 500*time.Millisecond), &total, features...)
			})
		})
	}
	runs.Wait()
	t.Logf("seed %d: %v", *seed, &total)
}

func TestPromisesHoldUnderLongSchedule(t *testing.T) {
	if *longDuration <= 0 {
		t.Skip("needs -faults.for")
	}
	testredis.Need(t)
	t.Logf("seed %d", *seed)
	var total tally
	for _, s := range setups {
		share := int64(*longDuration) / 100 * s.percent
		rounds := (share-1)/int64(longestRound) + 1
		for round := range rounds {
			t.Run(fmt.Sprint(s.name, "-", round+1), func(t *testing.T) {
				keepsEveryRule(t, fullPlan(s, time.Duration(share/rounds), s.serverGap), &total, features...)
			})
		}
	}
	t.Logf("seed %d: %v", *seed, &total)
}
