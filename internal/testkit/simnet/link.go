package simnet

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

// Faults are the chances, from 0 to 1, of what may befall a link's traffic.
type Faults struct {
	DropRequests, DropReplies, DropMessages    float64 // in silence
	DelayRequests, DelayReplies, DelayMessages float64 // by up to MaxDelay, so that later ones overtake
	Reset                                      float64 // a connection breaks before or after its commands run
	Closed                                     float64 // the server had closed the connection, so the commands do not run
	MaxDelay                                   time.Duration
}

// A Link is one client's [transport.Wire]. Slots never move, so it is never redirected.
type Link struct {
	network *Network
	number  int

	// The Network's mutex guards these.
	random        *rand.Rand
	injected      []*Faults
	pausedUntil   time.Time
	subscriptions []*subscription
}

var _ transport.Wire = (*Link)(nil)

// Number counts the Network's links from 0.
func (l *Link) Number() int { return l.number }

// Inject adds faults, until heal is called.
func (l *Link) Inject(f Faults) (heal func()) {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	l.injected = append(l.injected, &f)
	return func() {
		l.network.mu.Lock()
		defer l.network.mu.Unlock()
		l.injected = slices.DeleteFunc(l.injected, func(other *Faults) bool { return other == &f })
	}
}

// Kill drops all traffic from now on, and ends the link's subscriptions, as the
// death of its process would. Requests that are on their way still arrive.
func (l *Link) Kill() {
	l.Inject(Faults{DropRequests: 1, DropReplies: 1, DropMessages: 1})
	for _, node := range l.network.nodes {
		l.network.mu.Lock()
		l.breakSubscriptions(node)
		l.network.mu.Unlock()
	}
}

// Pause holds back for d all that the client sends and receives, as if its
// process were stopped. Its timers run on: a bubble has only one clock.
func (l *Link) Pause(d time.Duration) {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	l.pausedUntil = later(l.pausedUntil, time.Now().Add(d))
}

// AwaitResume returns once the link is not paused.
func (l *Link) AwaitResume() {
	for {
		l.network.mu.Lock()
		left := time.Until(l.pausedUntil)
		l.network.mu.Unlock()
		if left <= 0 {
			return
		}
		time.Sleep(left)
	}
}

// A leg is the fate of one packet.
type leg struct {
	takes   time.Duration
	dropped bool
	delayed bool
}

// draw decides a leg, given its chances under each set of faults. The caller holds the mutex.
func (l *Link) draw(chances func(*Faults) (drop, delay float64)) leg {
	config := &l.network.config
	fate := leg{takes: config.Latency - config.Jitter + l.upTo(2*config.Jitter)}
	for _, f := range l.injected {
		drop, delay := chances(f)
		fate.dropped = fate.dropped || l.random.Float64() < drop
		if l.random.Float64() < delay {
			fate.takes, fate.delayed = fate.takes+l.upTo(f.MaxDelay), true
		}
	}
	return fate
}

func (l *Link) upTo(d time.Duration) time.Duration {
	return time.Duration(l.random.Int64N(int64(d) + 1))
}

// Clustered is Config.Cluster.
func (l *Link) Clustered() bool { return l.network.config.Cluster }

// LoadSlots has nothing to fetch.
func (l *Link) LoadSlots(context.Context) error { return nil }

// RefreshSlots has nothing to fetch.
func (l *Link) RefreshSlots() {}

// NodeFor returns the way to the node that has key.
func (l *Link) NodeFor(key string) (transport.Node, error) {
	return route{l, l.network.NodeFor(key)}, nil
}

// NodeAt fails, since no node redirects.
func (l *Link) NodeAt(addr string, _ transport.Node) (transport.Node, error) {
	return nil, fmt.Errorf("simnet: no node has the address %q", addr)
}

// Scan knows only patterns that are a plain prefix and a star. It meets no fault.
func (l *Link) Scan(_ context.Context, pattern string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		prefix, starred := strings.CutSuffix(pattern, "*")
		if !starred || strings.ContainsAny(prefix, `*?[\`) {
			yield(nil, fmt.Errorf("simnet: cannot match %q", pattern))
			return
		}
		yield(slices.DeleteFunc(l.network.Keys(), func(key string) bool {
			kind, _ := l.network.Do("TYPE", key)
			return !strings.HasPrefix(key, prefix) || kind != "string"
		}), nil)
	}
}

// Close does nothing. As with go-redis, a round trip under way ends with its reply or its read timeout.
func (l *Link) Close() {}
