package forgetting_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/newserver"
	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/simnet"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/lease"
)

const (
	down = 100 * time.Millisecond // how long a simulated fault takes

	// resumption is by when grants must resume after Redis does, if every client is alive.
	resumption = 3 * time.Second
)

var silence = simnet.Faults{DropRequests: 1, DropReplies: 1, DropMessages: 1}

// A world is a simulated deployment, in virtual time.
type world struct {
	*testing.T
	*simnet.Network
	node *simnet.Node // that has "k"
}

// eachWorld runs f on one server and on a cluster, with INFO and without.
func eachWorld(t *testing.T, f func(w *world)) {
	threeNodes := make([]simnet.Clock, 3)
	for name, config := range map[string]simnet.Config{
		"virtual":                      {},
		"virtual-without-info":         {DenyInfo: true},
		"virtual-cluster":              {Cluster: true, Clocks: threeNodes},
		"virtual-cluster-without-info": {Cluster: true, Clocks: threeNodes, DenyInfo: true},
	} {
		t.Run(name, func(t *testing.T) { inWorld(t, config, f) })
	}
}

func inWorld(t *testing.T, config simnet.Config, f func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, Network: simnet.New(config)}
		t.Cleanup(w.Close)
		w.node = w.NodeFor(Prefix + "k")
		rdb := redis.NewUniversalClient(w.Link().Options())
		Must(t, newserver.Prepare(t.Context(), rdb, Prefix))
		Must(t, rdb.Close())
		f(w)
	})
}

// A process is a client with a network of its own.
type process struct {
	*lease.Client
	*simnet.Link

	mu     sync.Mutex
	events []lease.Event
}

func (w *world) start(opts ...lease.ClientOption) *process { return w.startBehind(nil, opts...) }

func (w *world) startBehind(rules []faultproxy.Rule, opts ...lease.ClientOption) *process {
	p := &process{Link: w.Link()}
	options := p.Options()
	if rules != nil {
		options.Dialer = faultproxy.Restrict(options.Dialer, rules...)
	}
	rdb := redis.NewUniversalClient(options)
	w.Cleanup(func() { rdb.Close() })
	p.Client = ClientOn(w, rdb, append(opts, lease.WithObserver(func(e lease.Event) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.events = append(p.events, e)
	}))...)
	return p
}

func (p *process) heard() (kinds []lease.EventKind) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.events {
		kinds = append(kinds, e.Kind)
	}
	return kinds
}

// hold returns once the replica has the lease, and the client its subscription.
func (w *world) hold(p *process, keys []string, opts ...lease.Option) *lease.Lease {
	w.Helper()
	l := Hold(w, p.Client, keys, opts...)
	time.Sleep(time.Second)
	return l
}

// holdUnreplicated is hold for a grant that the replica will not get, though it has the roll.
func (w *world) holdUnreplicated(p *process, keys []string, opts ...lease.Option) *lease.Lease {
	w.Helper()
	Must(w, w.hold(p, keys, opts...).Release())
	time.Sleep(time.Millisecond)
	w.node.StallReplica(time.Hour)
	return Hold(w, p.Client, keys, opts...)
}

func (w *world) restart() {
	w.node.Restart(down)
	time.Sleep(down)
}

func (w *world) failOver() {
	w.node.FailOver(down)
	time.Sleep(down)
}

func (w *world) try(p *process, key string, opts ...lease.Option) error {
	return p.Do(w.Context(), Keys(key), Nothing, append(opts, lease.NoWait())...)
}

// wantGrantAfter requires that a newcomer waits for key for between least and most.
func (w *world) wantGrantAfter(key string, least, most time.Duration, opts ...lease.ClientOption) {
	w.Helper()
	began := time.Now()
	Must(w, w.start(opts...).Do(w.Context(), Keys(key), Nothing))
	if took := time.Since(began); took < least || took > most {
		w.Errorf("%q was granted after %v, want %v to %v", key, took, least, most)
	}
}

// count returns the size of a helper set in the one slot of a single server.
func (w *world) count(name string) int64 {
	n, err := w.Do("ZCARD", Prefix+"~leasehold:turn/"+name)
	Must(w, err)
	return n.(int64)
}
