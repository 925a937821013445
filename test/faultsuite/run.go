//go:build unix

package faultsuite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
)

// A plan is everything that decides one run.
type plan struct {
	topology    topology
	replicas    int
	evicts      bool // the servers have a volatile-* policy
	withoutInfo int  // how many workers, the last ones, are denied INFO
	workload    workload
	defect      string // of worker 0

	seed                   uint64
	duration               time.Duration // of the faults, or as long as it takes to have each kind once
	workerPace, serverPace pace
	only                   []string // the kinds of fault; nil for all
	except                 []string
	spared                 int // how many workers, the last ones, have no faults of their own

	// patience bounds each wait after the faults: for recovery, for the last
	// calls, and for the keys to go. A sound client uses little of it.
	patience time.Duration
}

type run struct {
	plan
	history
	deployment *deployment
	hosts      []*host
}

// execute carries out p, with its files in dir. An error is the rig's, not the client's.
func execute(p plan, dir string) (*history, error) {
	d, err := p.topology(p)
	if err != nil {
		return &history{}, err
	}
	defer d.close()
	if err := d.prepare(); err != nil {
		return &history{}, err
	}

	r := &run{plan: p, deployment: d}
	seeds := rand.New(rand.NewPCG(p.seed, 0))
	if err = r.startWorkers(dir, seeds); err == nil {
		err = r.injectFaults(seeds)
	}
	if err == nil {
		err = r.windDown()
	}
	for _, h := range r.hosts {
		h.stop()
		h.proxy.Close()
		r.surprises = append(r.surprises, h.crashes...)
	}
	for _, h := range r.hosts {
		for _, path := range h.journals {
			err = errors.Join(err, r.readJournalFile(path))
		}
	}
	slices.SortFunc(r.faults, func(a, b fault) int { return cmp.Compare(a.start, b.start) })
	return &r.history, err
}

func (r *run) startWorkers(dir string, seeds *rand.Rand) error {
	d := r.deployment
	spec := workerSpec{Workload: r.workload, Defect: r.defect, Access: d.access, Replicas: r.replicas, Store: filepath.Join(dir, "store")}
	if err := createStore(spec.Store, r.workload.keyCount()); err != nil {
		return err
	}
	for number := range r.workload.Workers {
		spec.Number, spec.Seed = number, seeds.Uint64()
		spec.WithoutInfo = number >= r.workload.Workers-r.withoutInfo && !d.needsInfo()
		h := &host{spec: spec, dir: dir, proxy: faultproxy.New(), servers: d.servers}
		r.hosts = append(r.hosts, h)
		if err := h.boot(slices.Concat(d.access.Addrs, d.servers)); err != nil {
			return err
		}
		spec.Defect = ""
	}
	d.hosts = r.hosts
	return nil
}

func (r *run) lane(injectors []injector, seed uint64, p pace, share, lanes int) lane {
	injectors = slices.DeleteFunc(slices.Clone(injectors), func(i injector) bool {
		return r.only != nil && !slices.Contains(r.only, i.kind) || slices.Contains(r.except, i.kind)
	})
	return lane{injectors: injectors, steps: deal(seed, len(injectors), p, share, lanes)}
}

// injectFaults keeps the workers' faults coming until the servers' have ended.
func (r *run) injectFaults(seeds *rand.Rand) error {
	var mu sync.Mutex
	var errs []error
	follow := func(ctx context.Context, l lane) {
		faults, err := l.run(ctx)
		mu.Lock()
		defer mu.Unlock()
		r.faults, errs = append(r.faults, faults...), append(errs, err)
	}

	var workerLanes sync.WaitGroup
	serversBusy, serversDone := context.WithCancel(context.Background())
	seed := seeds.Uint64()
	struck := r.hosts[:len(r.hosts)-r.spared]
	for i, h := range struck {
		workerLanes.Go(func() { follow(serversBusy, r.lane(h.faults(), seed, r.workerPace, i, len(struck))) })
	}
	ctx, cancel := context.WithTimeout(context.Background(), r.duration)
	defer cancel()
	servers := r.lane(r.deployment.faults, seeds.Uint64(), r.serverPace, 0, 1)
	servers.paused = r.deployment.recovering
	follow(ctx, servers)
	serversDone()
	workerLanes.Wait()
	return errors.Join(errs...)
}

// windDown looks for leftovers while the clients are idle but open, since
// closing one would stop the renewal of a lease that it had leaked.
func (r *run) windDown() (err error) {
	r.calm = now()
	for _, h := range r.hosts {
		r.callers = append(r.callers, r.workload.callersOf(h.spec.Number)...)
	}
	r.advance(recovering, "recover")
	r.calmUntil = now()
	r.advance(finishing, "return from its calls")
	if r.leftovers, err = r.deployment.leftovers(r.patience); err != nil {
		return err
	}
	r.advance(closing, "close its client")

	unplanned, err := r.deployment.unplanned()
	r.faults = append(r.faults, unplanned...)
	return err
}

func (r *run) advance(phase int, what string) {
	for _, h := range r.hosts {
		h.process.nextPhase()
	}
	ctx, cancel := context.WithTimeout(context.Background(), r.patience)
	defer cancel()
	for _, h := range r.hosts {
		if !h.process.await(ctx, phase) {
			r.stuck = append(r.stuck, fmt.Sprintf("worker %d did not %s within %v", h.spec.Number, what, r.patience))
		}
	}
}
