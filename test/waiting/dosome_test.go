package waiting_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

// someOf returns the keys that one attempt of DoSome is granted.
func someOf(ctx context.Context, c *lease.Client, candidates []string, limit int) (got []string, err error) {
	err = c.DoSome(ctx, candidates, limit, func(_ context.Context, l *lease.Lease) error {
		got = l.Keys()
		return nil
	}, lease.NoWait())
	return got, err
}

func wantSome(t *testing.T, c *lease.Client, candidates []string, limit int, want ...string) {
	t.Helper()
	got, err := someOf(t.Context(), c, candidates, limit)
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func TestDoSomeTakesTheFirstFreeCandidatesInOrder(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c, rdb := NewClient(t, s), s.Client(t)
		Hold(t, NewClient(t, s), Keys("e"))
		Must(t, rdb.SetNX(t.Context(), Prefix+"c", "theirs", time.Hour).Err())
		Must(t, rdb.HSet(t.Context(), Prefix+"f", "field", 1).Err())

		candidates := Keys("f", "e", "d", "d", "c", "a", "b")
		wantSome(t, c, candidates, 1, "d")
		wantSome(t, c, candidates, 2, "d", "a")
		wantSome(t, c, candidates, math.MaxInt, "d", "a", "b")
		WantLocks(t, s, "c", "e", "f")

		for _, limit := range []int{0, -1} {
			WantErr(t, c.DoSome(t.Context(), candidates, limit, Nothing), lease.ErrInvalid)
		}
		WantErr(t, c.DoSome(t.Context(), nil, 1, Nothing), lease.ErrInvalid)
	})
}

func TestDoSomeKeepsOrderAndLimitAcrossWindowsAndSlots(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		var candidates, busy, free []string
		for i := range 1800 { // seven slots; few are free at first, and then all
			key := fmt.Sprintf("{%d}%d", i%7, 1800-i)
			if candidates = append(candidates, key); i < 600 && i%100 != 99 {
				busy = append(busy, key)
			} else {
				free = append(free, key)
			}
		}
		Hold(t, c, busy)

		for _, limit := range []int{1, 3, 10, 1100, 5000} {
			want := free[:min(limit, len(free))]
			Must(t, c.DoSome(t.Context(), candidates, limit, func(_ context.Context, l *lease.Lease) error {
				if got := l.Keys(); !slices.Equal(got, want) {
					t.Errorf("limit %d: got %d keys from %q, want the first %d free", limit, len(got), got[0], len(want))
				}
				if got := Locks(t, s); !slices.Equal(got, slices.Sorted(slices.Values(slices.Concat(busy, want)))) {
					t.Errorf("limit %d: it locked %d keys, and not just the first %d free", limit, len(got)-len(busy), len(want))
				}
				return nil
			}, lease.NoWait()))
		}
		if left := len(Locks(t, s)) - len(busy); left != 0 {
			t.Errorf("%d keys were not released", left)
		}
	})
}

func TestDoSomeRenewsAndFencesWhatItTook(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		earlier := Hold(t, c, Keys("b"))
		Must(t, earlier.Release())
		Must(t, c.DoSome(t.Context(), Keys("a", "b", "c"), 2, func(_ context.Context, l *lease.Lease) error {
			if l.Fence() <= earlier.Fence() {
				t.Errorf("fence %d follows %d", l.Fence(), earlier.Fence())
			}
			time.Sleep(ShortTTL * 5 / 4)
			WantLocks(t, s, "a", "b")
			return nil
		}, lease.WithTTL(ShortTTL)))
	})
}

func TestDoSomeRetriesOnlyWhileNoneIsFree(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		other, candidates := NewClient(t, s), Keys("a", "b")
		Hold(t, other, Keys("a"))
		Must(t, c.DoSome(t.Context(), candidates, 2, Nothing, Patiently(), lease.WithWait(Soon)))

		b := Hold(t, other, Keys("b"))
		err := c.DoSome(t.Context(), candidates, 2, Nothing, lease.WithRetry(retry.Constant(time.Millisecond).Attempts(3)))
		if busy, ok := errors.AsType[*lease.BusyError](err); !ok || busy.Attempts != 3 || len(busy.Holders) != 2 {
			t.Fatalf("got %v, want two holders after three attempts", err)
		}

		result := Async(func() error { return c.DoSome(t.Context(), candidates, 2, Nothing, Patiently()) })
		WaitForQueue(t, s, 2)
		Must(t, b.Release())
		Must(t, Receive(t, result, Soon))
		WaitForQueue(t, s, 0)
	})
}

