package sharing_test

import (
	"context"
	"crypto/sha1"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

const (
	room    = 8  // for members in a key's own text
	many    = 20 // holders, which make a crowd
	standIn = "00000000-0000-8000-8000-000000000000"
)

// gather has n leases share "k".
func gather(t *testing.T, c *lease.Client, n int, opts ...lease.Option) (held []*lease.Lease) {
	t.Helper()
	for range n {
		held = append(held, Hold(t, c, Keys("k"), opts...))
	}
	return held
}

func releaseAll(t *testing.T, held []*lease.Lease) {
	t.Helper()
	for _, l := range held {
		Must(t, l.Release())
	}
}

func crowdSets(t *testing.T, s *Server) []string {
	return slices.DeleteFunc(s.Keys(t), func(name string) bool { return !strings.Contains(name, "*") })
}

func crowdSet(t *testing.T, s *Server) string {
	t.Helper()
	sets := crowdSets(t, s)
	if len(sets) != 1 {
		t.Fatalf("the crowds are %q, want one", sets)
	}
	return sets[0]
}

func wantNothingLeft(t *testing.T, s *Server) {
	t.Helper()
	WantLocks(t, s)
	if sets := crowdSets(t, s); len(sets) > 0 {
		t.Errorf("left behind: %q", sets)
	}
}

// wantListed checks that Inspect names exactly these leases, and that none has been lost.
func wantListed(t *testing.T, c *lease.Client, held []*lease.Lease) {
	t.Helper()
	listed := sharers(t, c, len(held))
	for _, l := range held {
		Must(t, l.Err())
		if !slices.ContainsFunc(listed, func(h lease.Holder) bool { return h.Token() == l.Token() }) {
			t.Fatalf("%s is not among %+v", l.Token(), listed)
		}
	}
}

// wantCount checks, by who is admitted, that "k" counts exactly n holders. They must allow one more.
func wantCount(t *testing.T, c *lease.Client, n int) {
	t.Helper()
	WantErr(t, try(t, c, Keys("k")), lease.ErrBusy)
	WantErr(t, try(t, c, Keys("k"), lease.WithPermits(n)), lease.ErrBusy)
	Must(t, try(t, c, Keys("k"), lease.WithPermits(n+1)))
}

func awaitRenewals(t *testing.T, held []*lease.Lease, ttl time.Duration) {
	t.Helper()
	since := time.Now()
	WantRenewal(t, held[0], ttl)
	WantRenewal(t, held[0], ttl)
	for _, l := range held {
		if Must(t, l.Err()); l.ValidUntil().Before(since.Add(ttl * 4 / 5)) {
			WantRenewal(t, l, ttl)
		}
	}
}

func TestLimitsAreExactInACrowd(t *testing.T) {
	testredis.EachOf(t, everywhere, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		held := gather(t, c, many, lease.Shared())
		crowdSet(t, s)
		strict := Hold(t, c, Keys("k"), lease.WithPermits(many+2))
		held = append(held, Hold(t, c, Keys("k"), lease.WithPermits(many+5)))
		WantErr(t, try(t, c, Keys("k"), lease.Shared()), lease.ErrBusy)
		wantListed(t, c, append(held, strict))

		Must(t, strict.Release())
		held = append(held, gather(t, c, 4, lease.Shared(), lease.NoWait())...)
		WantErr(t, try(t, c, Keys("k"), lease.Shared()), lease.ErrBusy)

		writer := WaitFor(t, c, Keys("k"))
		WaitForQueue(t, s, 1)
		for len(held) > 0 {
			wantListed(t, c, held)
			i := len(held) * 7 / 11 // from the text and from the crowd in turn
			Must(t, held[i].Release())
			held = slices.Delete(held, i, i+1)
		}
		Must(t, Receive(t, writer, Soon))
		wantNothingLeft(t, s)
	})
}

func TestCallersThatComeAtOnceFillACrowdExactly(t *testing.T) {
	testredis.EachOf(t, everywhere, func(t *testing.T, s *Server) {
		c := NewClient(t, s, lease.WithPermits(many), lease.NoWait())
		var results []<-chan *lease.Lease
		for range 2 * many {
			results = append(results, Async(func() *lease.Lease { l, _ := c.Acquire(t.Context(), Keys("k")); return l }))
		}
		var held []*lease.Lease
		for _, result := range results {
			if l := Receive(t, result, time.Minute); l != nil {
				held = append(held, l)
			}
		}
		if len(held) != many {
			t.Fatalf("%d of %d permits were granted", len(held), many)
		}
		wantListed(t, c, held)
		Must(t, c.Close())
		wantNothingLeft(t, s)
	})
}

