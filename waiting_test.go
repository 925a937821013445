package leasehold_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/faultproxy"
	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

func waitFor(t *testing.T, c *lease.Client, names []string, opts ...lease.Option) <-chan error {
	return async(func() error {
		return c.Do(t.Context(), names, nothing, append([]lease.Option{patiently()}, opts...)...)
	})
}

// Check-ins would serve twenty waiters too, but in many seconds, so the count
// of them is what shows that wake-ups work.
func TestWaitersAreWokenInArrivalOrder(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		first, link := proxiedClient(t, s)
		clients := []*lease.Client{first, newClient(t, s), newClient(t, s)}
		l := hold(t, first, keys("k"))
		served := make(chan int, 21)
		for i := range 21 {
			go func() {
				_ = clients[i%3].Do(t.Context(), keys("k"), func(context.Context, *lease.Lease) error {
					served <- i
					return nil
				}, patiently())
			}()
			waitForQueue(t, s, int64(i+1))
		}
		takes := link.Count(verb("take"))
		must(t, l.Release())
		deadline := time.Now().Add(soon)
		for want := range 21 {
			if got := receive(t, served, time.Until(deadline)); got != want {
				t.Fatalf("waiter %d was served in place %d", got, want)
			}
		}
		if n := takes(); n > 14 {
			t.Errorf("%d attempts by 7 waiters: a release should wake only the head", n)
		}
		waitForQueue(t, s, 0)
	})
}

func TestManyWaitersShareOneSubscription(t *testing.T) {
	test := func(t *testing.T, s *server, tweaks ...func(*redis.UniversalOptions)) {
		rdb, link := s.Proxied(t, tweaks...)
		c, names := clientOn(t, rdb), numbered("k", 1000)
		subscriptions := link.Count(verb("subscribe"))
		l := hold(t, c, names, lease.WithTTL(time.Hour))
		if subscriptions() != 0 {
			t.Error("subscribed before any wait")
		}

		ctx, cancel := context.WithCancel(t.Context())
		var waiters sync.WaitGroup
		for i := range names {
			waiters.Go(func() {
				if err := c.Do(ctx, names[i:i+1], nothing, patiently()); !errors.Is(err, context.Canceled) {
					t.Error(err)
				}
			})
		}
		testredis.Eventually(t, 10*soon, "all are queued", func() bool { return queueEntries(t, s) == 1000 })
		cancel()
		waiters.Wait()
		waitForQueue(t, s, 0)

		next := waitFor(t, c, names[:1])
		waitForQueue(t, s, 1)
		must(t, l.Release())
		must(t, receive(t, next, soon))
		if n := subscriptions(); n != 1 {
			t.Errorf("subscribed %d times", n)
		}
	}
	t.Parallel()
	t.Run("miniredis", func(t *testing.T) { test(t, testredis.Mini(t)) })
	t.Run("redis", func(t *testing.T) { test(t, testredis.Real(t)) })
	t.Run("denied", func(t *testing.T) {
		s := testredis.Real(t)
		must(t, s.Node.Admin().Do(t.Context(), "acl", "setuser", "deaf", "on", ">pw", "~*", "+@all", "resetchannels").Err())
		test(t, s, func(o *redis.UniversalOptions) { o.Username, o.Password = "deaf", "pw" })
	})
}

func TestWaiterNeedsNoWakeUp(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		holder, rdb := newClient(t, s), s.Client(t)
		for _, fault := range []faultproxy.Fault{faultproxy.DelayRequest(200 * time.Millisecond), faultproxy.Hang()} {
			c, link := proxiedClient(t, s)
			l := hold(t, holder, keys("k"))
			subscribing := link.Once(verb("subscribe"), fault)
			next := waitFor(t, c, keys("k"))
			receive(t, subscribing, soon)
			must(t, l.Release())
			must(t, receive(t, next, soon))
		}

		must(t, rdb.Set(t.Context(), prefix+"k", "theirs", 0).Err())
		next := waitFor(t, holder, keys("k"))
		waitForQueue(t, s, 1)
		must(t, rdb.Del(t.Context(), prefix+"k").Err())
		must(t, receive(t, next, soon))
	})
}

