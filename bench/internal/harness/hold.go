package harness

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// hold measures what it costs to keep many locks alive. Goroutines and bytes are
// counted from before the clients were opened, so their own share is included.
func (t *trial) hold(ctx context.Context, before footprint) (sample, error) {
	if _, ok := t.lockers[0].(Keeper); !ok {
		return sample{}, errors.New("it does not renew its locks")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	locks := make([]Kept, t.Keys)
	err := t.forEachKey(func(key int) (err error) {
		if err = ctx.Err(); err == nil {
			locks[key], err = t.lockers[key%len(t.lockers)].(Keeper).Keep(ctx, t.names[key])
		}
		return err
	})
	if err != nil {
		return sample{}, err
	}

	var p phase
	var goroutines int
	t.meter.countKeys.Store(true)
	err = t.cost(ctx, &p, func() error {
		for end := time.Now().Add(t.Duration); time.Now().Before(end) && ctx.Err() == nil; {
			time.Sleep(5 * ms)
			goroutines = max(goroutines, runtime.NumGoroutine())
		}
		return ctx.Err()
	})
	t.meter.countKeys.Store(false)
	if err != nil {
		return sample{}, err
	}
	renewals, after := float64(t.meter.keysSent.Load()), measureFootprint()

	var lost atomic.Int64
	_ = t.forEachKey(func(key int) error {
		if errors.Join(locks[key].Err(), locks[key].Release()) != nil {
			lost.Add(1)
		}
		return nil
	})
	s := sample{values: map[Figure]float64{
		LeasesLost:     float64(lost.Load()),
		peakGoroutines: float64(max(goroutines-before.goroutines, 0)),
		leaseBytes:     float64(max(after.bytes-before.bytes, 0)) / float64(t.Keys),
	}}
	if renewals > 0 && p.roundTrips > 0 {
		s.values[renewalsPerTrip] = renewals / float64(p.roundTrips)
		if p.serverCPU > 0 {
			s.values[renewalCPU] = p.serverCPU.Seconds() / renewals
		}
	}
	return s, ctx.Err()
}

// forEachKey spreads the keys over the workers.
func (t *trial) forEachKey(f func(key int) error) error {
	var group errgroup.Group
	for first := range t.Workers {
		group.Go(func() error {
			for key := first; key < t.Keys; key += t.Workers {
				if err := f(key); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
