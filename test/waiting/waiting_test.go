package waiting_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

// promptly is far sooner than a check-in would come.
const promptly = checkIn / 10

func TestWaitersAreWokenInArrivalOrder(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		first, link := ProxiedClient(t, s)
		clients := []*lease.Client{first, NewClient(t, s), NewClient(t, s)}
		l := Hold(t, first, Keys("k"))
		served := make(chan int, 21)
		for i := range 21 {
			go func() {
				_ = clients[i%3].Do(t.Context(), Keys("k"), func(context.Context, *lease.Lease) error {
					served <- i
					return nil
				}, Patiently())
			}()
			WaitForQueue(t, s, int64(i+1))
		}
		takes := link.Count(Verb("take"))
		Must(t, l.Release())
		deadline := time.Now().Add(Within(s, promptly))
		for want := range 21 {
			if got := Receive(t, served, time.Until(deadline)); got != want {
				t.Fatalf("waiter %d was served in place %d", got, want)
			}
		}
		if n := takes(); n > 14 && s.InVirtualTime() {
			t.Errorf("%d attempts by 7 waiters: a release should wake only the head", n)
		}
		WaitForQueue(t, s, 0)
	})
}

func TestManyWaitersShareOneSubscription(t *testing.T) {
	test := func(t *testing.T, s *Server, tweaks ...func(*redis.UniversalOptions)) {
		rdb, link := s.Proxied(t, tweaks...)
		c, names := ClientOn(t, rdb), Numbered("k", 1000)
		subscriptions, toNews := link.Count(subscribesToNotices), link.Count(Word(store.NewsChannel(Prefix)))
		l := Hold(t, c, names, lease.WithTTL(time.Hour))
		if subscriptions() != 0 {
			t.Error("subscribed before any wait")
		}

		ctx, cancel := context.WithCancel(t.Context())
		var waiters sync.WaitGroup
		for i := range names {
			waiters.Go(func() {
				if err := c.Do(ctx, names[i:i+1], Nothing, Patiently()); !errors.Is(err, context.Canceled) {
					t.Error(err)
				}
			})
		}
		testredis.Eventually(t, 10*Soon, "all are queued", func() bool { return QueueEntries(t, s) == 1000 })
		cancel()
		waiters.Wait()
		WaitForQueue(t, s, 0)

		next := WaitFor(t, c, names[:1])
		WaitForQueue(t, s, 1)
		Must(t, l.Release())
		Must(t, Receive(t, next, Soon))
		if n := subscriptions(); n > 1 || toNews() != 1 { // one that is denied may end before it asks for notices
			t.Errorf("subscribed %d times to notices, and %d to the news", n, toNews())
		}
	}
	// A thousand check-ins would swamp miniredis.
	testredis.EachTimedSingle(t, func(t *testing.T, s *Server) { test(t, s) })
	t.Run("denied", func(t *testing.T) {
		s := testredis.Real(t)
		Must(t, s.Node.Admin().Do(t.Context(), "acl", "setuser", "deaf", "on", ">pw", "~*", "+@all", "resetchannels").Err())
		test(t, s, func(o *redis.UniversalOptions) { o.Username, o.Password = "deaf", "pw" })
	})
}

func TestWaiterNeedsNoWakeUp(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		holder, rdb := NewClient(t, s), s.Client(t)
		for _, fault := range []faultproxy.Fault{faultproxy.DelayRequest(200 * time.Millisecond), faultproxy.Hang()} {
			c, link := ProxiedClient(t, s)
			l := Hold(t, holder, Keys("k"))
			subscribing := link.Once(Word("subscribe"), fault)
			next := WaitFor(t, c, Keys("k"))
			Receive(t, subscribing, Soon)
			Must(t, l.Release())
			Must(t, Receive(t, next, Soon))
		}

		Must(t, rdb.Set(t.Context(), Prefix+"k", "theirs", 0).Err())
		next := WaitFor(t, holder, Keys("k"))
		WaitForQueue(t, s, 1)
		Must(t, rdb.Del(t.Context(), Prefix+"k").Err())
		Must(t, Receive(t, next, Soon))
	})
}