// Each key runs out long before a check-in would be due.
func TestWaiterTriesAsTheKeyRunsOut(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, rdb := newClient(t, s), s.Client(t)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		for range 12 {
			must(t, rdb.Set(ctx, prefix+"k", "theirs", 50*time.Millisecond).Err())
			must(t, c.Do(ctx, keys("k"), nothing, patiently()))
		}
	})
}

func TestSubscriptionComesBack(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		l := hold(t, newClient(t, s), keys("k"))
		subscriptions := link.Count(verb("subscribe"))
		link.Once(verb("subscribe"), faultproxy.Hang()) // only a ping can reveal this
		next := waitFor(t, c, keys("k"))
		testredis.Eventually(t, 4*time.Second+soon, "a second subscription", func() bool { return subscriptions() >= 2 })
		must(t, l.Release())
		must(t, receive(t, next, soon))
	})
}

func TestDeadWaitersLapseTogether(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		doomed, link := proxiedClient(t, s)
		c := newClient(t, s)
		l := hold(t, c, keys("k"))
		for range 20 {
			waitFor(t, doomed, keys("k"))
		}
		waitForQueue(t, s, 20)
		link.Cut()
		must(t, l.Release())

		busy, _ := errors.AsType[*lease.BusyError](c.Do(t.Context(), keys("k"), nothing, lease.NoWait()))
		if busy == nil || !busy.Holders[0].Reserved || !strings.Contains(busy.Error(), "reserved for an earlier waiter") {
			t.Errorf("got %v, want a reservation", busy)
		}
		must(t, receive(t, waitFor(t, c, keys("k")), 3*time.Second))
		waitForQueue(t, s, 0)
	})
}

func TestDeadEntriesGoWhileOthersKeepTheQueueAlive(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		doomed, link := proxiedClient(t, s)
		c := newClient(t, s)
		hold(t, c, keys("{t}a", "{t}b"))
		waitFor(t, doomed, keys("{t}a"))
		waitFor(t, c, keys("{t}b"))
		waitForQueue(t, s, 2)
		link.Cut()
		waitForQueue(t, s, 1)
	})
}

func TestWaiterThatGivesUpIsInNobodysWay(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		l := hold(t, c, keys("b"))
		wantErr(t, c.Do(t.Context(), keys("a", "b"), nothing, lease.WithRetry(retry.Constant(time.Millisecond).Attempts(3))), lease.ErrBusy)
		must(t, l.Release())
		must(t, c.Do(t.Context(), keys("a", "b"), nothing, lease.NoWait()))
	})
}

func TestWaiterDoesNotQueueBehindItsOwnLostTicket(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		holder := newClient(t, s)
		deadline := time.Now().Add(6 * time.Second) // less than four entries take to lapse
		for range 4 {
			l := hold(t, holder, keys("k"))
			link.Once(verb("take"), faultproxy.DropReply())
			next := waitFor(t, c, keys("k"))
			waitForQueue(t, s, 2)
			must(t, l.Release())
			must(t, receive(t, next, time.Until(deadline)))
			waitForQueue(t, s, 0)
		}
	})
}

// reserve makes a batch wait on "a", which the caller holds, until it has been
// overtaken enough to reserve its other keys too.
func reserve(t *testing.T, s *server, batch []string, polling lease.Option) <-chan error {
	t.Helper()
	result := waitFor(t, newClient(t, s), batch, polling)
	rdb := s.Client(t)
	own := rdb.Get(t.Context(), prefix+"a").Val()
	i := 0
	testredis.Eventually(t, 3*soon, "the batch reserves its keys", func() bool {
		i++
		must(t, rdb.SetXX(t.Context(), prefix+"a", fmt.Sprintf("%08d%s", i, own[8:]), redis.KeepTTL).Err())
		return queueEntries(t, s) == int64(len(batch))
	})
	must(t, rdb.SetXX(t.Context(), prefix+"a", own, redis.KeepTTL).Err())
	return result
}

