package waiting_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// listeningClient is a ProxiedClient whose subscription is live.
func listeningClient(t *testing.T, s *Server, opts ...lease.ClientOption) (*lease.Client, *faultproxy.Proxy) {
	t.Helper()
	c, link := ProxiedClient(t, s, opts...)
	listeners := Listeners(t, s)
	l := Hold(t, c, Keys("k"))
	next := WaitFor(t, c, Keys("k"))
	WaitForQueue(t, s, 1)
	WaitForListeners(t, s, listeners+1)
	Must(t, errors.Join(l.Release(), Receive(t, next, Soon)))
	WaitForQueue(t, s, 0)
	return c, link
}

// An acquired is the result of Acquire.
type acquired struct {
	*lease.Lease
	err error
}

// queueFor returns once a patient Acquire of "k" is last in line, and knows it.
func queueFor(ctx context.Context, t *testing.T, s *Server, c *lease.Client, opts ...lease.Option) <-chan acquired {
	t.Helper()
	ahead := QueueEntries(t, s)
	patiently, refused := PatientlyWatched()
	result := Async(func() acquired {
		l, err := c.Acquire(ctx, Keys("k"), append(opts, patiently)...)
		return acquired{l, err}
	})
	Receive(t, refused, 2*Soon)
	WaitForQueue(t, s, ahead+1)
	return result
}

func granted(t *testing.T, result <-chan acquired) *lease.Lease {
	t.Helper()
	got := Receive(t, result, Soon)
	Must(t, got.err)
	return got.Lease
}

// wantHandedOver checks that "k" is locked, though its holder has released it.
func wantHandedOver(t *testing.T, s *Server) {
	t.Helper()
	WantLocks(t, s, "k")
}

func TestReleaseHandsTheKeyToTheNextWaiterWithoutARequest(t *testing.T) {
	const turns = 10
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := listeningClient(t, s)
		rdb, l := s.Client(t), Hold(t, NewClient(t, s), Keys("k"))
		var line []<-chan acquired
		for i := range turns {
			line = append(line, queueFor(t.Context(), t, s, c, lease.WithOwner(fmt.Sprint("waiter ", i))))
		}
		takes, tokens := link.Count(Verb("take")), map[string]bool{l.Token(): true}
		for i, result := range line {
			Must(t, l.Release())
			next := granted(t, result)
			if next.Fence() <= l.Fence() || tokens[next.Token()] {
				t.Fatalf("fence %d follows %d, or the token %s served before", next.Fence(), l.Fence(), next.Token())
			}
			if got, want := rdb.Get(t.Context(), Prefix+"k").Val(), fmt.Sprint(next.Token(), " waiter ", i, "\n@"); !strings.HasPrefix(got, want) {
				t.Fatalf("the lock's value is %q, want %q and a stamp", got, want)
			}
			l, tokens[next.Token()] = next, true
		}
		if n := takes(); n > turns/3 && s.InVirtualTime() { // a few turns are left open to outsiders
			t.Errorf("%d waiters asked for the key %d times", turns, n)
		}
	})
}

// The message is slow and no renewal gets through. If the deadline counted from
// the message, the lease would outlast its key.
func TestHandedOverLeaseEndsBeforeItsKeyThoughTheMessageIsLate(t *testing.T) {
	const ttl = 10 * time.Second
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		c, link := listeningClient(t, s, lease.WithTTL(ttl))
		rdb, l := s.Client(t), Hold(t, NewClient(t, s), Keys("k"))
		for range 1000 {
			link.Once(Verb("renew", "confirm"), faultproxy.DropRequest())
		}
		result := queueFor(t.Context(), t, s, c)
		link.Delay(0, 500*time.Millisecond) // so no check-in comes first
		Must(t, l.Release())
		wantHandedOver(t, s)

		next := granted(t, result)
		Receive(t, next.Context().Done(), ttl)
		WantErr(t, next.Err(), lease.ErrLost)
		if left := rdb.PTTL(t.Context(), Prefix+"k").Val(); left < ttl/5-5*time.Millisecond {
			t.Errorf("the holder was told when its key had %v to run", left)
		}
	})
}

