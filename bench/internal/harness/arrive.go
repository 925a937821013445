package harness

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/lease"
)

// An openLoop starts each request when it is due, however many are still
// waiting. Workers that wait their turn would ask less often just when the lock
// is slow, and so understate its waits.
type openLoop struct {
	*trial
	waits    waits
	lateness waits // of starting a request, which is this machine's doing
	asked    int
	shed     int // not started, because maxWorkers were under way or time was up
	grants   atomic.Int64
}

// arrive measures an open loop.
func (t *trial) arrive(ctx context.Context) (sample, error) {
	if err := t.warmUp(ctx); err != nil {
		return sample{}, err
	}
	loop, p := &openLoop{trial: t}, &phase{elapsed: t.Duration}
	if err := t.cost(ctx, p, func() error { return loop.run(ctx) }); err != nil {
		return sample{}, err
	}
	// Failures count as unserved, so a dead server would pass for a heavy load.
	if err := t.server.reach(ctx); err != nil {
		return sample{}, err
	}
	grants := int(loop.grants.Load())
	p.waits, p.workers = &loop.waits, []*worker{{grants: grants, gaveUp: loop.asked - grants}}
	s := t.sample(p)
	delete(s.values, fairness)
	s.strained = loop.shed > 0 || loop.lateness.quantile(0.99) > max(t.Wait/10, 5*ms)
	return s, nil
}

// run returns once every request has been granted, or has given up.
func (l *openLoop) run(ctx context.Context) error {
	start := time.Now()
	// By then nobody is waiting, so the last holds keep nobody out.
	end := start.Add(l.Duration).Add(l.Wait)
	return l.offer(ctx, start, end, l.serve)
}

// offer calls serve for each request when it is due, with a context that lasts
// until end. It returns once they all have.
func (l *openLoop) offer(ctx context.Context, start, end time.Time, serve func(ctx context.Context, locker Locker, r request, due time.Time) error) error {
	source := l.requests(l.seed)
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(maxWorkers)
	holding, stop := context.WithDeadline(running, end)
	defer stop()
	next := source.next()
	for ; next.at < l.Duration && pause(holding, time.Until(start.Add(next.at))); next = source.next() {
		r, locker := next, l.lockers[l.asked%len(l.lockers)]
		l.asked++
		if !group.TryGo(func() error { return serve(holding, locker, r, start.Add(r.at)) }) {
			l.shed++
		}
	}
	unreached := int(l.Rate * max(l.Duration-next.at, 0).Seconds())
	l.asked, l.shed = l.asked+unreached, l.shed+unreached
	return errors.Join(group.Wait(), ctx.Err())
}

// serve counts the wait, and its limit, from when the request was due.
func (l *openLoop) serve(ctx context.Context, locker Locker, r request, due time.Time) error {
	l.lateness.add(time.Since(due))
	waiting, cancel := context.WithDeadline(ctx, due.Add(l.Wait))
	defer cancel()
	var entered bool
	var violation error
	err := locker.Do(waiting, l.namesOf(r.keys), func() {
		entered = true
		l.waits.add(time.Since(due))
		l.grants.Add(1)
		violation = l.occupy(r.keys, 1, func() { pause(ctx, r.hold) })
	})
	if !entered {
		l.waits.add(time.Since(due))
	}
	if violation != nil || waiting.Err() != nil || errors.Is(err, ErrGaveUp) || errors.Is(err, lease.ErrUnavailable) {
		return violation
	}
	return err
}

// pause sleeps for d, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