func TestDoSomeReleasesEveryCandidateAfterAnUnknownOutcome(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		candidates := Numbered("{k}", 600)
		Hold(t, NewClient(t, s), candidates[:2])

		dropped := link.Once(Verb("takesome"), faultproxy.DropReply())
		wantSome(t, c, candidates, 2, candidates[2:4]...) // not kept out by its own first attempt
		Receive(t, dropped, Soon)
		WantLocks(t, s, candidates[:2]...)

		// The reply for the first window arrives, and that for a later one does not.
		Hold(t, NewClient(t, s), candidates[3:599])
		// The proxy sees a long request in pieces, so this names a key near the window's start.
		takesSome, lastWindow := Verb("takesome"), Word(Prefix+"{k}400")
		for range 3 {
			link.Once(func(request []byte) bool { return takesSome(request) && lastWindow(request) }, faultproxy.DropReply())
		}
		_, err := someOf(t.Context(), c, candidates, 2)
		WantErr(t, err, lease.ErrUnavailable)
		wantSome(t, c, candidates, 2, "{k}2", "{k}599")
	})
}

func TestDoSomeHonoursReservations(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		r := reserveForLong(t, s, c, Keys("a", "b"))

		wantSome(t, c, Keys(r.idle, "c", "d"), 2, "c", "d")
		_, err := someOf(t.Context(), c, Keys(r.idle), 1)
		wantReserved(t, err)

		// The holder that the batch waits for ignores them, or the two could deadlock.
		got, err := someOf(r.blocker.Context(), c, Keys(r.idle), 1)
		if err != nil || !slices.Equal(got, Keys(r.idle)) {
			t.Errorf("under a lease: got %q, %v", got, err)
		}
		r.finish(t)
	})
}

func TestDoSomeIsNestedOnlyIfEveryCandidateIsTheCallersOwn(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		Hold(t, c, Keys("theirs"))
		own := Numbered("{k}", 150) // more than a refusal names
		outer := Hold(t, c, own)
		inner, err := c.Acquire(outer.Context(), Keys("inner"))
		Must(t, err)
		ctx := inner.Context()

		WantErr(t, c.DoSome(ctx, own, 1, Nothing, lease.WithWait(Soon)), lease.ErrNested)
		WantErr(t, c.DoSome(ctx, slices.Concat(own, Keys("inner")), 1, Nothing, lease.WithWait(Soon)), lease.ErrNested)

		_, err = someOf(ctx, c, slices.Concat(own, Keys("theirs")), 1)
		WantErr(t, err, lease.ErrBusy)
		got, err := someOf(ctx, c, slices.Concat(own, Keys("free")), 2)
		if err != nil || !slices.Equal(got, Keys("free")) {
			t.Errorf("got %q, %v; want the one free key", got, err)
		}
	})
}

// A backlog is a table of rows that does nothing to keep workers apart.
type backlog struct {
	rows  []string
	times map[string]*atomic.Int32 // that each was worked on

	mu    sync.Mutex
	first int // every earlier row is done
}

func (b *backlog) pending(limit int) (rows []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := b.first; i < len(b.rows) && len(rows) < limit; i++ {
		if b.times[b.rows[i]].Load() == 0 {
			rows = append(rows, b.rows[i])
		} else if len(rows) == 0 {
			b.first = i + 1
		}
	}
	return rows
}

func (b *backlog) work(rows []string) {
	rows = slices.DeleteFunc(rows, func(row string) bool { return b.times[row].Load() > 0 })
	time.Sleep(5 * time.Millisecond)
	for _, row := range rows {
		b.times[row].Add(1)
	}
}

