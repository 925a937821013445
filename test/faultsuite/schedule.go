//go:build unix

package faultsuite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"time"
)

// errMissed means that a fault found nothing to strike, and does not count.
var errMissed = errors.New("nothing to strike")

// An injection causes a fault, and returns once it has mended it. Of the
// result it leaves out the kind and the end, and the start unless it had to wait.
type injection func(step) (fault, error)

type injector struct {
	kind   string
	inject injection
}

// A step is one fault to come.
type step struct {
	injector int
	after    time.Duration // the end of the lane's last step
	length   time.Duration
	rng      *rand.Rand // for its other choices, so that none can shift a later step
	optional bool       // every kind has been dealt before
}

// A pace is how often faults come and how long they last.
type pace struct {
	gap               time.Duration // on average
	shortest, longest time.Duration
}

// A lane is a series of faults, one at a time. Lanes run side by side: one for
// each worker, and one for the servers.
type lane struct {
	injectors []injector
	steps     iter.Seq[step]
	paused    func() bool // if set, it reports whether grants are waiting for a recovery
}

// deal shuffles the kinds over and over, hands them round among lanes, and
// yields the share of one. So even a short schedule has every kind.
func deal(seed uint64, kinds int, p pace, share, lanes int) iter.Seq[step] {
	return func(yield func(step) bool) {
		rng := rand.New(rand.NewPCG(seed, 0))
		for dealt := 0; kinds > 0; {
			for _, kind := range rng.Perm(kinds) {
				s := step{
					injector: kind, after: between(rng, p.gap/2, 3*p.gap/2), length: between(rng, p.shortest, p.longest),
					rng: rand.New(rand.NewPCG(rng.Uint64(), 0)), optional: dealt >= kinds,
				}
				if dealt%lanes == share && !yield(s) {
					return
				}
				dealt++
			}
		}
	}
}

// await waits for s's turn, and reports whether that came before stop. Some steps strike
// during a recovery. Most let it end, or there would be no leases left to lose.
func (l lane) await(s step, stop <-chan struct{}) bool {
	sleep := func(d time.Duration) bool {
		select {
		case <-stop:
			return false
		case <-time.After(d):
			return true
		}
	}
	if !sleep(s.after) {
		return false
	}
	if l.paused == nil || percent(s.rng, 25) || !l.paused() {
		return true
	}
	for end := time.Now().Add(2 * failoverTTL); l.paused() && time.Now().Before(end); {
		if !sleep(10 * tick) {
			return false
		}
	}
	return sleep(s.after)
}

// run injects faults until ctx has ended and only optional steps are left.
func (l lane) run(ctx context.Context) ([]fault, error) {
	var faults []fault
	for s := range l.steps {
		var stop <-chan struct{}
		if s.optional {
			stop = ctx.Done()
		}
		if !l.await(s, stop) {
			return faults, nil
		}
		injector, start := l.injectors[s.injector], now()
		f, err := injector.inject(s)
		if errors.Is(err, errMissed) {
			continue
		}
		f.kind, f.start, f.end = injector.kind, cmp.Or(f.start, start), now()
		faults = append(faults, f)
		if err != nil {
			return faults, fmt.Errorf("%s: %w", injector.kind, err)
		}
	}
	<-ctx.Done()
	return faults, nil
}
