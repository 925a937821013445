package sharing_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

func acquireLater(t *testing.T, c *lease.Client, keys []string, opts ...lease.Option) <-chan *lease.Lease {
	return Async(func() *lease.Lease {
		l, err := c.Acquire(t.Context(), keys, append(opts, Patiently())...)
		if err != nil && t.Context().Err() == nil {
			t.Error(err)
		}
		return l
	})
}

func try(t *testing.T, c *lease.Client, keys []string, opts ...lease.Option) error {
	return c.Do(t.Context(), keys, Nothing, append(opts, lease.NoWait())...)
}

func TestSharedKeyIsStoredInFormat2AndLooksHeldInFormat1(t *testing.T) {
	testredis.EachOf(t, everywhere, func(t *testing.T, s *Server) {
		c, rdb := NewClient(t, s, lease.WithRestartGrace(-1)), s.Client(t) // so that nothing extends the leases
		a := Hold(t, c, Keys("k"), lease.Shared(), lease.WithOwner("host a"), lease.WithTTL(time.Hour))
		b := Hold(t, c, Keys("k"), lease.WithPermits(4), lease.WithOwner("host b"), lease.WithTTL(time.Minute))
		group := a.Token()[:14] + "8" + a.Token()[15:]
		expiry := "3600001"
		if s.Kind == testredis.OneSlot || s.Kind == testredis.VirtualOneSlot { // the grant's confirmation has extended it
			expiry = `360\d{4}`
		}
		want := fmt.Sprintf(`^%s shared\n%s 2147483647 %s host a\n\+ 0 0 \d{15,16} 3600000\n%s 4 6\d{4} host b\n\+ 0 0 \d{15,16} 60000$`, group, a.Token(), expiry, b.Token())
		if got := rdb.Get(t.Context(), Prefix+"k").Val(); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("the key holds %q", got)
		}
		if rdb.SetNX(t.Context(), Prefix+"k", "other", time.Minute).Val() {
			t.Error("SET NX entered")
		}
		Must(t, a.Release())
		if left := rdb.PTTL(t.Context(), Prefix+"k").Val(); left > time.Minute+time.Second || left < 50*time.Second {
			t.Errorf("the key lasts %v, and its last member a minute", left)
		}
	})
}

func TestCrashedHolderFreesOnlyItsOwnPlaceAfterItsOwnTTL(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, two := NewClient(t, s), lease.WithPermits(2)
		doomed, proxy := ProxiedClient(t, s)
		survivor := Hold(t, c, Keys("k"), two, lease.WithTTL(ShortTTL))
		began := time.Now()
		crashed := Hold(t, doomed, Keys("k"), two, lease.WithTTL(2*ShortTTL))
		proxy.Cut()
		Receive(t, acquireLater(t, c, Keys("k"), two), Within(s, 2*ShortTTL+10*time.Millisecond))
		if waited := time.Since(began); waited < 2*ShortTTL-time.Millisecond {
			t.Errorf("its place was free after %v", waited)
		}
		WantErr(t, crashed.Err(), lease.ErrLost)
		Must(t, survivor.Err())
		WantErr(t, try(t, c, Keys("k"), two), lease.ErrBusy)
	})
}

func TestWaitingWriterGoesBeforeLaterReadersWhoThenEnterTogether(t *testing.T) {
	for name, keys := range map[string][]string{"key": {"k"}, "small batch": {"{s}a", "{s}b"}, "large batch": Numbered("k", 40)} {
		t.Run(name, func(t *testing.T) {
			testredis.EachTimed(t, func(t *testing.T, s *Server) {
				c := NewClient(t, s)
				reader := Hold(t, c, keys[:1], lease.Shared())
				writer := acquireLater(t, NewClient(t, s), keys[:1])
				WaitForQueue(t, s, 1)
				WantErr(t, try(t, c, keys, lease.Shared()), lease.ErrBusy)
				var readers []<-chan *lease.Lease
				for range 5 {
					readers = append(readers, acquireLater(t, c, keys, lease.Shared()))
				}
				WaitForQueue(t, s, 6)

				Must(t, reader.Release())
				Must(t, Receive(t, writer, Within(s, 20*time.Millisecond)).Release())
				for _, r := range readers {
					Receive(t, r, Within(s, 20*time.Millisecond))
				}
			})
		})
	}
}

func TestReadersEnterWhenTheWriterAheadGivesUp(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		Hold(t, NewClient(t, s), Keys("k"), lease.Shared())
		ctx, giveUp := context.WithCancel(t.Context())
		patiently, refused := PatientlyWatched()
		writer := Async(func() error { return NewClient(t, s).Do(ctx, Keys("k"), Nothing, patiently) })
		Receive(t, refused, 2*Soon)
		WaitForQueue(t, s, 1)
		reader := acquireLater(t, NewClient(t, s), Keys("k"), lease.Shared())
		WaitForQueue(t, s, 2)
		giveUp()
		WantErr(t, Receive(t, writer, Soon), lease.ErrBusy, context.Canceled)
		Receive(t, reader, Within(s, 20*time.Millisecond))
	})
}

func TestPermitsAreServedInArrivalOrder(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		clients, two := []*lease.Client{NewClient(t, s), NewClient(t, s)}, lease.WithPermits(2)
		held := []*lease.Lease{Hold(t, clients[0], Keys("k"), two), Hold(t, clients[0], Keys("k"), two)}
		var line []<-chan *lease.Lease
		for i := range 6 {
			line = append(line, acquireLater(t, clients[i%2], Keys("k"), two))
			WaitForQueue(t, s, int64(i+1))
		}
		for i, next := range line {
			Must(t, held[i].Release())
			held = append(held, Receive(t, next, Within(s, 20*time.Millisecond)))
		}
	})
}