func TestMembersOfACrowdRenewAndRunOutEachByItself(t *testing.T) {
	const ttl = 2 * time.Second
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s, lease.WithTTL(ttl))
		doomed, link := ProxiedClient(t, s, lease.WithTTL(ttl))
		held := gather(t, c, many, lease.Shared())
		gather(t, doomed, many, lease.Shared())
		link.Cut()
		wantCount(t, c, 2*many)
		testredis.Eventually(t, Within(s, ttl+ttl/10), "the dead run out", func() bool { return try(t, c, Keys("k"), lease.WithPermits(many+1)) == nil })
		awaitRenewals(t, held, ttl)
		wantCount(t, c, many)
		wantListed(t, c, held)

		// A crowd that has become small goes back into the text.
		releaseAll(t, held[room:])
		awaitRenewals(t, held[:room], ttl)
		if text := s.Client(t).Get(t.Context(), Prefix+"k").Val(); strings.Contains(text, standIn) || len(crowdSets(t, s)) > 0 {
			t.Errorf("there is still a crowd: %q", text)
		}
		releaseAll(t, held[:room])
		wantNothingLeft(t, s)
	})
}

func TestCrowdThatDiesLeavesNothing(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		doomed, link := ProxiedClient(t, s, lease.WithTTL(2*time.Second))
		gather(t, doomed, many, lease.Shared())
		link.Cut()
		Must(t, NewClient(t, s).Do(t.Context(), Keys("k"), Nothing))
		testredis.Eventually(t, Soon, "the set runs out", func() bool { return len(crowdSets(t, s)) == 0 })
	})
}

func TestMembersOfACrowdAreBrokenHandOffAndKeepAMinimumHold(t *testing.T) {
	testredis.EachOf(t, everywhere, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		held := gather(t, c, many, lease.Shared())
		for _, i := range []int{0, many - 1} { // one in the text, and one in the crowd
			voucher := handOff(t, held[i])
			wantCount(t, c, many)
			held[i] = Hold(t, c, Keys("k"), lease.Resume(voucher))
			WantErr(t, try(t, c, Keys("k"), lease.Resume(voucher)), lease.ErrLost)
		}
		wantListed(t, c, held)

		Must(t, try(t, c, Keys("k"), lease.Shared(), lease.WithMinHold(time.Hour)))
		wantCount(t, c, many+1)
		listed := sharers(t, c, many+1)
		i := slices.IndexFunc(listed, func(h lease.Holder) bool { return h.Token() == held[many-1].Token() })
		breakAll(t, c, listed[i:i+1])
		WantErr(t, held[many-1].Release(), lease.ErrLost)
		wantCount(t, c, many)

		releaseAll(t, held[:many-1])
		if left := s.Client(t).PTTL(t.Context(), Prefix+"k").Val(); left < 59*time.Minute {
			t.Errorf("the minimum hold lasts %v", left)
		}
		breakAll(t, c, sharers(t, c, 1))
		wantNothingLeft(t, s)
	})
}

func TestCrowdOutlivesAClockThatIsSetBack(t *testing.T) {
	const ttl = 2 * time.Second
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s, lease.WithTTL(ttl))
		held := gather(t, c, many, lease.Shared())
		setClockBack(t, s)
		wantCount(t, c, many)
		awaitRenewals(t, held, ttl)
		wantListed(t, c, held)
		if left := s.Client(t).PTTL(t.Context(), Prefix+"k").Val(); left > 2*ttl {
			t.Errorf("after all have renewed, the key lasts %v", left)
		}
		releaseAll(t, held)
		wantNothingLeft(t, s)
	})
}

func TestRingThroughAnyMemberOfACrowdIsFound(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		held, other := gather(t, c, many, lease.Shared()), Hold(t, c, Keys("other"))
		results := make(chan error, 2)
		nest := func(outer *lease.Lease, key string) { results <- c.Do(outer.Context(), Keys(key), Nothing) }
		go nest(held[many-3], "other")
		go nest(other, "k")
		WantErr(t, Receive(t, results, 5*Soon), lease.ErrDeadlock, lease.ErrBusy)
		releaseAll(t, append(held, other))
		_ = Receive(t, results, Soon) // it is granted, or ends with its outer lease
	})
}

// Clients of different releases share servers, so what these two spell out may never change.

func TestCrowdIsStoredInFormat3(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *Server) {
		c, rdb := NewClient(t, s, lease.WithOwner("host a"), lease.WithRestartGrace(-1)), s.Client(t)
		last := gather(t, c, room+1, lease.WithPermits(50), lease.WithTTL(time.Hour))[room]
		const about = `host a\n\+ 0 0 \d{16} 3600000`
		entries := rdb.ZRangeWithScores(t.Context(), fmt.Sprintf("lease:~leasehold:turn*%x", sha1.Sum([]byte("lease:k"))), 0, -1).Val()
		for got, want := range map[string]string{
			rdb.Get(t.Context(), "lease:k").Val(): `\S{36} shared(\n\S{36} 50 \d{7} ` + about + `){8}\n` + standIn + ` 1 \d{7} more holders \d{16} 5000000\d{7} 50x1`,
			fmt.Sprint(entries):                   fmt.Sprintf(`\[{0 \n%s 50 5000000\d{7} %s} {0 5000000\d{7}\n%[1]s 50 5000000\d{7} %[2]s}\]`, last.Token(), about),
		} {
			if !regexp.MustCompile("^" + want + "$").MatchString(got) {
				t.Errorf("stored %q, want %s", got, want)
			}
		}
	})
}

