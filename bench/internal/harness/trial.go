package harness

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

var errViolation = errors.New("mutual exclusion was violated")

// A trial is one run of one workload by one contender.
type trial struct {
	Workload
	contender Contender
	server    *server
	seed      uint64
	meter     meter
	env       Env
	lockers   []Locker
	names     []string       // of the keys
	inside    []atomic.Int32 // how many places on each key the workers believe that they hold
	places    int32          // how many places a key has
}

// A sample is what one trial measured.
type sample struct {
	values    map[Figure]float64
	histogram histogram
	strained  bool // an open loop could not start its requests on time
}

func newTrial(srv *server, w Workload, c Contender, seed uint64) *trial {
	t := &trial{Workload: w, contender: c, server: srv, seed: seed, places: w.room()}
	t.env = srv.env(&t.meter, w.TTL)
	stem := w.hashTag + keyMark
	if !c.AddsPrefix {
		stem = t.env.Prefix + stem
	}
	t.names = make([]string, w.keyCount())
	for i := range t.names {
		t.names[i] = stem + strconv.Itoa(i)
	}
	t.inside = make([]atomic.Int32, len(t.names))
	return t
}

// open opens the contender's clients. Even if it fails, close must follow.
func (t *trial) open() error {
	if !t.contender.Peer {
		if err := t.server.prepare(t.env.Prefix); err != nil {
			return err
		}
	}
	for range t.Clients {
		locker, err := t.contender.Open(t.env)
		if err != nil {
			return err
		}
		t.lockers = append(t.lockers, locker)
	}
	return nil
}

func (t *trial) close() (err error) {
	for _, locker := range t.lockers {
		err = errors.Join(err, locker.Close())
	}
	return err
}

func runTrial(ctx context.Context, srv *server, w Workload, c Contender, seed uint64) (_ sample, err error) {
	t := newTrial(srv, w, c, seed)
	before := measureFootprint() // also clears away the last trial's garbage
	defer func() { err = errors.Join(err, t.close()) }()
	if err := t.open(); err != nil {
		return sample{}, err
	}
	switch w.kind {
	case holding:
		return t.hold(ctx, before)
	case sharing:
		return t.share(ctx)
	case arriving:
		return t.arrive(ctx)
	}
	return t.cycle(ctx)
}

type footprint struct {
	goroutines int
	bytes      int64
}

func measureFootprint() footprint {
	runtime.GC()
	runtime.GC() // a sync.Pool outlives one collection
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return footprint{runtime.NumGoroutine(), int64(stats.HeapAlloc + stats.StackInuse)}
}

func (t *trial) namesOf(keys []int) []string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = t.names[key]
	}
	return names
}

// keysOf is the inverse of namesOf.
func keysOf(names []string) []int {
	keys := make([]int, len(names))
	for i, name := range names {
		keys[i], _ = strconv.Atoi(name[strings.LastIndexByte(name, ':')+1:])
	}
	return keys
}

// occupy counts the caller in on some of each key's places while work runs.
func (t *trial) occupy(keys []int, places int32, work func()) (err error) {
	for _, key := range keys {
		if t.inside[key].Add(places) > t.places {
			err = fmt.Errorf("%w: too many workers held %s%d at once", errViolation, keyMark, key)
		}
	}
	if err == nil {
		work()
	}
	for _, key := range keys {
		t.inside[key].Add(-places)
	}
	return err
}

// A worker is the state of one goroutine of a trial.
type worker struct {
	*trial
	id     int
	locker Locker
	random *rand.Rand
	timer  *time.Timer
	waits  *waits

	needs int32 // of a key's places

	grants, gaveUp int
	held           time.Duration // in all; measured only for permits
}

func (t *trial) newWorker(id int, waits *waits) *worker {
	w := &worker{
		trial: t, id: id, locker: t.lockers[id%len(t.lockers)], waits: waits, needs: 1,
		random: rand.New(rand.NewPCG(t.seed, uint64(id))), timer: time.NewTimer(0),
	}
	if id < t.Workers {
		w.allowOthers()
	} else {
		w.needs = t.places
	}
	return w
}

func (w *worker) sleep(ctx context.Context, d time.Duration) {
	if d <= 0 {
		return
	}
	w.timer.Reset(d)
	select {
	case <-w.timer.C:
	case <-ctx.Done():
	}
}

// ask times one request. It must call granted once it has the keys. Every wait
// is recorded, also one that ends in giving up or with the run: dropping those
// would reward a lock that starves its waiters.
func (w *worker) ask(ctx context.Context, request func(granted func(keys []int, work func())) error) error {
	var entered bool
	var violation error
	start := time.Now()
	err := request(func(keys []int, work func()) {
		entered = true
		w.waits.add(time.Since(start))
		if ctx.Err() == nil {
			w.grants++
		}
		violation = w.occupy(keys, w.needs, work)
	})
	if !entered {
		w.waits.add(time.Since(start))
	}
	switch {
	case violation != nil:
		return violation
	case err == nil || ctx.Err() != nil:
		return nil
	case errors.Is(err, ErrGaveUp):
		w.gaveUp++
		return nil
	}
	return err
}
