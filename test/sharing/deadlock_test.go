package sharing_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

const board = Prefix + "~leasehold:waits"

func awaitPost(t *testing.T, s *Server) {
	testredis.Eventually(t, time.Second+Soon, "a wait is posted", func() bool { return slices.Contains(s.Keys(t), board) })
}

// A job holds some keys and then asks for others.
type job struct {
	outer, inner             []string
	outerPermits, innerLimit int
	innerPermits             int
}

// nest has every job hold its outer keys before any asks for its inner ones.
func nest(t *testing.T, s *Server, jobs ...job) (results []<-chan error) {
	var holding sync.WaitGroup
	holding.Add(len(jobs))
	for i, j := range jobs {
		c := NewClient(t, s, lease.WithOwner(fmt.Sprint("job", i)))
		results = append(results, Async(func() error {
			return c.Do(t.Context(), j.outer, func(ctx context.Context, _ *lease.Lease) error {
				holding.Done()
				holding.Wait()
				if j.innerLimit > 0 {
					return c.DoSome(ctx, j.inner, j.innerLimit, Nothing)
				}
				return c.Do(ctx, j.inner, Nothing, lease.WithPermits(j.innerPermits))
			}, lease.WithPermits(j.outerPermits))
		}))
	}
	return results
}

func failures(t *testing.T, results []<-chan error, within time.Duration) (errs []error) {
	deadline := time.Now().Add(within)
	for _, result := range results {
		if err := Receive(t, result, time.Until(deadline)); err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

func TestExactlyOneCallerOfARingGivesWay(t *testing.T) {
	for name, ring := range map[string][]job{
		"two":      {{outer: Keys("a"), inner: Keys("b")}, {outer: Keys("b"), inner: Keys("a")}},
		"four":     {{outer: Keys("a"), inner: Keys("b")}, {outer: Keys("b"), inner: Keys("c")}, {outer: Keys("c"), inner: Keys("d")}, {outer: Keys("d"), inner: Keys("a")}},
		"batches":  {{outer: Keys("a", "\xff\n"), inner: Keys("x", "b")}, {outer: Keys("b"), inner: append(Numbered("y", 50), "\xff\n")}},
		"DoSome":   {{outer: Keys("a"), inner: Keys("b", "c"), innerLimit: 1}, {outer: Keys("b", "c"), inner: Keys("a")}},
		"readers":  {{outer: Keys("a"), outerPermits: 9, inner: Keys("b")}, {outer: Keys("b"), outerPermits: 9, inner: Keys("a")}},
		"onlooker": {{outer: Keys("a"), inner: Keys("b")}, {outer: Keys("b"), inner: Keys("a")}, {outer: Keys("c"), inner: Keys("a")}},
		"permits": {
			{outer: Keys("a"), outerPermits: 2, inner: Keys("b")}, {outer: Keys("a"), outerPermits: 2, inner: Keys("b")},
			{outer: Keys("b"), inner: Keys("a"), innerPermits: 2},
		},
	} {
		t.Run(name, func(t *testing.T) {
			testredis.EachTimed(t, func(t *testing.T, s *Server) {
				errs := failures(t, nest(t, s, ring...), Within(s, 3*time.Second))
				if len(errs) != 1 {
					t.Fatalf("errors: %v", errs)
				}
				WantErr(t, errs[0], lease.ErrDeadlock, lease.ErrBusy)
				if _, ok := errors.AsType[*lease.BusyError](errs[0]); !ok {
					t.Error("there is no BusyError")
				}
			})
		})
	}
}

func TestNobodyWhoIsMerelySlowGetsErrDeadlock(t *testing.T) {
	for name, jobs := range map[string][]job{
		"chain":  {{outer: Keys("a"), inner: Keys("b")}, {outer: Keys("b"), inner: Keys("slow")}},
		"DoSome": {{outer: Keys("a"), inner: Keys("b", "slow"), innerLimit: 1}, {outer: Keys("b"), inner: Keys("a")}},
		"permit": {{outer: Keys("a"), inner: Keys("slow"), innerPermits: 2}, {outer: Keys("slow"), outerPermits: 2, inner: Keys("a")}},
	} {
		t.Run(name, func(t *testing.T) {
			testredis.EachVirtual(t, func(t *testing.T, s *Server) {
				slow := Hold(t, NewClient(t, s), Keys("slow"), lease.WithPermits(2))
				results := nest(t, s, jobs...)
				time.Sleep(10 * time.Second)
				Must(t, slow.Release())
				Must(t, errors.Join(failures(t, results, time.Second)...))
			})
		})
	}
}

func TestStreamOfCallersInsideOneLeaseHidesNoRing(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		ann, bob := NewClient(t, s), NewClient(t, s)
		a, b := Hold(t, ann, Keys("a")), Hold(t, bob, Keys("b"))
		var stream []<-chan error
		for i := range 50 {
			stream = append(stream, Async(func() error {
				time.Sleep(time.Duration(i) * 100 * time.Millisecond)
				return ann.Do(a.Context(), Keys("b"), Nothing)
			}))
		}
		time.Sleep(time.Millisecond)
		WantErr(t, bob.Do(b.Context(), Keys("a"), Nothing, lease.WithWait(3*time.Second)), lease.ErrDeadlock, lease.ErrBusy)
		Must(t, b.Release())
		Must(t, errors.Join(failures(t, stream, time.Minute)...))
	})
}

