package waiting_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// A wish is a kind of call that a release can hand its keys to.
type wish struct {
	name string
	size int
	opt  lease.Option
}

var wishes = []wish{
	{"one key", 1, lease.WithPermits(1)},
	{"batch", 3, lease.WithPermits(1)},
	{"permit", 1, lease.WithPermits(2)},
	{"shared batch", 3, lease.Shared()},
}

// besideK is a hash tag for the slot of "k", where a listeningClient listens.
const besideK = Prefix + "k"

func (w wish) keys(tag string) []string { return Numbered("{"+tag+"}"+w.name, w.size) }

// queue returns once a patient Acquire is in line, and knows it.
func (w wish) queue(ctx context.Context, t *testing.T, c *lease.Client, tag string, opts ...lease.Option) <-chan acquired {
	t.Helper()
	patiently, refused := PatientlyWatched()
	result := Async(func() acquired {
		l, err := c.Acquire(ctx, w.keys(tag), append(opts, w.opt, patiently)...)
		return acquired{l, err}
	})
	Receive(t, refused, 2*Soon)
	return result
}

func TestLeaseThatWaitedSurvivesAnOutageAsItStarts(t *testing.T) {
	const outage = 4 * time.Second
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		rdb, other := s.Client(t), NewClient(t, s)
		var links []*faultproxy.Proxy
		var clients []*lease.Client
		for range wishes {
			c, link := listeningClient(t, s)
			clients, links = append(clients, c), append(links, link)
		}
		var leases []*lease.Lease
		for i, w := range wishes {
			first := Hold(t, other, w.keys(besideK))
			result := w.queue(t.Context(), t, clients[i], besideK)
			Must(t, first.Release())
			leases = append(leases, granted(t, result))
			links[i].Cut()
			for _, key := range w.keys(besideK) {
				if left := rdb.PTTL(t.Context(), Prefix+key).Val(); left < 30*time.Second-Within(s, promptly) {
					t.Errorf("%q starts with %v to run", key, left)
				}
			}
		}

		time.Sleep(outage)
		for i, l := range leases {
			if err := other.Do(t.Context(), l.Keys()[:1], Nothing, lease.NoWait()); !errors.Is(err, lease.ErrBusy) {
				t.Errorf("%s: a rival got %v, want ErrBusy", wishes[i].name, err)
			}
			links[i].Heal()
			if err := errors.Join(l.Err(), l.Release()); err != nil {
				t.Errorf("%s: %v", wishes[i].name, err)
			}
		}
	})
}

func TestValidUntilNeedsNoServer(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		other := NewClient(t, s)
		for _, w := range wishes {
			c, link := listeningClient(t, s)
			first := Hold(t, other, w.keys(besideK))
			result := w.queue(t.Context(), t, c, besideK)
			Must(t, first.Release())
			l := granted(t, result)
			link.Swallow()
			asked := time.Now()
			valid := l.ValidUntil().Sub(asked)
			if waited := time.Since(asked); waited > 0 || valid < 23*time.Second || valid > 24*time.Second {
				t.Errorf("%s: ValidUntil took %v, and gave the lease %v", w.name, waited, valid)
			}
			link.Heal()
		}
	})
}

// oneWay is half the round trip of a slow link.
const oneWay = 400 * time.Millisecond

func TestQueueOverASlowLinkLosesNoLease(t *testing.T) {
	const callers, turns = 4, 7
	onOneVirtualServer(t, func(t *testing.T, s *Server) {
		var results []<-chan error
		for _, w := range wishes {
			for i := range callers {
				c, link := ProxiedClient(t, s)
				link.Delay(oneWay, oneWay)
				results = append(results, Async(func() (err error) {
					for turn := 0; turn < turns && err == nil; turn++ {
						work := Lasting(time.Duration(turn*callers+i) * 70 * time.Millisecond) // so grants meet check-ins at every age
						err = c.Do(t.Context(), w.keys(besideK), work, w.opt)
					}
					return err
				}))
			}
		}
		for _, result := range results {
			if err := Receive(t, result, 5*time.Minute); err != nil {
				t.Error(err)
			}
		}
	})
}

// The keys are released as the waiter joins the line, so their grant is a round trip old when it is heard of.
func TestLeaseHandedOverASlowLinkIsKept(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		other := NewClient(t, s)
		var clients []*lease.Client
		for range wishes {
			c, link := listeningClient(t, s)
			link.Delay(oneWay, oneWay)
			clients = append(clients, c)
		}
		var firsts []*lease.Lease
		var results []<-chan error
		for i, w := range wishes {
			firsts = append(firsts, Hold(t, other, w.keys(besideK)))
			results = append(results, Async(func() error {
				return clients[i].Do(t.Context(), w.keys(besideK), Lasting(3*oneWay), w.opt, Patiently())
			}))
		}
		// Joining the roll and then a line takes many of these round trips.
		testredis.Eventually(t, 10*Soon, "all stand in line", func() bool { return QueueEntries(t, s) == int64(len(wishes)) })
		for _, l := range firsts {
			Must(t, l.Release())
		}
		for _, result := range results {
			if err := Receive(t, result, 10*Soon); err != nil {
				t.Error(err)
			}
		}
	})
}