func TestFormat3CrowdIsHonoured(t *testing.T) {
	const (
		text   = "11111111-1111-8111-8111-111111111111 shared\n" + standIn + " 1 7200000 more holders 7 50000007200000 3x1 9x2"
		ranOut = "\n11111111-1111-4111-8111-111111111111 9 50000000005000 ran out"
		strict = "\n22222222-2222-4222-8222-222222222222 3 50000005400000 one of three\n+ 0 0 1700000000000000 1800000"
		last   = "\n33333333-3333-4333-8333-333333333333 9 50000007200000 one of nine"
	)
	testredis.EachSingle(t, func(t *testing.T, s *Server) {
		c, rdb := NewClient(t, s), s.Client(t)
		for _, entry := range Keys(ranOut, strict, last) {
			expiry := strings.Fields(entry)[2]
			set := fmt.Sprintf("lease:~leasehold:turn*%x", sha1.Sum([]byte("lease:k")))
			Must(t, rdb.ZAdd(t.Context(), set, redis.Z{Member: entry}, redis.Z{Member: expiry + entry}).Err())
		}
		Must(t, rdb.Set(t.Context(), "lease:k", text, time.Hour).Err())
		for _, h := range sharers(t, c, 2) {
			if want := map[string]time.Duration{"one of three": 30 * time.Minute, "one of nine": time.Hour}[h.Owner]; (h.TTL - want).Abs() > time.Minute {
				t.Errorf("%+v, want %v", h, want)
			}
		}
		wantCount(t, c, 2)
		Hold(t, c, Keys("k"), lease.Shared())
		WantErr(t, try(t, c, Keys("k"), lease.Shared()), lease.ErrBusy)
	})
}

func TestFormat2KeyWithManyHoldersStaysWhole(t *testing.T) {
	const (
		older   = 100
		voucher = "lh1.AAECAwQFBgcICQoLDA0ODwAAAAI72HUzuTP5gGPe" // of one permit in two, of "pool"
	)
	var lines []string
	for i := range older {
		lines = append(lines, fmt.Sprintf("\n%s 2147483647 3600000 older %d", uuid.NewString(), i))
	}
	testredis.EachOf(t, everywhere, func(t *testing.T, s *Server) {
		c, rdb := NewClient(t, s), s.Client(t)
		text := "22222222-2222-8222-8222-222222222222 shared" + strings.Join(lines, "")
		Must(t, rdb.Set(t.Context(), Prefix+"k", text, time.Hour).Err())
		held := gather(t, c, 3, lease.Shared())
		wantCount(t, c, older+3)
		sharers(t, c, older+3)
		got := rdb.Get(t.Context(), Prefix+"k").Val()
		for _, line := range lines {
			if !strings.Contains(got, line[:48]) {
				t.Fatalf("an older client cannot find %q", line)
			}
		}
		releaseAll(t, held)
		wantCount(t, c, older)

		Must(t, rdb.Set(t.Context(), Prefix+"pool", text+"\n911dcf82-cc9c-4235-808b-ead0a5b461ae 2 1800000 giver", time.Hour).Err())
		Must(t, c.Do(t.Context(), Keys("pool"), func(ctx context.Context, _ *lease.Lease) error {
			holders, err := c.Inspect(ctx, Keys("pool"))
			if len(holders) != older+1 {
				t.Errorf("the key has %d holders", len(holders))
			}
			return err
		}, lease.Resume(voucher)))
	})
}

func TestPlainLeaseWhoseOwnerIsSharedStaysPlain(t *testing.T) {
	const ttl = 2 * time.Second
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s, lease.WithOwner("shared"), lease.WithTTL(ttl))
		l := Hold(t, c, Keys("k"))
		WantErr(t, try(t, c, Keys("k"), lease.Shared()), lease.ErrBusy)
		WantRenewal(t, l, ttl)
		l = Hold(t, c, Keys("k"), lease.Resume(handOff(t, l)))
		holders, err := c.Inspect(t.Context(), Keys("k"))
		if Must(t, err); len(holders) != 1 || holders[0].Shared || holders[0].Owner != "shared" || holders[0].Token() != l.Token() {
			t.Errorf("the holders are %+v", holders)
		}
		Must(t, l.Release())
		WantLocks(t, s)
	})
}