func TestTwentyWorkersShareOutRowsExactlyOnce(t *testing.T) {
	const workers = 20
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		size, limit := 300, 3
		switch s.Kind {
		case testredis.Redis:
			size, limit = 50_000, 100
		case testredis.VirtualCluster: // its Lua is slow, and runs for every slot
			size = 120
		}
		table := &backlog{rows: Numbered("row:", size), times: map[string]*atomic.Int32{}}
		for _, row := range table.rows {
			table.times[row] = new(atomic.Int32)
		}

		// Each keeps its first rows until all have some, so none may wait on another.
		var started atomic.Int32
		allStarted := make(chan struct{})
		deadline, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		group, ctx := errgroup.WithContext(deadline)
		for range workers {
			c := NewClient(t, s)
			meetTheOthers := sync.OnceFunc(func() {
				if started.Add(1) == workers {
					close(allStarted)
				}
				select {
				case <-allStarted:
				case <-ctx.Done():
				}
			})
			group.Go(func() error {
				for {
					candidates := table.pending((workers + 1) * limit)
					if len(candidates) == 0 {
						return nil
					}
					err := c.DoSome(ctx, candidates, limit, func(_ context.Context, l *lease.Lease) error {
						meetTheOthers()
						if n := len(l.Keys()); n > limit {
							return fmt.Errorf("granted %d rows", n)
						}
						table.work(l.Keys())
						return nil
					})
					if err != nil {
						return err
					}
				}
			})
		}
		Must(t, group.Wait())
		for row, times := range table.times {
			if times.Load() != 1 {
				t.Fatalf("%s was worked on %d times", row, times.Load())
			}
		}
		WantLocks(t, s)
	})
}

func TestFortyWorkersShareFourCandidatesEvenly(t *testing.T) {
	const workers = 40
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		clients, candidates := NewClients(t, s, 4), Numbered("seat:", 4)
		var ledger Ledger
		crowd := StartCrowd(t, workers, func(ctx context.Context, i int) error {
			return clients[i%4].DoSome(ctx, candidates, 1, ledger.Work)
		})
		crowd.Await(2 * workers) // until all have connected
		before := crowd.TurnsEach()
		rounds := int64(15)
		if s.InVirtualTime() {
			rounds = 4 // no stall has to even out
		}
		crowd.Await(rounds * workers)
		turns := crowd.TurnsEach()
		for i := range turns {
			turns[i] -= before[i]
		}
		if slices.Max(turns) > 2*slices.Min(turns) {
			t.Errorf("the workers had %v turns", turns)
		}
	})
}

func TestDoSomeMakesDoBeforeALongSearchUsesUpItsTTL(t *testing.T) {
	onOneVirtualServer(t, func(t *testing.T, s *Server) {
		candidates := make([]string, 8000)
		for i := range candidates {
			candidates[i] = fmt.Sprint("row:", i)
		}
		Hold(t, NewClient(t, s), candidates[1:])
		c, link := ProxiedClient(t, s, lease.WithTTL(time.Second))
		link.Delay(50*time.Millisecond, 50*time.Millisecond)
		wantSome(t, c, candidates, 10, candidates[0])
	})
}

func TestDoSomeCallersThatOnceHadToWaitFormNoConvoy(t *testing.T) {
	testredis.EachOf(t, []testredis.Kind{testredis.Virtual, testredis.VirtualCluster}, func(t *testing.T, s *Server) {
		const workers, window = 12, 400 * time.Millisecond
		candidates := strings.Split("abcdefghijklmnop", "")
		c, link := ProxiedClient(t, s)
		link.Delay(2*time.Millisecond, 2*time.Millisecond)
		ctx, stop := context.WithCancel(t.Context())
		var grants atomic.Int64
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		for range workers {
			running.Go(func() {
				for c.DoSome(ctx, candidates, 1, func(context.Context, *lease.Lease) error { time.Sleep(20 * time.Millisecond); return nil }) == nil {
					grants.Add(1)
				}
			})
		}
		count := func() int64 {
			time.Sleep(window)
			grants.Store(0)
			time.Sleep(window)
			return grants.Load()
		}

		before := count()
		all := Hold(t, NewClient(t, s), candidates, lease.WithRetry(retry.Constant(time.Millisecond)))
		time.Sleep(100 * time.Millisecond)
		Must(t, all.Release())
		if after := count(); after < before*8/10 {
			t.Errorf("%d grants in %v, and %d before all the keys were held for a moment", after, window, before)
		}
	})
}
