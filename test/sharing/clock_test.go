package sharing_test

import (
	"context"
	"errors"
	"regexp"
	"testing"
	"time"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// setClockBack does to the keys what setting the server's clock back an hour does.
func setClockBack(t *testing.T, s *Server) {
	t.Helper()
	rdb := s.Client(t)
	for _, key := range s.Keys(t) {
		if left := rdb.PTTL(t.Context(), key).Val(); left > 0 {
			Must(t, rdb.PExpire(t.Context(), key, left+time.Hour).Err())
		}
	}
}

func sharers(t *testing.T, c *lease.Client, want int) []lease.Holder {
	t.Helper()
	holders, err := c.Inspect(t.Context(), Keys("k"))
	Must(t, err)
	if len(holders) != want || !holders[0].Shared {
		t.Fatalf("the holders are %+v, want %d that share", holders, want)
	}
	return holders
}

func breakAll(t *testing.T, c *lease.Client, holders []lease.Holder) {
	t.Helper()
	for _, h := range holders {
		if broke, err := c.Break(t.Context(), h); !broke || err != nil {
			t.Fatalf("Break(%+v) = %v, %v", h, broke, err)
		}
	}
}

func TestSharedKeyOutlivesAClockThatIsSetBack(t *testing.T) {
	const ttl = 3 * time.Second
	three := lease.WithPermits(3)
	// Each step is the first to write the key, and returns who holds it then.
	for name, step := range map[string]func(t *testing.T, c *lease.Client, a, b *lease.Lease) []*lease.Lease{
		"renewal": func(t *testing.T, _ *lease.Client, a, b *lease.Lease) []*lease.Lease {
			WantRenewal(t, a, ttl)
			return []*lease.Lease{a, b}
		},
		"newcomer": func(t *testing.T, c *lease.Client, a, b *lease.Lease) []*lease.Lease {
			third := Hold(t, c, Keys("k"), three, lease.NoWait())
			WantErr(t, try(t, c, Keys("k"), three), lease.ErrBusy)
			return []*lease.Lease{a, b, third}
		},
		"release": func(t *testing.T, _ *lease.Client, a, b *lease.Lease) []*lease.Lease {
			Must(t, b.Release())
			return []*lease.Lease{a}
		},
		"hand-off": func(t *testing.T, c *lease.Client, a, b *lease.Lease) []*lease.Lease {
			return []*lease.Lease{a, Hold(t, c, b.Keys(), lease.Resume(handOff(t, b)))}
		},
	} {
		t.Run(name, func(t *testing.T) {
			testredis.EachTimed(t, func(t *testing.T, s *Server) {
				c := NewClient(t, s)
				a, b := Hold(t, c, Keys("k"), three, lease.WithTTL(ttl)), Hold(t, c, Keys("k", "other"), three)
				setClockBack(t, s)
				held := step(t, c, a, b)
				WantRenewal(t, a, ttl)

				sharers(t, c, len(held))
				WantErr(t, try(t, c, Keys("k")), lease.ErrBusy)
				stored := s.Client(t).Get(t.Context(), Prefix+"k").Val()
				if !regexp.MustCompile(`^\S+ shared(\n\S+ 3 \d+ .*\n\+ 0 0 .*)+$`).MatchString(stored) {
					t.Errorf("an older client cannot read %q", stored)
				}
				for _, l := range held {
					Must(t, l.Release())
				}
				WantLocks(t, s)
			})
		})
	}
}

func TestBreakFreesASharedKeyAfterTheClockIsSetBack(t *testing.T) {
	testredis.EachOf(t, everywhere, func(t *testing.T, s *Server) {
		c, operator := NewClient(t, s, lease.Shared()), NewClient(t, s)
		Hold(t, c, Keys("k"))
		setClockBack(t, s)
		Hold(t, c, Keys("k"), lease.NoWait())
		Must(t, try(t, c, Keys("k"), lease.WithMinHold(time.Minute)))
		breakAll(t, operator, sharers(t, operator, 3))
		WantLocks(t, s)
	})
}

// Older clients wrote these after the clock was set back.
func TestSharedKeyWithNegativeExpiriesCanBeJoinedAndFreed(t *testing.T) {
	const (
		group  = "11111111-1111-8111-8111-111111111111 shared\n"
		first  = "11111111-1111-4111-8111-111111111111 3 -3560000 a\n"
		second = "22222222-2222-4222-8222-222222222222 3 "
	)
	testredis.EachOf(t, everywhere, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		for _, expiry := range Keys("30000", "-3550000") {
			Must(t, s.Client(t).Set(t.Context(), Prefix+"k", group+first+second+expiry+" b", time.Hour+20*time.Second).Err())
			older := sharers(t, c, 2)
			l := Hold(t, c, Keys("k"), lease.Shared(), lease.NoWait())
			WantErr(t, try(t, c, Keys("k"), lease.Shared()), lease.ErrBusy)
			breakAll(t, c, older)
			Must(t, l.Release())
			WantLocks(t, s)
		}
	})
}

func TestDeadWaitersLapseThoughTheClockIsSetBack(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		doomed, link := ProxiedClient(t, s, Patiently())
		held := Keys("one key", "permit", "{t}0", "large0", "minimum hold", "candidate")
		l := Hold(t, c, held)
		WaitFor(t, doomed, Keys("one key"))
		WaitFor(t, doomed, Keys("permit"), lease.WithPermits(2))
		WaitFor(t, doomed, Numbered("{t}", 3))
		WaitFor(t, doomed, Numbered("large", 40))
		WaitFor(t, doomed, Keys("minimum hold"), lease.WithMinHold(time.Minute))
		Async(func() error { return doomed.DoSome(t.Context(), Keys("candidate"), 1, Nothing) })
		WaitForQueue(t, s, int64(len(held)))
		link.Cut()
		setClockBack(t, s)

		Must(t, l.Release())
		ctx, cancel := context.WithTimeout(t.Context(), Within(s, 3*time.Second))
		defer cancel()
		var results []<-chan error
		for _, key := range held {
			results = append(results, Async(func() error { return c.Do(ctx, Keys(key), Nothing, Patiently()) }))
		}
		var err error
		for _, result := range results {
			err = errors.Join(err, Receive(t, result, time.Minute))
		}
		Must(t, err)
	})
}