func TestCrowdNeverExceedsThePermitsAndUsesThemAll(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		clients := []*lease.Client{NewClient(t, s), NewClient(t, s), NewClient(t, s)}
		var inside atomic.Int32
		var full atomic.Bool
		var workers sync.WaitGroup
		for i := range 40 {
			workers.Go(func() {
				for range 5 {
					err := clients[i%3].Do(t.Context(), Keys("bank", "{other}")[:1+i%2], func(context.Context, *lease.Lease) error {
						defer inside.Add(-1)
						if n := inside.Add(1); n > 4 {
							return fmt.Errorf("%d holders at once", n)
						} else if n == 4 {
							full.Store(true)
						}
						time.Sleep(5 * time.Millisecond)
						return nil
					}, lease.WithPermits(4))
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		workers.Wait()
		if !full.Load() {
			t.Error("there were never four holders")
		}
		WantFreedSoon(t, s)
	})
}

func TestAThousandReadersFollowOneWriter(t *testing.T) {
	testredis.EachOf(t, []testredis.Kind{testredis.Virtual, testredis.Redis}, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		writer := Hold(t, c, Keys("k"))
		var readers []<-chan *lease.Lease
		for range 1000 {
			readers = append(readers, acquireLater(t, c, Keys("k"), lease.Shared()))
		}
		patience := time.Minute // a crowd on a busy machine takes any time, so only virtual time judges speed
		if s.InVirtualTime() {
			patience = 20 * time.Millisecond
		}
		testredis.Eventually(t, time.Minute, "all are in line", func() bool { return QueueEntries(t, s) == 1000 })
		Must(t, writer.Release())
		for _, r := range readers {
			Receive(t, r, patience)
		}
		if holders, err := c.Inspect(t.Context(), Keys("k")); len(holders) != 1000 {
			t.Errorf("%d holders, %v", len(holders), err)
		}
		Must(t, c.Close())
		WantLocks(t, s)
	})
}

func TestEachHolderOfASharedKeyIsShownAndBrokenByItself(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		a := Hold(t, c, Keys("k"), lease.Shared(), lease.WithOwner("a"))
		b := Hold(t, c, Keys("k"), lease.Shared(), lease.WithOwner("b"))
		WantText(t, try(t, c, Keys("k")), "and by 1 more holder (1 attempt)")

		inspected, err := c.Inspect(t.Context(), Keys("k"))
		Must(t, err)
		var listed []lease.Holder
		for h, err := range c.List(t.Context()) {
			Must(t, err)
			listed = append(listed, h)
		}
		for _, holders := range [][]lease.Holder{inspected, listed} {
			if !slices.EqualFunc(holders, []string{"a", "b"}, func(h lease.Holder, owner string) bool { return h.Owner == owner && h.Shared }) {
				t.Fatalf("holders: %+v", holders)
			}
		}

		for _, want := range []bool{true, false} {
			if broken, err := c.Break(t.Context(), inspected[0]); broken != want || err != nil {
				t.Errorf("Break = %v, %v, want %v", broken, err, want)
			}
		}
		WantErr(t, a.Err(), lease.ErrLost)
		Must(t, b.Release())
		WantLocks(t, s)
	})
}

func TestThereIsNoUpgradeDowngradeOrSecondShare(t *testing.T) {
	testredis.EachOf(t, everywhere, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		for _, outer := range []lease.Option{lease.Shared(), lease.WithPermits(1)} {
			l := Hold(t, c, Keys("k"), outer)
			for _, inner := range []lease.Option{lease.Shared(), lease.WithPermits(1)} {
				WantErr(t, c.Do(l.Context(), Keys("other", "k"), Nothing, inner), lease.ErrNested)
			}
			Must(t, l.Release())
		}
	})
}

func TestDoSomeTakesTheFirstCandidatesThatAdmitIt(t *testing.T) {
	testredis.EachOf(t, everywhere, func(t *testing.T, s *Server) {
		c, two := NewClient(t, s), lease.WithPermits(2)
		Hold(t, c, Keys("full", "half"), two)
		Hold(t, c, Keys("full"), two)
		outer := Hold(t, c, Keys("own"), two)
		Must(t, c.DoSome(outer.Context(), Keys("own", "full", "half", "free", "spare"), 2, func(_ context.Context, l *lease.Lease) error {
			if got := l.Keys(); !slices.Equal(got, Keys("half", "free")) {
				t.Errorf("Keys() = %q", got)
			}
			return nil
		}, two))
	})
}

func TestMinimumHoldKeepsOnlyItsOwnPlace(t *testing.T) {
	testredis.EachOf(t, everywhere, func(t *testing.T, s *Server) {
		c, two := NewClient(t, s), lease.WithPermits(2)
		Must(t, try(t, c, Keys("k"), two, lease.WithMinHold(time.Hour)))
		Must(t, try(t, c, Keys("k"), two))
		Must(t, try(t, c, Keys("k"), two, lease.WithMinHold(time.Hour)))
		WantErr(t, try(t, c, Keys("k"), two), lease.ErrBusy)
	})
}

func TestShareWhoseReplyWasLostIsNotCountedTwice(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c, proxy := ProxiedClient(t, s)
		defer Receive(t, proxy.Once(Verb("take"), faultproxy.DropReply()), Soon)
		Must(t, Hold(t, c, Keys("k"), lease.Shared()).Release())
		WantFreedSoon(t, s)
	})
}
