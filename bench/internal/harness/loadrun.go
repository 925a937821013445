package harness

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

// A loadRun is an open loop at one point of a curve. Its first half lets the lines
// grow to their full length, and only the second, steady half is measured.
type loadRun struct {
	openLoop
	call        call
	steady, end time.Time
	issued      atomic.Int64
	everGranted atomic.Int64 // in either half
	lost        atomic.Int64
}

// runLoad measures one point once, with default options.
func runLoad(ctx context.Context, srv *server, w Workload, seed uint64) (_ sample, err error) {
	t := newTrial(srv, w, leaseholdContenders([]retry.Policy{{}})[0], seed)
	runtime.GC() // of the last run's garbage
	defer func() {
		// A swamped server may not confirm the last releases, and the figures must still be shown.
		if closeErr := t.close(); !errors.Is(closeErr, lease.ErrUnavailable) {
			err = errors.Join(err, closeErr)
		}
	}()
	if err := t.open(); err != nil {
		return sample{}, err
	}
	others, err := newBystanders(ctx, t.lockers)
	if err != nil {
		return sample{}, err
	}

	run := &loadRun{openLoop: openLoop{trial: t}, call: t.newCall()}
	start := run.begin()
	var before, after tally
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return run.offer(running, start, run.end, run.serve) })
	group.Go(func() error { return others.takeFreeKey(running, run.end) })
	group.Go(func() error {
		before = run.tallyAt(running, run.steady)
		after = run.tallyAt(running, run.end)
		return nil
	})
	if err := group.Wait(); err != nil {
		return sample{}, err
	}
	run.lost.Add(others.release())
	// Failures count as unserved, so a dead server would pass for a heavy load.
	if err := srv.reach(ctx); err != nil {
		return sample{}, err
	}
	s := run.sample()
	s.addCost(before, after)
	others.addFigures(s)
	return s, nil
}

func (l *loadRun) begin() (start time.Time) {
	start = time.Now()
	l.steady, l.end = start.Add(l.Duration/2), start.Add(l.Duration)
	return start
}

func (l *loadRun) isSteady() bool {
	now := time.Now()
	return !now.Before(l.steady) && now.Before(l.end)
}

// serve counts the wait from when the request was due.
func (l *loadRun) serve(ctx context.Context, locker Locker, r request, due time.Time) error {
	if l.isSteady() {
		l.issued.Add(1)
		l.lateness.add(time.Since(due))
	}
	needs := int32(1)
	if r.writes {
		needs = l.places
	}
	var entered bool
	var violation error
	err := l.call(ctx, locker, r, func(keys []int) {
		entered = true
		l.everGranted.Add(1)
		if l.isSteady() {
			l.grants.Add(1)
			l.waits.add(time.Since(due))
		}
		violation = l.occupy(keys, needs, func() { pause(ctx, r.hold) })
	})
	if !entered && l.isSteady() {
		l.waits.add(time.Since(due))
	}
	if errors.Is(err, lease.ErrLost) {
		l.lost.Add(1)
	}
	if violation != nil || comesOfLoad(err) {
		return violation
	}
	return err
}

// comesOfLoad reports whether err is one that a call may get from a healthy product under too much load.
func comesOfLoad(err error) bool {
	for _, expected := range []error{ErrGaveUp, lease.ErrLost, lease.ErrUnavailable, context.DeadlineExceeded} {
		if errors.Is(err, expected) {
			return true
		}
	}
	return false
}

func (l *loadRun) sample() sample {
	steady := l.end.Sub(l.steady).Seconds()
	s := sample{values: map[Figure]float64{
		Issued:     float64(l.issued.Load()) / steady,
		Grants:     float64(l.grants.Load()) / steady,
		LeasesLost: float64(l.lost.Load()),
	}}
	if l.lateness.count() > 0 {
		s.values[lateP99] = l.lateness.quantile(0.99).Seconds()
	}
	if l.waits.count() > 0 {
		s.values[waitP50] = l.waits.quantile(0.5).Seconds()
		s.values[WaitP99] = l.waits.quantile(0.99).Seconds()
	}
	return s
}

// A tally has its own time and count of grants, since a swamped server answers late.
type tally struct {
	usage
	grants int64
	at     time.Time
}

func (l *loadRun) tallyAt(ctx context.Context, when time.Time) tally {
	pause(ctx, time.Until(when))
	used := l.server.usage(ctx)
	return tally{usage: used, grants: l.everGranted.Load(), at: time.Now()}
}

// addCost adds nothing if the server did not say.
func (s sample) addCost(before, after tally) {
	if before.cpu == 0 || after.cpu <= before.cpu {
		return
	}
	cpu := (after.cpu - before.cpu).Seconds()
	s.values[serverBusy] = cpu / after.at.Sub(before.at).Seconds()
	if grants := float64(after.grants - before.grants); grants > 0 {
		s.values[serverCPU] = cpu / grants
		s.values[commands] = (after.commands - before.commands) / grants
	}
}