// Each key runs out long before a check-in would be due.
func TestWaiterTriesAsTheKeyRunsOut(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, rdb := NewClient(t, s), s.Client(t)
		const left = 50 * time.Millisecond
		for range 3 {
			Must(t, rdb.Set(t.Context(), Prefix+"k", "theirs", left).Err())
			Must(t, Receive(t, WaitFor(t, c, Keys("k")), Within(s, left+5*time.Millisecond)))
		}
	})
}

func TestSubscriptionComesBack(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		l := Hold(t, NewClient(t, s), Keys("k"))
		subscriptions := link.Count(Word("subscribe"))
		link.Once(Word("subscribe"), faultproxy.Hang()) // only a ping can reveal this
		next := WaitFor(t, c, Keys("k"))
		testredis.Eventually(t, 4*time.Second+Soon, "a second subscription", func() bool { return subscriptions() >= 2 })
		Must(t, l.Release())
		Must(t, Receive(t, next, Soon))
	})
}

func TestDeadWaitersLapseTogether(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		doomed, link := ProxiedClient(t, s)
		c := NewClient(t, s)
		l := Hold(t, c, Keys("k"))
		for range 20 {
			WaitFor(t, doomed, Keys("k"))
		}
		WaitForQueue(t, s, 20)
		link.Cut()
		WaitForListeners(t, s, 0)
		Must(t, l.Release())
		Must(t, Receive(t, WaitFor(t, c, Keys("k")), Within(s, 3*time.Second)))
		WaitForQueue(t, s, 0)
	})
}

func TestDeadEntriesGoWhileOthersKeepTheQueueAlive(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		doomed, link := ProxiedClient(t, s)
		c := NewClient(t, s)
		Hold(t, c, Keys("{t}a", "{t}b"))
		WaitFor(t, doomed, Keys("{t}a"))
		WaitFor(t, c, Keys("{t}b"))
		WaitForQueue(t, s, 2)
		link.Cut()
		WaitForQueue(t, s, 1)
	})
}

func TestWaiterThatGivesUpIsInNobodysWay(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		l := Hold(t, c, Keys("b"))
		WantErr(t, c.Do(t.Context(), Keys("a", "b"), Nothing, lease.WithRetry(retry.Constant(time.Millisecond).Attempts(3))), lease.ErrBusy)
		Must(t, l.Release())
		Must(t, c.Do(t.Context(), Keys("a", "b"), Nothing, lease.NoWait()))
	})
}

func TestWaiterDoesNotQueueBehindItsOwnLostTicket(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		holder := NewClient(t, s)
		for range 2 {
			l := Hold(t, holder, Keys("k"))
			takes := link.Count(Verb("take"))
			link.Once(Verb("take"), faultproxy.DropReply())
			next := WaitFor(t, c, Keys("k"))
			testredis.Eventually(t, Soon, "it has asked again", func() bool { return takes() >= 2 && QueueEntries(t, s) > 0 })
			time.Sleep(promptly) // its subscription is live
			Must(t, l.Release())
			Must(t, Receive(t, next, Within(s, promptly)))
			WaitForQueue(t, s, 0)
		}
	})
}

func TestWaitingDoesNotResendAHugeBatch(t *testing.T) {
	testredis.EachTimedSingle(t, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		batch := Numbered("row:", 3000)
		l := Hold(t, NewClient(t, s), batch[2999:])
		next := WaitFor(t, c, batch, Every(20*time.Millisecond))
		WaitForQueue(t, s, 1)
		takes, checkIns := link.Count(Verb("take")), link.Count(Verb("checkin"))
		testredis.Eventually(t, 2*Soon, "five check-ins", func() bool { return checkIns() >= 5 })
		if takes() != 0 {
			t.Error("the batch was sent while its blocker was held")
		}
		Must(t, l.Release())
		Must(t, Receive(t, next, 2*Soon))
	})
}

