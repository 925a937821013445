package leasehold_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/internal/faultproxy"
	"github.com/leasehold/leasehold/internal/testredis"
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
	testredis.Each(t, func(t *testing.T, s *server) {
		c, rdb := newClient(t, s), s.Client(t)
		hold(t, newClient(t, s), keys("e"))
		must(t, rdb.SetNX(t.Context(), prefix+"c", "theirs", time.Hour).Err())
		must(t, rdb.HSet(t.Context(), prefix+"f", "field", 1).Err())

		candidates := keys("f", "e", "d", "d", "c", "a", "b")
		wantSome(t, c, candidates, 1, "d")
		wantSome(t, c, candidates, 2, "d", "a")
		wantSome(t, c, candidates, math.MaxInt, "d", "a", "b")
		wantLocks(t, s, "c", "e", "f")

		for _, limit := range []int{0, -1} {
			wantErr(t, c.DoSome(t.Context(), candidates, limit, nothing), lease.ErrInvalid)
		}
		wantErr(t, c.DoSome(t.Context(), nil, 1, nothing), lease.ErrInvalid)
	})
}

func TestDoSomeKeepsOrderAndLimitAcrossWindowsAndSlots(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		var candidates, busy, free []string
		for i := range 1800 { // seven slots; few are free at first, and then all
			key := fmt.Sprintf("{%d}%d", i%7, 1800-i)
			if candidates = append(candidates, key); i < 600 && i%100 != 99 {
				busy = append(busy, key)
			} else {
				free = append(free, key)
			}
		}
		hold(t, c, busy)

		for _, limit := range []int{1, 3, 10, 1100, 5000} {
			want := free[:min(limit, len(free))]
			must(t, c.DoSome(t.Context(), candidates, limit, func(_ context.Context, l *lease.Lease) error {
				if got := l.Keys(); !slices.Equal(got, want) {
					t.Errorf("limit %d: got %d keys from %q, want the first %d free", limit, len(got), got[0], len(want))
				}
				if got := locks(t, s); !slices.Equal(got, slices.Sorted(slices.Values(slices.Concat(busy, want)))) {
					t.Errorf("limit %d: it locked %d keys, and not just the first %d free", limit, len(got)-len(busy), len(want))
				}
				return nil
			}, lease.NoWait()))
		}
		if left := len(locks(t, s)) - len(busy); left != 0 {
			t.Errorf("%d keys were not released", left)
		}
	})
}

func TestDoSomeRenewsAndFencesWhatItTook(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		earlier := hold(t, c, keys("b"))
		must(t, earlier.Release())
		must(t, c.DoSome(t.Context(), keys("a", "b", "c"), 2, func(_ context.Context, l *lease.Lease) error {
			if l.Fence() <= earlier.Fence() {
				t.Errorf("fence %d follows %d", l.Fence(), earlier.Fence())
			}
			time.Sleep(shortTTL * 5 / 4)
			wantLocks(t, s, "a", "b")
			return nil
		}, lease.WithTTL(shortTTL)))
	})
}

func TestDoSomeRetriesOnlyWhileNoneIsFree(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		other, candidates := newClient(t, s), keys("a", "b")
		hold(t, other, keys("a"))
		must(t, c.DoSome(t.Context(), candidates, 2, nothing, patiently(), lease.WithWait(soon)))

		b := hold(t, other, keys("b"))
		err := c.DoSome(t.Context(), candidates, 2, nothing, lease.WithRetry(retry.Constant(time.Millisecond).Attempts(3)))
		if busy, ok := errors.AsType[*lease.BusyError](err); !ok || busy.Attempts != 3 || len(busy.Holders) != 2 {
			t.Fatalf("got %v, want two holders after three attempts", err)
		}

		scripts := link.Count(faultproxy.Contains("evalsha"))
		result := async(func() error { return c.DoSome(t.Context(), candidates, 2, nothing, every(10*time.Millisecond)) })
		testredis.Eventually(t, soon, "it tries again", func() bool { return scripts() > 4 })
		if n := queueEntries(t, s); n != 0 {
			t.Errorf("it has %d queue entries", n)
		}
		must(t, b.Release())
		must(t, receive(t, result, soon))
	})
}

func TestDoSomeReleasesEveryCandidateAfterAnUnknownOutcome(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		candidates := numbered("{k}", 600)
		hold(t, newClient(t, s), candidates[:2])

		dropped := link.Once(verb("some"), faultproxy.DropReply())
		wantSome(t, c, candidates, 2, candidates[2:4]...) // not kept out by its own first attempt
		receive(t, dropped, soon)
		wantLocks(t, s, candidates[:2]...)

		// The reply for the first window arrives, and that for a later one does not.
		hold(t, newClient(t, s), candidates[3:599])
		for range 3 {
			link.Once(func(request []byte) bool { return verb("some")(request) && verb(prefix+"{k}599")(request) }, faultproxy.DropReply())
		}
		_, err := someOf(t.Context(), c, candidates, 2)
		wantErr(t, err, lease.ErrUnavailable)
		wantSome(t, c, candidates, 2, "{k}2", "{k}599")
	})
}

func TestDoSomeHonoursReservations(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		a := hold(t, c, keys("a"), lease.WithTTL(time.Hour))
		batch := reserve(t, s, keys("a", "b"), every(5*time.Millisecond))

		wantSome(t, c, keys("b", "c", "d"), 2, "c", "d")
		_, err := someOf(t.Context(), c, keys("b"), 1)
		if busy, ok := errors.AsType[*lease.BusyError](err); !ok || !busy.Holders[0].Reserved {
			t.Errorf("got %v, want a reservation", err)
		}

		// A caller that holds a lease ignores them, or the two could deadlock.
		got, err := someOf(a.Context(), c, keys("b", "c"), 1)
		if err != nil || !slices.Equal(got, keys("b")) {
			t.Errorf("under a lease: got %q, %v", got, err)
		}
		must(t, errors.Join(a.Release(), receive(t, batch, soon)))
	})
}

func TestDoSomeIsNestedOnlyIfEveryCandidateIsTheCallersOwn(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		hold(t, c, keys("theirs"))
		own := numbered("{k}", 150) // more than a refusal names
		outer := hold(t, c, own)
		inner, err := c.Acquire(outer.Context(), keys("inner"))
		must(t, err)
		ctx := inner.Context()

		wantErr(t, c.DoSome(ctx, own, 1, nothing, lease.WithWait(soon)), lease.ErrNested)
		wantErr(t, c.DoSome(ctx, slices.Concat(own, keys("inner")), 1, nothing, lease.WithWait(soon)), lease.ErrNested)

		_, err = someOf(ctx, c, slices.Concat(own, keys("theirs")), 1)
		wantErr(t, err, lease.ErrBusy)
		got, err := someOf(ctx, c, slices.Concat(own, keys("free")), 2)
		if err != nil || !slices.Equal(got, keys("free")) {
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
	testredis.Each(t, func(t *testing.T, s *server) {
		size, limit := 300, 3
		if s.Kind == testredis.Redis {
			size, limit = 50_000, 100
		}
		table := &backlog{rows: numbered("row:", size), times: map[string]*atomic.Int32{}}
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
			c := newClient(t, s)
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
		must(t, group.Wait())
		for row, times := range table.times {
			if times.Load() != 1 {
				t.Fatalf("%s was worked on %d times", row, times.Load())
			}
		}
		wantLocks(t, s)
	})
}
