package holding_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

func holderOf(t *testing.T, c *lease.Client, key string) lease.Holder {
	t.Helper()
	holders, err := c.Inspect(t.Context(), Keys(key))
	if err != nil || len(holders) != 1 {
		t.Fatalf("Inspect(%q) = %v, %v", key, holders, err)
	}
	return holders[0]
}

func keysHeld(holders []lease.Holder) (names []string) {
	for _, h := range holders {
		names = append(names, h.Key)
	}
	return names
}

func listAll(ctx context.Context, c *lease.Client) (holders []lease.Holder, err error) {
	for h, failed := range c.List(ctx) {
		if err = errors.Join(err, failed); failed == nil {
			holders = append(holders, h)
		}
	}
	return holders, err
}

func wantListed(t *testing.T, c *lease.Client, want ...string) []lease.Holder {
	t.Helper()
	holders, err := listAll(t.Context(), c)
	Must(t, err)
	if got := slices.Sorted(slices.Values(keysHeld(holders))); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("listed %q, want %q", got, want)
	}
	return holders
}

func wantBroken(t *testing.T, c *lease.Client, h lease.Holder, want bool) {
	t.Helper()
	if got, err := c.Break(t.Context(), h); got != want || err != nil {
		t.Fatalf("Break(%q) = %v, %v; want %v", h.Key, got, err, want)
	}
}

func TestInspectDescribesTheHeldKeysInOrder(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c, rdb := NewClient(t, s), s.Client(t)
		Hold(t, NewClient(t, s), Keys("ours"), lease.WithOwner("month end"), lease.WithTTL(time.Hour))
		Must(t, rdb.Set(t.Context(), Prefix+"theirs", "x", time.Minute).Err())
		Must(t, rdb.HSet(t.Context(), Prefix+"hash", "field", 1).Err())

		got, err := c.Inspect(t.Context(), Keys("theirs", "free", "ours", "theirs", "hash"))
		if err != nil || !slices.Equal(keysHeld(got), Keys("theirs", "ours", "hash")) {
			t.Fatalf("got %v, %v", got, err)
		}
		theirs, ours, hash := got[0], got[1], got[2]
		if ours.Owner != "month end" || ours.TTL < 59*time.Minute || ours.TTL > time.Hour {
			t.Errorf("our lock: %+v", ours)
		}
		if theirs.Owner != "" || theirs.TTL <= 0 || theirs.TTL > time.Minute || hash.Owner != "" || hash.TTL >= 0 {
			t.Errorf("other programs' keys: %+v, %+v", theirs, hash)
		}
		WantLocks(t, s, "hash", "ours", "theirs")

		_, err = c.Inspect(t.Context(), Keys("~leasehold:fence"))
		WantErr(t, err, lease.ErrInvalid)
	})
}

func TestListAndInspectCoverEveryShardAndPage(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c, rows := NewClient(t, s), Numbered("row:", 1200)
		wantListed(t, c)
		Hold(t, c, rows)
		wantListed(t, c, rows...)
		for _, err := range c.List(t.Context()) {
			Must(t, err)
			break // the runtime panics if List carries on
		}
		holders, err := c.Inspect(t.Context(), rows)
		if err != nil || !slices.Equal(keysHeld(holders), rows) {
			t.Errorf("Inspect found %d of %d, or out of order: %v", len(holders), len(rows), err)
		}
	})
}

func TestListTakesGlobCharactersInThePrefixLiterally(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		clients := map[string]*lease.Client{}
		for _, p := range Keys(`a:`, `*:`, `?:`, `[a]:`, `[^b]:`, `[:`, `\a:`, `\:`, `{a}:`) {
			clients[p] = NewClient(t, s, lease.WithPrefix(p))
			Hold(t, clients[p], Keys("under "+p))
		}
		for p, c := range clients {
			wantListed(t, c, "under "+p)
		}
	})
}

