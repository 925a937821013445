package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasehold/leasehold/bench/internal/harness"
	"github.com/leasehold/leasehold/internal/redisurl"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// A turnTaker waits for the one contended key, and holds it while work runs.
type turnTaker func(ctx context.Context, work func()) error

// An opener connects one client of some library.
type opener func(*testing.T, *testredis.Server) turnTaker

func openOurs(t *testing.T, s *testredis.Server) turnTaker {
	leases, err := lease.New(s.Client(t), lease.WithPrefix(""))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { leases.Close() })
	return func(ctx context.Context, work func()) error {
		return leases.Do(ctx, []string{"hot"}, func(context.Context, *lease.Lease) error { work(); return nil })
	}
}

func openerOf(peer harness.Contender) opener {
	return func(t *testing.T, s *testredis.Server) turnTaker {
		target, err := redisurl.Parse(s.URL())
		if err != nil {
			t.Fatal(err)
		}
		locker, err := peer.Open(harness.Env{Target: target, TTL: 30 * time.Second})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { locker.Close() })
		return func(ctx context.Context, work func()) error { return locker.Do(ctx, []string{"hot"}, work) }
	}
}

func TestPollersAndOurClientsEachWinAKeyThatTheOtherSaturates(t *testing.T) {
	for _, peer := range program.Peers {
		if !strings.HasPrefix(peer.Name, "redislock") && peer.Name != "redsync" {
			continue
		}
		for _, hold := range []time.Duration{2 * time.Millisecond, 100 * time.Millisecond} {
			t.Run(fmt.Sprintf("%s against ours with holds of %v", peer.Name, hold), func(t *testing.T) {
				wantOutsiderToWin(t, openerOf(peer), openOurs, hold)
			})
			t.Run(fmt.Sprintf("ours against %s with holds of %v", peer.Name, hold), func(t *testing.T) {
				wantOutsiderToWin(t, openOurs, openerOf(peer), hold)
			})
		}
	}
}

func wantOutsiderToWin(t *testing.T, openOutsider, openCrowd opener, hold time.Duration) {
	const clients, callersEach, wins, limit = 2, 4, 3, 5 * time.Second
	s := testredis.Real(t)
	s.Prepare(t, "")
	var inside, crowdTurns atomic.Int64
	work := func() {
		if inside.Add(1) > 1 {
			t.Error("two holders at once")
		}
		time.Sleep(hold)
		inside.Add(-1)
	}

	var crowd sync.WaitGroup
	defer crowd.Wait()
	crowded, disperse := context.WithCancel(t.Context())
	defer disperse()
	for range clients {
		take := openCrowd(t, s)
		for range callersEach {
			crowd.Go(func() {
				for crowded.Err() == nil {
					if err := take(crowded, func() { crowdTurns.Add(1); work() }); err != nil && crowded.Err() == nil {
						t.Errorf("the crowd: %v", err)
						return
					}
				}
			})
		}
	}

	take := openOutsider(t, s)
	var longest time.Duration
	for win := range wins {
		goal := crowdTurns.Load() + 3
		testredis.Eventually(t, time.Minute, "the crowd has the key", func() bool { return crowdTurns.Load() >= goal })
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		asked := time.Now()
		err := take(ctx, func() { longest = max(longest, time.Since(asked)); work() })
		if cancel(); err != nil {
			t.Fatalf("after %d wins, none in %v, while the crowd had %d turns: %v", win, limit, crowdTurns.Load()-goal, err)
		}
	}
	t.Logf("the longest wait was %v", longest)
}
