package forgetting_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/redisserver"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

const (
	shortest = 1500 * time.Millisecond // that a recovery lasts
	grace    = 30 * time.Second

	// headStart is how long a holder is kept away, so that only the protocol can keep a newcomer out.
	headStart = 300 * time.Millisecond
)

// A site is a deployment of real servers, as one kind of user sees it.
type site struct {
	*Server
	withInfo bool
	address  atomic.Pointer[redisserver.Node] // if set, where the one address leads
}

// eachUser runs f for a user who may send INFO, and for one who may not.
func eachUser(t *testing.T, f func(t *testing.T, s *site)) {
	t.Parallel()
	for name, withInfo := range map[string]bool{"with INFO": true, "without INFO": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f(t, &site{withInfo: withInfo})
		})
	}
}

func (s *site) tweak(o *redis.UniversalOptions) {
	if dial := o.Dialer; s.address.Load() != nil {
		o.Dialer = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return dial(ctx, network, s.address.Load().Addr())
		}
	}
	if !s.withInfo {
		testredis.Behind(faultproxy.Without("info"))(o)
	}
}

// client returns a process that has just started, and the controls of its network.
func (s *site) client(t *testing.T, opts ...lease.ClientOption) (*lease.Client, *faultproxy.Proxy) {
	t.Helper()
	proxy := faultproxy.New()
	t.Cleanup(proxy.Close)
	c := ClientOn(t, s.Client(t, func(o *redis.UniversalOptions) { o.Dialer = proxy.Dial }, s.tweak), opts...)
	t.Cleanup(proxy.Heal)
	return c, proxy
}

// A holder has a lease of each kind.
type holder struct {
	*lease.Client
	network *faultproxy.Proxy
	leases  []*lease.Lease
}

// newHolder has joined the roll, and holds nothing yet.
func (s *site) newHolder(t *testing.T, opts ...lease.ClientOption) *holder {
	t.Helper()
	h := &holder{}
	h.Client, h.network = s.client(t, opts...)
	Must(t, h.Do(t.Context(), Numbered("row:", 20), Nothing))
	return h
}

func (h *holder) take(t *testing.T) {
	t.Helper()
	h.leases = []*lease.Lease{
		Hold(t, h.Client, Keys("k")),
		Hold(t, h.Client, Numbered("row:", 20)),
		Hold(t, h.Client, Keys("{lease:k}shared"), lease.Shared()),
		Hold(t, h.Client, Keys("{lease:k}permits"), lease.WithPermits(2)),
		Hold(t, h.Client, Keys("{lease:k}permits"), lease.WithPermits(2)),
	}
}

// askFor makes one attempt that Redis answers.
func askFor(t *testing.T, c *lease.Client, key string, opts ...lease.Option) (err error) {
	for deadline := time.Now().Add(grace / 2); ; time.Sleep(10 * time.Millisecond) {
		err = c.Do(t.Context(), Keys(key), Nothing, append(opts, lease.NoWait())...)
		if !errors.Is(err, lease.ErrUnavailable) || time.Now().After(deadline) {
			return err
		}
	}
}

// wantKept requires that a newcomer is kept out, that h has its leases as before, and that
// their release lets the newcomer in.
func (h *holder) wantKept(t *testing.T, newcomer *lease.Client) {
	t.Helper()
	WantErr(t, askFor(t, newcomer, "k"), lease.ErrBusy)
	WantErr(t, askFor(t, newcomer, "{lease:k}permits", lease.WithPermits(2)), lease.ErrBusy)
	for _, l := range h.leases {
		for _, key := range l.Keys() {
			WantErr(t, askFor(t, newcomer, key), lease.ErrBusy)
			holders, err := newcomer.Inspect(t.Context(), Keys(key))
			Must(t, err)
			if !slices.ContainsFunc(holders, func(h lease.Holder) bool { return h.Token() == l.Token() }) {
				t.Fatalf("%q is held by %+v, and not by the lease", key, holders)
			}
		}
		Must(t, l.Err())
	}
}

func (h *holder) wantReleased(t *testing.T, newcomer *lease.Client) {
	t.Helper()
	for _, l := range h.leases {
		Must(t, l.Release())
	}
	for _, l := range h.leases {
		next := Hold(t, newcomer, l.Keys(), lease.NoWait())
		if next.Fence() <= l.Fence() {
			t.Errorf("the fence on %q went from %d to %d", l.Keys()[0], l.Fence(), next.Fence())
		}
		Must(t, next.Release())
	}
}

// wantSurvival does a fault after h has taken its leases, and then starts a newcomer ahead of h.
func (s *site) wantSurvival(t *testing.T, h *holder, fault func()) {
	t.Helper()
	h.take(t)
	h.network.Delay(headStart/2, 0)
	fault()
	newcomer, _ := s.client(t)
	defer time.AfterFunc(headStart, h.network.Heal).Stop()
	h.wantKept(t, newcomer)
	h.wantReleased(t, newcomer)
}

// cutOffReplica keeps all further writes from it, though it can still be promoted.
func cutOffReplica(t *testing.T, replica *redisserver.Node) {
	t.Helper()
	Must(t, replica.Admin().ConfigSet(t.Context(), "masterauth", "wrong").Err())
	Must(t, replica.Admin().Do(t.Context(), "client", "kill", "type", "master").Err())
}

// promote makes the one address lead to replica.
func (s *site) promote(t *testing.T, replica *redisserver.Node) {
	t.Helper()
	Must(t, replica.Admin().Do(t.Context(), "replicaof", "no", "one").Err())
	s.address.Store(replica)
}

// behindOneAddress starts a primary and a replica.
func (s *site) behindOneAddress(t *testing.T) *redisserver.Replicated {
	t.Helper()
	var set *redisserver.Replicated
	s.Server, set = testredis.NewReplicated(t, 1)
	s.address.Store(set.Primary)
	return set
}
