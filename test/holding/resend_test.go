package holding_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// A shape is a kind of lease that is released in a way of its own.
type shape struct {
	name string
	stem string // with a hash tag, its keys are in one slot
	size int
	opts []lease.Option
}

var shapes = []shape{
	{"one key", "k", 1, nil},
	{"one slot", "{t}", 4, nil},
	{"several slots", "k", 6, nil},
	{"several parts", "{t}", 1002, nil},
	{"shared", "{t}", 4, []lease.Option{lease.Shared()}},
	{"one permit", "k", 1, []lease.Option{lease.WithPermits(2)}},
	{"minimum hold", "{t}", 4, []lease.Option{forAnHour()}},
}

// A holding is a lease that no renewal will touch during the test.
type holding struct {
	*lease.Lease
	label  string
	client *lease.Client
	cancel context.CancelFunc
	keys   []string
}

func (sh shape) hold(t *testing.T, c *lease.Client, label string) holding {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	label = sh.name + ", " + label
	keys := Numbered(sh.stem+label, sh.size)
	l, err := c.Acquire(ctx, keys, append([]lease.Option{lease.WithTTL(time.Hour)}, sh.opts...)...)
	Must(t, err)
	return holding{l, label, c, cancel, keys}
}

func rob(t *testing.T, rdb redis.UniversalClient, key string) {
	t.Helper()
	Must(t, rdb.Del(t.Context(), Prefix+key).Err())
}

func (h holding) lastKey() string { return h.keys[len(h.keys)-1] }

// endings are the ways to give up a lease's last key.
var endings = map[string]func(holding) error{
	"Release":     func(h holding) error { return h.Release() },
	"ReleaseKeys": func(h holding) error { return h.ReleaseKeys(h.keys[len(h.keys)/2:]...) },
	"cancel": func(h holding) error {
		h.cancel()
		<-h.Context().Done()
		return h.Release()
	},
	"Close": func(h holding) error { return errors.Join(h.client.Close(), h.Release()) },
	"Handoff": func(h holding) error {
		_, err := h.Handoff(time.Minute)
		if errors.Is(err, lease.ErrInvalid) { // it has a minimum hold
			return h.Release()
		}
		return err
	},
}

var givingUp = Verb("release", "retire", "handoff")

// wantLossesReportedAfter robs a lease of every shape for every ending. Each has
// a client of its own, so that each meets a connection that hangUp has closed.
func wantLossesReportedAfter(t *testing.T, s *Server, rdb redis.UniversalClient, hangUp func(), opts ...lease.ClientOption) {
	admin, rival := s.Client(t), NewClient(t, s, opts...)
	robbed := map[string][]holding{}
	for ending := range endings {
		for _, sh := range shapes {
			for _, fate := range Keys("deleted", "taken") {
				h := sh.hold(t, ClientOn(t, rdb, opts...), ending+", "+fate)
				if rob(t, admin, h.lastKey()); fate == "taken" {
					Hold(t, rival, Keys(h.lastKey()), sh.opts...)
				}
				robbed[ending] = append(robbed[ending], h)
			}
		}
	}
	hangUp()
	for ending, end := range endings {
		for _, h := range robbed[ending] {
			if err := end(h); !errors.Is(err, lease.ErrLost) {
				t.Errorf("%s: got %v, want ErrLost", h.label, err)
			}
		}
	}
}

func TestReleaseOnAResetConnectionReportsItsLoss(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		rdb, link := s.Proxied(t)
		wantLossesReportedAfter(t, s, rdb, link.Reset)
	})
}

func TestReleaseOnAKilledConnectionReportsItsLoss(t *testing.T) {
	testredis.EachReal(t, func(t *testing.T, s *Server) {
		wantLossesReportedAfter(t, s, s.Client(t), func() {
			s.EachNode(t, func(node *redis.Client) { Must(t, node.ClientKillByFilter(t.Context(), "TYPE", "normal").Err()) })
		})
	})
}

func TestUnprotectedReleaseAfterARestartReportsItsLoss(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t)
	wantLossesReportedAfter(t, s, s.Client(t), func() { Must(t, s.Node.Restart()) }, lease.WithRestartGrace(-1))
}

func TestWorkThatOutlastsTheServersIdleTimeoutHearsOfItsLoss(t *testing.T) {
	testredis.EachReal(t, func(t *testing.T, s *Server) {
		c := ClientOn(t, s.Client(t, func(o *redis.UniversalOptions) { o.ClientName = "holder" }), lease.WithRestartGrace(-1)) // so that it is silent
		err := c.Do(t.Context(), Keys("k"), func(ctx context.Context, _ *lease.Lease) error {
			Must(t, s.Client(t).Del(ctx, Prefix+"k").Err())
			Hold(t, NewClient(t, s), Keys("k"))
			s.EachNode(t, func(node *redis.Client) { Must(t, node.ConfigSet(ctx, "timeout", "1").Err()) })
			s.EachNode(t, func(node *redis.Client) {
				testredis.Eventually(t, 2*Soon, "the server hangs up", func() bool {
					clients, err := node.ClientList(ctx).Result()
					return err == nil && !strings.Contains(clients, "name=holder")
				})
			})
			return nil
		})
		WantErr(t, err, lease.ErrLost)
		WantLocks(t, s, "k")
	})
}