func TestRetryPoliciesDoNotDecideWhoGivesWay(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		ann, bob := NewClient(t, s), NewClient(t, s)
		a, b := Hold(t, ann, Keys("a")), Hold(t, bob, Keys("b"))
		// The oldest caller is refused just before its first second is up, and then sleeps.
		oldest := Async(func() error { return ann.Do(a.Context(), Keys("b"), Nothing, Every(999*time.Millisecond)) })
		eager := Async(func() error {
			time.Sleep(2 * time.Millisecond)
			return ann.Do(a.Context(), Keys("b"), Nothing, Every(10*time.Millisecond))
		})
		time.Sleep(time.Millisecond)
		WantErr(t, bob.Do(b.Context(), Keys("a"), Nothing, Every(10*time.Millisecond), lease.WithWait(3*time.Second)), lease.ErrDeadlock, lease.ErrBusy)
		Must(t, b.Release())
		Must(t, errors.Join(Receive(t, oldest, Soon), Receive(t, eager, Soon)))
	})
}

func TestCallerThatGaveUpClosesNoRing(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		ann, bob := NewClient(t, s), NewClient(t, s)
		a, b := Hold(t, ann, Keys("a")), Hold(t, bob, Keys("b"))
		gaveUp := Async(func() error { return ann.Do(a.Context(), Keys("b"), Nothing, lease.WithWait(3*time.Second)) })
		time.Sleep(2 * time.Second) // so that its wait is still published as the other's search begins
		WantErr(t, bob.Do(b.Context(), Keys("a"), Nothing, lease.WithWait(10*time.Second)), lease.ErrBusy, context.DeadlineExceeded)
		WantErr(t, <-gaveUp, lease.ErrBusy, context.DeadlineExceeded)
	})
}

func TestCallerThatIsCutOffClosesNoRing(t *testing.T) {
	testredis.EachTimedSingle(t, func(t *testing.T, s *Server) {
		ann, link := ProxiedClient(t, s)
		bob := NewClient(t, s)
		a, b := Hold(t, ann, Keys("a")), Hold(t, bob, Keys("b"))
		ctx, giveUp := context.WithCancel(a.Context())
		gaveUp := Async(func() error { return ann.Do(ctx, Keys("b"), Nothing) })
		awaitPost(t, s)
		link.Swallow() // so its wait stays on the board
		giveUp()
		WantErr(t, bob.Do(b.Context(), Keys("a"), Nothing, lease.WithWait(2500*time.Millisecond)), lease.ErrBusy, context.DeadlineExceeded)
		if err := Receive(t, gaveUp, Soon); !errors.Is(err, context.Canceled) {
			t.Errorf("the caller that gave up got %v", err)
		}
	})
}

func TestRingIsFoundThoughRedisHasLostAWait(t *testing.T) {
	testredis.EachTimedSingle(t, func(t *testing.T, s *Server) {
		ann, bob := NewClient(t, s), NewClient(t, s)
		a, b := Hold(t, ann, Keys("a")), Hold(t, bob, Keys("b"))
		older := Async(func() error { return ann.Do(a.Context(), Keys("b"), Nothing, Patiently()) })
		awaitPost(t, s)
		Must(t, s.Client(t).Del(t.Context(), board).Err())
		WantErr(t, bob.Do(b.Context(), Keys("a"), Nothing, lease.WithWait(Within(s, 3*time.Second))), lease.ErrDeadlock, lease.ErrBusy)
		Must(t, b.Release())
		Must(t, Receive(t, older, Soon))
	})
}