func TestReservationYieldsToAHolderThatItWaitsFor(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		a := hold(t, c, keys("a"), lease.WithTTL(time.Hour))
		batch := reserve(t, s, keys("a", "b"), every(5*time.Millisecond))
		wantText(t, c.Do(t.Context(), keys("b"), nothing, lease.NoWait()), "reserved")

		must(t, c.Do(a.Context(), keys("b"), nothing, lease.NoWait()))

		// Under an unrelated context it takes a TTL to tell.
		began := time.Now()
		must(t, receive(t, waitFor(t, c, keys("b"), lease.WithTTL(shortTTL)), shortTTL+soon))
		if waited := time.Since(began); waited < shortTTL {
			t.Errorf("the reservation was ignored after only %v", waited)
		}

		must(t, a.Release())
		must(t, receive(t, batch, soon))
		waitForQueue(t, s, 0)
	})
}

func TestReservationOutlastsItsEntriesLife(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		a := hold(t, c, keys("a"), lease.WithTTL(time.Hour))
		batch := reserve(t, s, keys("a", "b", "c"), every(5*time.Millisecond))
		time.Sleep(2500 * time.Millisecond)
		wantText(t, c.Do(t.Context(), keys("c"), nothing, lease.NoWait()), "reserved")
		must(t, a.Release())
		must(t, receive(t, batch, soon))
	})
}

func TestWaitingDoesNotResendAHugeBatch(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		batch := numbered("row:", 3000)
		l := hold(t, newClient(t, s), batch[2999:])
		next := waitFor(t, c, batch, every(20*time.Millisecond))
		waitForQueue(t, s, 1)
		takes, checkIns := link.Count(verb("take")), link.Count(verb("wait"))
		testredis.Eventually(t, 2*soon, "five check-ins", func() bool { return checkIns() >= 5 })
		if takes() != 0 {
			t.Error("the batch was sent while its blocker was held")
		}
		must(t, l.Release())
		must(t, receive(t, next, 2*soon))
	})
}

func TestWokenBatchPassesTheWakeUpOn(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		deadline := time.Now().Add(5 * time.Second) // less than twelve check-ins
		for range 12 {
			a := hold(t, c, keys("a"))
			batch := waitFor(t, c, keys("a", "b"))
			waitForQueue(t, s, 1)
			single := waitFor(t, c, keys("a"))
			waitForQueue(t, s, 2)
			b := hold(t, c, keys("b"), lease.WithTTL(time.Minute))
			must(t, a.Release())
			must(t, receive(t, single, time.Until(deadline)))
			must(t, b.Release())
			must(t, receive(t, batch, soon))
			waitForQueue(t, s, 0)
		}
	})
}

