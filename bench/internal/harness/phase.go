package harness

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// A phase is the timed stretches of a trial, and what they cost.
type phase struct {
	workers    []*worker
	waits      *waits
	elapsed    time.Duration
	roundTrips int64
	serverCPU  time.Duration // 0 if the server does not say
}

func (t *trial) newPhase() *phase {
	p := &phase{waits: new(waits)}
	for id := range t.Workers {
		p.workers = append(p.workers, t.newWorker(id, p.waits))
	}
	return p
}

// cost runs f, and adds the round trips and server CPU that it took.
func (t *trial) cost(ctx context.Context, p *phase, f func() error) error {
	cpu, trips := t.server.usage(ctx).cpu, t.meter.roundTrips.Load()
	err := f()
	p.roundTrips += t.meter.roundTrips.Load() - trips
	if after := t.server.usage(ctx).cpu; cpu > 0 && after > cpu {
		p.serverCPU += after - cpu
	}
	return err
}

// runWorkers runs loop for every worker. Their contexts end after limit, at the
// first error, or when one of them calls stop.
func (t *trial) runWorkers(ctx context.Context, p *phase, limit time.Duration, loop func(ctx context.Context, w *worker, stop func()) error) error {
	return t.cost(ctx, p, func() error {
		running, stop := context.WithCancel(ctx)
		defer stop()
		group, running := errgroup.WithContext(running)
		start := time.Now()
		ended := make(chan time.Duration, 1) // read before slow contenders wind down
		context.AfterFunc(running, func() { ended <- time.Since(start) })
		// The limit is not a deadline, because some libraries cut their TTL to one.
		defer time.AfterFunc(limit, stop).Stop()
		for _, w := range p.workers {
			group.Go(func() error {
				// Others would put a deadline of one TTL on a context that had none.
				own, cancel := context.WithDeadline(running, start.Add(limit).Add(2*t.TTL))
				defer cancel()
				return loop(own, w, stop)
			})
		}
		err := group.Wait()
		p.elapsed += <-ended
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return err
	})
}

// sample gives the figures that all workloads with waiters have. Fairness is
// among the trial's ordinary workers.
func (t *trial) sample(p *phase) sample {
	var grants, gaveUp, sum, squares float64
	for _, w := range p.workers {
		n := float64(w.grants)
		grants, gaveUp = grants+n, gaveUp+float64(w.gaveUp)
		if w.id < t.Workers {
			sum, squares = sum+n, squares+n*n
		}
	}
	s := sample{histogram: p.waits.histogram(), values: map[Figure]float64{
		Grants:   grants / p.elapsed.Seconds(),
		gaveUpOf: gaveUp / max(grants+gaveUp, 1),
	}}
	if p.waits.count() > 0 {
		s.values[waitP50] = p.waits.quantile(0.5).Seconds()
		s.values[WaitP99] = p.waits.quantile(0.99).Seconds()
		s.values[WaitWorst] = time.Duration(p.waits.worst.Load()).Seconds()
	}
	if squares > 0 && t.Workers > 1 {
		s.values[fairness] = sum * sum / (float64(t.Workers) * squares) // Jain's index
	}
	if grants > 0 {
		s.values[roundTrips] = float64(p.roundTrips) / grants
		if p.serverCPU > 0 {
			s.values[serverCPU] = p.serverCPU.Seconds() / grants
		}
	}
	return s
}