func TestReleaseThatRanButLostItsReplyIsNoLoss(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		LoadScripts(t, s)
		rdb, link := s.Proxied(t)
		for ending, end := range endings {
			for _, sh := range shapes {
				h := sh.hold(t, ClientOn(t, rdb), ending)
				dropped := link.Once(givingUp, faultproxy.DropReply())
				if err := errors.Join(end(h), h.Release()); err != nil {
					t.Errorf("%s: %v", h.label, err)
				}
				Receive(t, dropped, Soon)
			}
		}
	})
}

func TestReleaseThatPassedItsKeyOnButLostItsReplyIsNoLoss(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		other := NewClient(t, s)
		faults := map[string]faultproxy.Fault{"lost": faultproxy.DropReply()}
		if s.InVirtualTime() {
			faults["late"] = faultproxy.DelayReply(time.Minute)
		}
		for name, fault := range faults {
			for _, sh := range shapes[:len(shapes)-1] { // a minimum hold passes nothing on
				h := sh.hold(t, c, name)
				next := Async(func() error {
					_, err := other.Acquire(t.Context(), Keys(h.lastKey()), Patiently())
					return err
				})
				WaitForQueue(t, s, 1)
				fired := link.Once(Verb("release", "retire"), fault)
				if err := h.Release(); err != nil {
					t.Errorf("%s: %v", h.label, err)
				}
				Receive(t, fired, Soon)
				Must(t, Receive(t, next, Soon))
				holderOf(t, other, h.lastKey())
				WaitForQueue(t, s, 0)
			}
		}
	})
}

// Some keys are freed by the first request, and must not excuse the one that had gone.
func TestReleaseThatIsSentAgainStillReportsItsLoss(t *testing.T) {
	reply, request := faultproxy.DropReply(), faultproxy.DropRequest()
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		rdb := s.Client(t)
		for name, faults := range map[string][]faultproxy.Fault{
			"reply lost": {reply}, "request lost": {request}, "reply and request lost": {reply, request}, "request and reply lost": {request, reply},
		} {
			for _, sh := range shapes {
				for i, victim := range []int{0, sh.size - 1} {
					h := sh.hold(t, c, fmt.Sprint(name, ", victim ", i))
					rob(t, rdb, h.keys[victim])
					var fired <-chan struct{}
					for _, fault := range faults {
						fired = link.Once(Verb("release", "retire"), fault)
					}
					if err := h.Release(); !errors.Is(err, lease.ErrLost) {
						t.Errorf("%s: got %v, want ErrLost", h.label, err)
					}
					Receive(t, fired, Soon)
				}
			}
		}
	})
}

func TestKeysFreedEarlyExcuseNoLaterLoss(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		rdb := s.Client(t)
		for _, sh := range shapes {
			if sh.size == 1 {
				continue
			}
			for _, ending := range Keys("Release", "ReleaseKeys") {
				h := sh.hold(t, c, ending)
				link.Once(Verb("release", "retire"), faultproxy.DropReply())
				Must(t, h.ReleaseKeys(h.keys[0]))
				rob(t, rdb, h.lastKey())
				dropped := link.Once(Verb("release", "retire"), faultproxy.DropRequest())
				if err := endings[ending](h); !errors.Is(err, lease.ErrLost) {
					t.Errorf("%s: got %v, want ErrLost", h.label, err)
				}
				Receive(t, dropped, Soon)
				WantErr(t, h.Release(), lease.ErrLost)
			}
		}
	})
}

func TestBreakThatLostItsReplyStillBreaksAndSaysSo(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		operator, operatorsLink := ProxiedClient(t, s)
		for _, sh := range shapes {
			h := sh.hold(t, c, "broken")
			holder := holderOf(t, operator, h.lastKey())
			dropped := operatorsLink.Once(Verb("break"), faultproxy.DropReply())
			if broke, err := operator.Break(t.Context(), holder); !broke || err != nil {
				t.Errorf("%s: Break = %v, %v", h.label, broke, err)
			}
			Receive(t, dropped, Soon)

			dropped = link.Once(Verb("release", "retire"), faultproxy.DropRequest())
			if err := h.Release(); !errors.Is(err, lease.ErrLost) {
				t.Errorf("%s: got %v, want ErrLost", h.label, err)
			}
			Receive(t, dropped, Soon)
		}
	})
}

func TestBreakThatIsSentAgainTakesNoCreditForAnotherRelease(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		operator, link := ProxiedClient(t, s)
		for _, broken := range []bool{false, true} {
			l := Hold(t, c, Keys("k"))
			holder := holderOf(t, operator, "k")
			if broken {
				wantBroken(t, operator, holder, true)
			} else {
				Must(t, l.Release())
			}
			dropped := link.Once(Verb("break"), faultproxy.DropRequest())
			wantBroken(t, operator, holder, false)
			Receive(t, dropped, Soon)
		}
	})
}