func TestRandomWorkloadExcludesFinishesAndEmptiesTheQueue(t *testing.T) {
	const seed, rows = 20261225, 24
	testredis.Each(t, func(t *testing.T, s *server) {
		var clients []*lease.Client
		for i := range 4 {
			c, link := proxiedClient(t, s, lease.WithRetry(retry.Exponential(5*time.Millisecond, 100*time.Millisecond)))
			if i == 0 { // this one hears no wake-up
				for range 100 {
					link.Once(verb("subscribe"), faultproxy.Hang())
				}
			}
			clients = append(clients, c)
		}

		var inside [rows]atomic.Int32
		var fences [rows]atomic.Int64
		job := func(c *lease.Client, random *rand.Rand) error {
			picked := random.Perm(rows)[:[]int{1, 1, 2, 3, 5, 16}[random.IntN(6)]]
			var names []string
			for _, row := range picked {
				names = append(names, fmt.Sprint("row:", row))
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if random.IntN(4) == 0 {
				defer time.AfterFunc(time.Duration(random.IntN(20_000))*time.Microsecond, cancel).Stop()
			}
			work := time.Duration(random.IntN(2000)) * time.Microsecond
			err := c.Do(ctx, names, func(_ context.Context, l *lease.Lease) error {
				for _, row := range picked {
					defer inside[row].Add(-1)
					if inside[row].Add(1) > 1 || fences[row].Swap(l.Fence()) >= l.Fence() {
						return fmt.Errorf("row %d is shared, or its fence fell", row)
					}
				}
				time.Sleep(work)
				return nil
			}, lease.WithWait(time.Minute))
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		}

		errs := make([]error, 12)
		var workers sync.WaitGroup
		for i := range errs {
			workers.Go(func() {
				random := rand.New(rand.NewPCG(seed, uint64(i)))
				for n := 0; n < 25 && errs[i] == nil; n++ {
					errs[i] = job(clients[i%4], random)
				}
			})
		}
		workers.Wait()
		must(t, errors.Join(errs...))
		for _, c := range clients {
			must(t, c.Close())
		}
		wantLocks(t, s)
		if n := queueEntries(t, s); n != 0 {
			t.Errorf("%d queue entries are left", n)
		}
		testredis.Eventually(t, 2*time.Second+soon, "only fence counters are left", func() bool {
			return !slices.ContainsFunc(s.Keys(t), func(key string) bool { return !strings.Contains(key, ":fence") })
		})
	})
}

func TestLostReplyLeavesNoEntryOnAKeyThatTheWaiterHasLeft(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		other := newClient(t, s)
		a := hold(t, other, keys("{k}a"), lease.WithTTL(time.Hour))
		b := hold(t, other, keys("{k}b"), lease.WithTTL(time.Minute))
		hold(t, other, keys("{k}c"))
		takes := link.Count(verb("take"))
		waitFor(t, c, keys("{k}a", "{k}b", "{k}c"))
		testredis.Eventually(t, soon, "the subscription's wake-up is spent", func() bool { return takes() >= 2 && queueEntries(t, s) == 1 })

		link.Once(verb("take"), faultproxy.DropReply()) // it moves from a to b, and is not told
		rollingBack := link.Once(verb("release"), faultproxy.DelayReply(300*time.Millisecond))
		must(t, a.Release())
		receive(t, rollingBack, soon)
		must(t, b.Release())
		testredis.Eventually(t, 2*soon, "b is available", func() bool {
			return other.Do(t.Context(), keys("{k}b"), nothing, lease.NoWait()) == nil
		})
	})
}

func TestPassingHoldersDoNotProlongAReservation(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		a := hold(t, c, keys("a"), lease.WithTTL(time.Hour))
		reserve(t, s, keys("a", "b"), every(5*time.Millisecond))
		result := waitFor(t, c, keys("b"), lease.WithTTL(shortTTL), every(10*time.Millisecond))
		testredis.Eventually(t, shortTTL+soon, "b is granted", func() bool {
			must(t, c.Do(a.Context(), keys("b"), func(context.Context, *lease.Lease) error {
				time.Sleep(50 * time.Millisecond)
				return nil
			}))
			time.Sleep(100 * time.Millisecond)
			return len(result) > 0
		})
		must(t, <-result)
	})
}

func TestBatchThatNeverSleepsStillReserves(t *testing.T) {
	t.Parallel()
	s := testredis.Mini(t)
	hold(t, newClient(t, s), keys("a"), lease.WithTTL(time.Hour))
	reserve(t, s, keys("a", "b"), every(time.Nanosecond))
}

// The lost grant removed the waiter's entry, and its rollback woke the next in line.
func TestWaiterRejoinsAtOnceAfterALostGrant(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		other := newClient(t, s)
		var requeueing time.Duration
		for range 6 {
			l := hold(t, other, keys("k"))
			first := waitFor(t, c, keys("k"))
			waitForQueue(t, s, 1)
			second := async(func() *lease.Lease {
				l, _ := other.Acquire(t.Context(), keys("k"), patiently())
				return l
			})
			waitForQueue(t, s, 2)

			link.Once(verb("take"), faultproxy.DropReply())
			link.Once(verb("release"), faultproxy.DelayReply(100*time.Millisecond))
			must(t, l.Release())
			next := receive(t, second, soon)
			began := time.Now()
			testredis.Eventually(t, soon, "the first is queued again, or served", func() bool {
				return queueEntries(t, s) == 1 || len(first) > 0
			})
			requeueing += time.Since(began)
			must(t, next.Release())
			must(t, receive(t, first, soon))
		}
		if requeueing > 3*time.Second { // six check-ins would take four
			t.Errorf("rejoining six times took %v", requeueing)
		}
	})
}