func TestWaiterKeepsAGrantWhoseMessageWasLost(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := listeningClient(t, s)
		other := NewClient(t, s)
		l := Hold(t, other, Keys("k"))
		first, second := queueFor(t.Context(), t, s, c), queueFor(t.Context(), t, s, other)
		link.Swallow()
		Must(t, l.Release())
		wantHandedOver(t, s)
		time.Sleep(50 * time.Millisecond) // the message reaches the proxy
		link.Heal()

		recovered := granted(t, first)
		if len(second) > 0 || recovered.Fence() <= l.Fence() {
			t.Fatalf("it lost its turn, or its fence %d follows %d", recovered.Fence(), l.Fence())
		}
		Must(t, recovered.Release())
		Must(t, granted(t, second).Release())
	})
}

func TestWaiterThatLeavesReleasesAGrantThatRacedWithIt(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := listeningClient(t, s)
		other := NewClient(t, s)
		l := Hold(t, other, Keys("k"))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		leaver, second := queueFor(ctx, t, s, c), queueFor(t.Context(), t, s, other)

		link.Delay(600*time.Millisecond, 0) // all requests: cancelled in mid-take, it releases twice
		cancel()
		Must(t, l.Release())
		wantHandedOver(t, s)

		WantErr(t, Receive(t, leaver, Soon).err, lease.ErrBusy, context.Canceled)
		Must(t, granted(t, second).Release()) // long before the grant would run out
	})
}

func TestWaitersThatAreCutOffAtTheirTurnCostOneTTLInAll(t *testing.T) {
	const ttl = 3 * time.Second
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		var links []*faultproxy.Proxy
		var doomed []*lease.Client
		for range 5 {
			c, link := listeningClient(t, s, lease.WithTTL(ttl))
			doomed, links = append(doomed, c), append(links, link)
		}
		c := NewClient(t, s)
		l := Hold(t, c, Keys("k"))
		for _, c := range doomed {
			queueFor(t.Context(), t, s, c)
		}
		survivor := queueFor(t.Context(), t, s, c)
		for _, link := range links {
			link.Swallow() // to the server they are still connected
			defer link.Reset()
		}
		Must(t, l.Release())
		wantHandedOver(t, s)
		Must(t, Receive(t, survivor, Within(s, ttl+promptly)).err)
	})
}

func TestReleaseHandsOverASmallBatchWhole(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := listeningClient(t, s)
		batch := Numbered("{"+Prefix+"k}", 32) // on the server where c listens
		l := Hold(t, NewClient(t, s), batch[7:8])
		result := Async(func() acquired {
			l, err := c.Acquire(t.Context(), batch, Patiently())
			return acquired{l, err}
		})
		WaitForQueue(t, s, 1)
		takes := link.Count(Verb("take"))
		Must(t, l.Release())
		if n := len(Locks(t, s)); n != len(batch) {
			t.Errorf("%d of %d keys are locked after the release", n, len(batch))
		}
		next := granted(t, result)
		if next.Fence() <= l.Fence() || takes() > 0 && s.InVirtualTime() {
			t.Errorf("fence %d follows %d, after %d requests", next.Fence(), l.Fence(), takes())
		}
		Must(t, next.Release())
		WantLocks(t, s)
	})
}

func TestMessageThatOutlivesItsGrantStartsNoWork(t *testing.T) {
	const ttl = 2 * time.Second
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		c, link := listeningClient(t, s, lease.WithTTL(ttl))
		other := NewClient(t, s)
		l := Hold(t, other, Keys("k"))
		late, second := queueFor(t.Context(), t, s, c), queueFor(t.Context(), t, s, other)
		link.Delay(0, ttl+time.Second)
		Must(t, l.Release())
		wantHandedOver(t, s)
		time.Sleep(promptly) // the message is under way
		link.Delay(ttl, 0)   // so no check-in recovers the grant

		holder := granted(t, second)
		link.Heal()
		time.Sleep(5 * ttl)
		if len(late) > 0 {
			t.Fatalf("the waiter returned while the key was another's: %v", <-late)
		}
		Must(t, holder.Release())
		Must(t, granted(t, late).Release())
	})
}

func TestLateRollbackOfACheckInCannotTouchAGrant(t *testing.T) {
	const late = 3 * time.Second
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		c, link := listeningClient(t, s)
		l := Hold(t, NewClient(t, s), Keys("k"))
		result := queueFor(t.Context(), t, s, c)
		link.Once(Verb("take"), faultproxy.DropReply())
		Receive(t, link.Once(Verb("release"), faultproxy.DelayRequest(late)), Soon)
		arrives := time.After(late + promptly)
		time.Sleep(late / 2) // it has been sent again, and the waiter is back in line
		Must(t, l.Release())

		next := granted(t, result)
		<-arrives
		WantLocks(t, s, "k")
		Must(t, next.Release())
	})
}