func TestYoungestGivesWayThoughAnOlderWaitIsPostedLast(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		ann, link := ProxiedClient(t, s)
		bob := NewClient(t, s)
		a, b := Hold(t, ann, Keys("a")), Hold(t, bob, Keys("b"))
		link.Once(Verb("post"), faultproxy.DelayRequest(450*time.Millisecond))
		older := Async(func() error { return ann.Do(a.Context(), Keys("b"), Nothing) })
		time.Sleep(time.Millisecond)
		WantErr(t, bob.Do(b.Context(), Keys("a"), Nothing, lease.WithWait(3500*time.Millisecond)), lease.ErrDeadlock, lease.ErrBusy)
		Must(t, b.Release())
		Must(t, Receive(t, older, Soon))
	})
}

func TestWaitsThatDoNotChangeCostOneRenewalForAll(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		keys := Numbered("k", 50)
		slow := Hold(t, NewClient(t, s), keys)
		var results []<-chan error
		for _, key := range keys {
			outer := Hold(t, c, Keys("outer-"+key))
			results = append(results, Async(func() error { return c.Do(outer.Context(), Keys(key), Nothing, Patiently()) }))
		}
		time.Sleep(2 * time.Second)
		posts, notes, reads := link.Count(Verb("post")), link.Count(faultproxy.Contains("Permits")), link.Count(Verb("look", "readboard"))
		time.Sleep(10 * time.Second)
		if posts() == 0 || posts() > 26 || notes() > 0 || reads() > 2 {
			t.Errorf("in 10 s there were %d posts, %d of them with waits, and %d reads", posts(), notes(), reads())
		}
		Must(t, slow.Release())
		Must(t, errors.Join(failures(t, results, Soon)...))
	})
}

func TestOlderCallerPassesTheLineThatBeginsToKeepItOut(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		ann, bob := NewClient(t, s), NewClient(t, s)
		two := lease.WithPermits(2)
		first, second, x := Hold(t, ann, Keys("k"), two), Hold(t, ann, Keys("k"), two), Hold(t, bob, Keys("x"))
		writer := acquireLater(t, NewClient(t, s), Keys("k"))
		WaitForQueue(t, s, 1)
		wantsK := Async(func() error { return bob.Do(x.Context(), Keys("k"), Nothing, two, Patiently()) })
		time.Sleep(time.Second)
		wantsX := Async(func() error { return ann.Do(first.Context(), Keys("x"), Nothing) })
		time.Sleep(3 * time.Second)
		Must(t, second.Release()) // which closes the ring, though no wait is posted
		Must(t, Receive(t, wantsK, 6*time.Second))
		Must(t, x.Release())
		Must(t, Receive(t, wantsX, Soon))
		Must(t, first.Release())
		Receive(t, writer, Soon)
	})
}

func TestRingThatOnlyAPlaceInLineClosesEndsWithNoError(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		ann, bob := NewClient(t, s), NewClient(t, s)
		reading, x := Hold(t, ann, Keys("k"), lease.Shared()), Hold(t, bob, Keys("x"))
		writer := acquireLater(t, NewClient(t, s), Keys("k"))
		WaitForQueue(t, s, 1)
		wantsX := Async(func() error { return ann.Do(reading.Context(), Keys("x"), Nothing) })
		Must(t, bob.Do(x.Context(), Keys("k"), Nothing, lease.Shared(), lease.WithWait(Within(s, 3*time.Second))))
		Must(t, x.Release())
		Must(t, Receive(t, wantsX, Soon))
		Must(t, reading.Release())
		Receive(t, writer, Soon)
	})
}

func TestOnlyANestedCallerThatWaitsLongPublishesAnything(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		Hold(t, NewClient(t, s), Keys("k"))
		outer := Hold(t, c, Keys("outer"))
		published := func(ctx context.Context, wait time.Duration) bool {
			WantErr(t, c.Do(ctx, Keys("k"), Nothing, lease.WithWait(wait)), lease.ErrBusy, context.DeadlineExceeded)
			return slices.Contains(s.Keys(t), board)
		}
		if published(t.Context(), time.Minute) || published(outer.Context(), 999*time.Millisecond) || !published(outer.Context(), 2*time.Second) {
			t.Errorf("keys: %q", s.Keys(t))
		}
	})
}
