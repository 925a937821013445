package scale_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// A load is calls that arrive at random, however the earlier ones have fared.
type load struct {
	name        string
	keys, batch int // a batch of 0 is DoSome, for any one key
	permits     int
	spread      bool // its keys are in several slots
	hold        time.Duration
	rates       []float64 // arrivals a second, from near capacity to far beyond
}

func loads() []load {
	permits := load{name: "permits", keys: 1, batch: 1, permits: 100, hold: 100 * time.Millisecond, rates: []float64{900, 1500, 3000}}
	if !*long {
		permits.permits, permits.hold, permits.rates = 10, 20*time.Millisecond, []float64{400, 1500}
	}
	return []load{
		permits,
		{name: "batches", keys: 50, batch: 5, permits: 1, hold: 10 * time.Millisecond, rates: []float64{300, 1500}},
		{name: "spread", keys: 50, batch: 5, permits: 1, hold: 10 * time.Millisecond, rates: []float64{75, 500}, spread: true},
		{name: "some", keys: 8, permits: 1, hold: 20 * time.Millisecond, rates: []float64{200, 300, 1000}},
	}
}

// A tally counts grants, and who is inside each key.
type tally struct {
	mu     sync.Mutex
	inside map[string]int
	grants []time.Time
}

func (c *tally) work(l load) func(context.Context, *lease.Lease) error {
	return func(_ context.Context, held *lease.Lease) error {
		most := c.enter(held.Keys())
		defer c.leave(held.Keys())
		time.Sleep(l.hold)
		if most > l.permits {
			return fmt.Errorf("a key has %d holders", most)
		}
		return nil
	}
}

func (c *tally) enter(keys []string) (most int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.grants = append(c.grants, time.Now())
	for _, key := range keys {
		c.inside[key]++
		most = max(most, c.inside[key])
	}
	return most
}

func (c *tally) leave(keys []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range keys {
		c.inside[key]--
	}
}

func (c *tally) rateBetween(from, to time.Time) float64 {
	n := 0
	for _, at := range c.grants {
		if at.After(from) && at.Before(to) {
			n++
		}
	}
	return float64(n) / to.Sub(from).Seconds()
}

// offer returns the grants a second once the first callers have begun to give up. It fails
// the test if a limit is passed, or a lease is lost, be it one on another key.
func (l load) offer(t *testing.T, clients []*lease.Client, rate float64, bystanderTTL time.Duration) float64 {
	wait := time.Duration(size(200, 1000)) * time.Millisecond
	opts := []lease.Option{lease.WithWait(wait), lease.WithPermits(l.permits)}
	bystander := steps.Hold(t, clients[0], []string{"bystander"}, lease.WithTTL(bystanderTTL))
	keys, dice, count := numbered("row:", l.keys), rand.New(rand.NewPCG(1, 2)), tally{inside: map[string]int{}}

	var callers sync.WaitGroup
	began := time.Now()
	ends := began.Add(4 * wait)
	for at := began; at.Before(ends); at = at.Add(time.Duration(dice.ExpFloat64() / rate * float64(time.Second))) {
		time.Sleep(time.Until(at))
		c := clients[dice.IntN(len(clients))]
		var batch []string
		for _, i := range dice.Perm(l.keys)[:l.batch] {
			batch = append(batch, keys[i])
		}
		callers.Go(func() {
			var err error
			if batch == nil {
				err = c.DoSome(t.Context(), keys, 1, count.work(l), opts...)
			} else {
				err = c.Do(t.Context(), batch, count.work(l), opts...)
			}
			if gaveUp := errors.Is(err, lease.ErrNotGranted) && errors.Is(err, context.DeadlineExceeded); err != nil && !gaveUp {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	must(t, bystander.Release())
	return count.rateBetween(began.Add(2*wait), ends)
}

// In virtual time the server takes no time, so this shows only that turns are not wasted.
func TestOverloadKeepsFourFifthsOfThePeak(t *testing.T) {
	for _, l := range loads() {
		t.Run(l.name, func(t *testing.T) {
			kind := testredis.Virtual
			if l.spread {
				kind = testredis.VirtualCluster
			}
			testredis.EachOf(t, []testredis.Kind{kind}, func(t *testing.T, s *testredis.Server) {
				var clients []*lease.Client
				for range 2 {
					c, link := steps.ProxiedClient(t, s)
					link.Delay(2*time.Millisecond, 2*time.Millisecond)
					clients = append(clients, c)
				}
				peak := 0.0
				for _, rate := range l.rates {
					granted := l.offer(t, clients, rate, time.Second)
					peak = max(peak, granted)
					atMost(t, fmt.Sprintf("%.0f arrivals get %.0f grants a second; percent below the peak", rate, granted), 100*(1-granted/peak), 20)
				}
			})
		})
	}
}

func TestOverloadLosesNoLeaseAndPassesNoLimit(t *testing.T) {
	for _, l := range loads() {
		t.Run(l.name, func(t *testing.T) {
			start := newServer
			if l.spread {
				start = newCluster
			}
			s := start(t)
			l.offer(t, s.clients(2), l.rates[len(l.rates)-1], 5*time.Second)
			testredis.Eventually(t, patience, "every key is free", func() bool { return len(steps.Locks(t, s.server)) == 0 })
		})
	}
}