func TestWokenBatchPassesTheWakeUpOn(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, _ := listeningClient(t, s)
		for _, names := range [][]string{{"a", "b"}, {"{t}a", "{t}b"}, Numbered("{t}", 40)} {
			a := Hold(t, c, names[:1])
			batch := WaitFor(t, c, names)
			WaitForQueue(t, s, 1)
			single := WaitFor(t, c, names[:1])
			WaitForQueue(t, s, 2)
			b := Hold(t, c, names[1:2])
			Must(t, a.Release())
			Must(t, Receive(t, single, Within(s, promptly)))
			Must(t, b.Release())
			Must(t, Receive(t, batch, Within(s, promptly)))
			WaitForQueue(t, s, 0)
		}
	})
}

func TestRandomWorkloadExcludesFinishesAndEmptiesTheQueue(t *testing.T) {
	const seed, rows = 20261225, 24
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		var clients []*lease.Client
		for i := range 4 {
			c, link := ProxiedClient(t, s, lease.WithRetry(retry.Exponential(5*time.Millisecond, 100*time.Millisecond)))
			if i == 0 { // this one hears no wake-up
				for range 100 {
					link.Once(Word("subscribe"), faultproxy.Hang())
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

		jobs := 25
		if s.Kind == testredis.VirtualCluster { // its Lua is slow, and runs for every slot
			jobs = 8
		}
		errs := make([]error, 12)
		var workers sync.WaitGroup
		for i := range errs {
			workers.Go(func() {
				random := rand.New(rand.NewPCG(seed, uint64(i)))
				for n := 0; n < jobs && errs[i] == nil; n++ {
					errs[i] = job(clients[i%4], random)
				}
			})
		}
		workers.Wait()
		Must(t, errors.Join(errs...))
		for _, c := range clients {
			Must(t, c.Close())
		}
		WantLocks(t, s)
		if n := QueueEntries(t, s); n != 0 {
			t.Errorf("%d queue entries are left", n)
		}
		time.Sleep(store.ReceiptLife) // far cheaper than polling
		testredis.Eventually(t, Soon, "only the lasting keys are left", func() bool {
			return !slices.ContainsFunc(s.Keys(t), func(key string) bool { return !IsLasting(key) })
		})
	})
}

func TestLostReplyLeavesNoEntryOnAKeyThatTheWaiterHasLeft(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		other := NewClient(t, s)
		a := Hold(t, other, Keys("{k}a"), lease.WithTTL(time.Hour))
		b := Hold(t, other, Keys("{k}b"), lease.WithTTL(time.Minute))
		Hold(t, other, Keys("{k}c"))
		takes := link.Count(Verb("take"))
		WaitFor(t, c, Keys("{k}a", "{k}b", "{k}c"))
		testredis.Eventually(t, Soon, "the subscription's wake-up is spent", func() bool { return takes() >= 2 && QueueEntries(t, s) == 1 })

		link.Once(Verb("take"), faultproxy.DropReply()) // it moves from a to b, and is not told
		rollingBack := link.Once(Verb("release"), faultproxy.DelayReply(300*time.Millisecond))
		Must(t, a.Release())
		Receive(t, rollingBack, Soon)
		Must(t, b.Release())
		testredis.Eventually(t, 2*Soon, "b is available", func() bool {
			return other.Do(t.Context(), Keys("{k}b"), Nothing, lease.NoWait()) == nil
		})
	})
}

func TestWokenBatchAsksAgainAtOnceAfterALostGrant(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := listeningClient(t, s)
		other, batch := NewClient(t, s), append(Numbered("{lease:k}", 40), "k") // too many to be handed over
		l := Hold(t, other, Keys("k"))
		first := WaitFor(t, c, batch)
		WaitForQueue(t, s, 1)
		second := WaitFor(t, other, Keys("k"))
		WaitForQueue(t, s, 2)

		dropped := link.Once(Verb("take"), faultproxy.DropReply())
		Must(t, l.Release())
		Receive(t, dropped, Soon)
		Must(t, errors.Join(Receive(t, first, Within(s, promptly)), Receive(t, second, Within(s, promptly))))
		WaitForQueue(t, s, 0)
	})
}