func TestListAndBreakLeaveOtherValuesAloneWithAnEmptyPrefix(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c, rdb := NewClient(t, s, lease.WithPrefix("")), s.Client(t)
		token := Hold(t, c, Keys("ours")).Token()
		const id = "0b7e3c1a-5d2f-4a6b-8c9d-1e2f3a4b5c6d"
		for key, value := range map[string]string{
			"empty":        "",
			"text":         "two words",
			"bare UUID":    id,
			"our UUID":     token,
			"no space":     id + ":owner",
			"next line":    id + "\n owner",
			"upper case":   strings.ToUpper(id) + " owner",
			"not hex":      "z" + id[1:] + " owner",
			"no dashes":    strings.ReplaceAll(id, "-", "") + " owner",
			"long as data": id + " " + strings.Repeat("x", 257),
		} {
			Must(t, rdb.Set(t.Context(), key, value, time.Hour).Err())
		}
		Must(t, rdb.Set(t.Context(), "no expiry", id+" owner", 0).Err())
		Must(t, rdb.RPush(t.Context(), "list", id+" owner").Err())
		Must(t, rdb.Expire(t.Context(), "list", time.Hour).Err())
		foreign := slices.DeleteFunc(Locks(t, s), func(key string) bool { return key == "ours" })
		Must(t, rdb.Set(t.Context(), "", "a key with no name", time.Hour).Err())

		listed := wantListed(t, c, "ours")
		for _, key := range foreign {
			h := holderOf(t, c, key)
			if h.Owner != "" {
				t.Errorf("%q has the owner %q", key, h.Owner)
			}
			wantBroken(t, c, h, false)
			h = listed[0] // not even with a real token
			h.Key = key
			wantBroken(t, c, h, false)
		}
		wantBroken(t, c, listed[0], true)
		WantLocks(t, s, append(Keys(""), foreign...)...)
	})
}

func TestBreakFreesOneKeyAndWakesItsWaiter(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		operator := NewClient(t, s)
		l := Hold(t, NewClient(t, s), Keys("a", "b"), lease.WithTTL(time.Hour))
		waiting := Async(func() error { return operator.Do(t.Context(), Keys("a"), Nothing, Patiently()) })
		WaitForQueue(t, s, 1)

		wantBroken(t, operator, holderOf(t, operator, "a"), true)
		Must(t, Receive(t, waiting, Soon))
		WantLocks(t, s, "b")
		Receive(t, l.Context().Done(), Soon)
		WantErr(t, l.Err(), lease.ErrLost)
		WantText(t, l.Err(), `"a" was `) // broken; or deleted, if its subscription came too late
	})
}

func TestBreakTellsAHolderOnItsOwnClientFirst(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		l, bystander := Hold(t, c, Keys("k")), Hold(t, c, Keys("other"))
		busy, _ := errors.AsType[*lease.BusyError](c.Do(t.Context(), Keys("k"), Nothing, lease.NoWait()))
		wantBroken(t, c, busy.Holders[0], true)
		WantErr(t, context.Cause(l.Context()), lease.ErrLost)
		Must(t, bystander.Err())
		WantLocks(t, s, "other")
	})
}

func TestBreakWithAStaleHolderDoesNothing(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		first := Hold(t, c, Keys("k"))
		stale := holderOf(t, c, "k")
		Must(t, first.Release())
		wantBroken(t, c, stale, false)

		second := Hold(t, c, Keys("k")) // the same key and owner
		wantBroken(t, c, stale, false)
		wantBroken(t, c, lease.Holder{Key: "k", Owner: stale.Owner}, false)
		wantBroken(t, c, lease.Holder{}, false)
		Must(t, errors.Join(second.Err(), second.Release()))
	})
}

func TestBreakEndsAMinimumHold(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		Must(t, c.Do(t.Context(), Keys("job"), Nothing, forAnHour()))
		wantBroken(t, c, wantListed(t, c, "job")[0], true)
		WantLocks(t, s)
	})
}

func TestInspectListAndBreakSayWhyTheyFail(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		Hold(t, NewClient(t, s), Keys("k"))
		h := holderOf(t, c, "k")
		wantAll := func(ctx context.Context, want error) {
			t.Helper()
			_, err := c.Inspect(ctx, Keys("k"))
			WantErr(t, err, want)
			_, err = listAll(ctx, c)
			WantErr(t, err, want)
			_, err = c.Break(ctx, h)
			WantErr(t, err, want)
		}

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		wantAll(cancelled, context.Canceled)
		link.Cut()
		wantAll(t.Context(), lease.ErrUnavailable)
		Must(t, c.Close())
		wantAll(t.Context(), lease.ErrClosed)
		WantLocks(t, s, "k")
	})
}

func TestBreakIsNotUndoneByItsOwnClientsMinimumHold(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s, lease.WithMinHold(time.Hour))
		for range 20 {
			result := StartWork(t, c, Keys("k"))
			wantBroken(t, c, holderOf(t, c, "k"), true)
			WantErr(t, Receive(t, result, Soon), lease.ErrLost)
			WantLocks(t, s)
		}
	})
}
