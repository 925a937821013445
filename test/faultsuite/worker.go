//go:build unix

package faultsuite

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/lease"
)

// workerEnv holds a workerSpec, and makes the test binary a worker.
const workerEnv = "LEASEHOLD_FAULT_WORKER"

// finalCalls is how many calls each caller makes with the finalTTL.
const finalCalls = 10

// A worker moves to the next phase at each line on its standard input, and
// prints a line when it has done what the phase asks. It exits at end of input.
const (
	underFaults = iota // done once it has started
	recovering         // done once every caller has shown recovery; they all carry on
	finishing          // done once every call has returned; the client stays open
	closing            // done once the client is closed
)

type workerSpec struct {
	Workload workload
	Number   int
	Seed     uint64
	Defect   string

	Access      access
	Replicas    int
	WithoutInfo bool
	Routes      map[string]string // from each server's address to its proxy's

	Store, Journal string
}

// threads lets a client's goroutines race, except in worker 0: only on one
// thread can a holder prove that its context was late. See holder.stay.
func (s workerSpec) threads() int {
	if s.Number == 0 {
		return 1
	}
	return 4
}

// An access is what a client must know to connect.
type access struct {
	Addrs      []string
	MasterName string
	Cluster    bool
	Names      string // if set, it decides where each new connection goes; see nameFor
}

type worker struct {
	spec    workerSpec
	rdb     redis.UniversalClient
	leases  *lease.Client
	client  client
	put     func(key int, fence int64) bool
	journal *journal
	holds   atomic.Int64 // numbers them
	phase   atomic.Int32
	failing atomic.Bool // see failScripts
}

// A defect breaks a worker on purpose, to test the checker.
type defect func(*worker) error

// runWorker is a worker process's main function.
func runWorker(encodedSpec string, defects map[string]defect) error {
	w := &worker{}
	if err := json.Unmarshal([]byte(encodedSpec), &w.spec); err != nil {
		return err
	}
	runtime.GOMAXPROCS(w.spec.threads())
	rows, err := openStore(w.spec.Store, w.spec.Workload.keyCount())
	if err != nil {
		return err
	}
	file, err := os.OpenFile(w.spec.Journal, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	w.put, w.journal = rows.put, &journal{encoder: json.NewEncoder(file)}

	a := w.spec.Access
	w.rdb = redis.NewUniversalClient(&redis.UniversalOptions{Addrs: a.Addrs, MasterName: a.MasterName, IsClusterMode: a.Cluster, PoolSize: poolSize, Dialer: w.dial})
	defer w.rdb.Close()
	if err := w.connect(lease.WithPrefix(keyPrefix), lease.WithReplicas(w.spec.Replicas)); err != nil {
		return err
	}
	if w.spec.Defect != "" {
		if err := defects[w.spec.Defect](w); err != nil {
			return err
		}
	}
	return w.run()
}

func (w *worker) connect(opts ...lease.ClientOption) (err error) {
	w.leases, err = lease.New(w.rdb, opts...)
	w.client = clientOn(w.leases)
	return err
}

func (w *worker) dial(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	if names := w.spec.Access.Names; names != "" {
		if addr, err = os.Readlink(nameFor(names, w.spec.Number)); err != nil {
			return nil, err
		}
	}
	proxied, ok := w.spec.Routes[addr]
	if !ok {
		return nil, fmt.Errorf("%q is not a server of this run", addr)
	}
	rules := []faultproxy.Rule{w.failScripts}
	if w.spec.WithoutInfo {
		rules = append(rules, denyInfo)
	}
	var dialer net.Dialer
	return faultproxy.Restrict(dialer.DialContext, rules...)(ctx, network, proxied)
}

func denyInfo(command []string) faultproxy.Verdict {
	if command[0] != "info" {
		return faultproxy.Verdict{}
	}
	return faultproxy.Verdict{Error: "NOPERM this user has no permissions to run the 'info' command"}
}

// run abandons its goroutines at end of input: the process is about to exit.
func (w *worker) run() error {
	w.obeySignals()
	stopResuming, err := w.resumeOffers()
	if err != nil {
		return err
	}
	var recovered, finished sync.WaitGroup
	for _, who := range w.spec.Workload.callersOf(w.spec.Number) {
		recovered.Add(1)
		finished.Go(func() { w.keepCalling(who, recovered.Done) })
	}
	fmt.Println(underFaults)
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		switch w.phase.Add(1) {
		case recovering:
			go func() { recovered.Wait(); fmt.Println(recovering) }()
		case finishing:
			go func() { finished.Wait(); fmt.Println(finishing) }()
		case closing:
			stopResuming()
			if err := w.leases.Close(); err != nil {
				return err
			}
			fmt.Println(closing)
		}
	}
	return input.Err()
}

func (w *worker) keepCalling(who caller, onRecovery func()) {
	load := w.spec.Workload
	rng := rand.New(rand.NewPCG(w.spec.Seed, uint64(who.Index)))
	perform := func(c call) *hold {
		held := w.perform(context.Background(), who, c)
		if held.Entered == 0 {
			time.Sleep(time.Millisecond) // a refusal can come without any I/O
		}
		time.Sleep(load.Think)
		return held
	}
	sharer := who.Index - load.SlowCallers - load.QuickCallers
	keeper := sharer - load.Sharers
	quick := load.quickCall
	if sharer >= 0 && keeper < 0 {
		quick = load.crowdCall
	}
	usual, proof := quick, quick
	if who.Slow {
		usual, proof = load.slowCall, func(*rand.Rand) call { return load.renewedCall(who) }
	}
	if keeper >= 0 {
		usual = func(rng *rand.Rand) call { return load.keptCall(rng, who.Worker, keeper) }
	}

	for w.phase.Load() == underFaults {
		perform(usual(rng))
	}
	for w.phase.Load() == recovering {
		if perform(proof(rng)).showsRecovery() {
			onRecovery()
			break
		}
	}
	for w.phase.Load() == recovering {
		perform(quick(rng))
	}
	for range finalCalls {
		perform(finalCall(quick(rng)))
	}
}
