package leasehold_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
)

func holderOf(t *testing.T, c *lease.Client, key string) lease.Holder {
	t.Helper()
	holders, err := c.Inspect(t.Context(), keys(key))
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
	must(t, err)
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
	testredis.Each(t, func(t *testing.T, s *server) {
		c, rdb := newClient(t, s), s.Client(t)
		hold(t, newClient(t, s), keys("ours"), lease.WithOwner("month end"), lease.WithTTL(time.Hour))
		must(t, rdb.Set(t.Context(), prefix+"theirs", "x", time.Minute).Err())
		must(t, rdb.HSet(t.Context(), prefix+"hash", "field", 1).Err())

		got, err := c.Inspect(t.Context(), keys("theirs", "free", "ours", "theirs", "hash"))
		if err != nil || !slices.Equal(keysHeld(got), keys("theirs", "ours", "hash")) {
			t.Fatalf("got %v, %v", got, err)
		}
		theirs, ours, hash := got[0], got[1], got[2]
		if ours.Owner != "month end" || ours.TTL < 59*time.Minute || ours.TTL > time.Hour {
			t.Errorf("our lock: %+v", ours)
		}
		if theirs.Owner != "" || theirs.TTL <= 0 || theirs.TTL > time.Minute || hash.Owner != "" || hash.TTL >= 0 {
			t.Errorf("other programs' keys: %+v, %+v", theirs, hash)
		}
		wantLocks(t, s, "hash", "ours", "theirs")

		_, err = c.Inspect(t.Context(), keys("~leasehold:fence"))
		wantErr(t, err, lease.ErrInvalid)
	})
}

func TestListAndInspectCoverEveryShardAndPage(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, rows := newClient(t, s), numbered("row:", 1200)
		wantListed(t, c)
		hold(t, c, rows)
		wantListed(t, c, rows...)
		for _, err := range c.List(t.Context()) {
			must(t, err)
			break // the runtime panics if List carries on
		}
		holders, err := c.Inspect(t.Context(), rows)
		if err != nil || !slices.Equal(keysHeld(holders), rows) {
			t.Errorf("Inspect found %d of %d, or out of order: %v", len(holders), len(rows), err)
		}
	})
}

func TestListTakesGlobCharactersInThePrefixLiterally(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		clients := map[string]*lease.Client{}
		for _, p := range keys(`a:`, `*:`, `?:`, `[a]:`, `[^b]:`, `[:`, `\a:`, `\:`, `{a}:`) {
			clients[p] = newClient(t, s, lease.WithPrefix(p))
			hold(t, clients[p], keys("under "+p))
		}
		for p, c := range clients {
			wantListed(t, c, "under "+p)
		}
	})
}

func TestListAndBreakLeaveOtherValuesAloneWithAnEmptyPrefix(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, rdb := newClient(t, s, lease.WithPrefix("")), s.Client(t)
		token := hold(t, c, keys("ours")).Token()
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
			must(t, rdb.Set(t.Context(), key, value, time.Hour).Err())
		}
		must(t, rdb.Set(t.Context(), "no expiry", id+" owner", 0).Err())
		must(t, rdb.RPush(t.Context(), "list", id+" owner").Err())
		must(t, rdb.Expire(t.Context(), "list", time.Hour).Err())
		foreign := slices.DeleteFunc(locks(t, s), func(key string) bool { return key == "ours" })
		must(t, rdb.Set(t.Context(), "", "a key with no name", time.Hour).Err())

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
		wantLocks(t, s, append(keys(""), foreign...)...)
	})
}

func TestBreakFreesOneKeyAndWakesItsWaiter(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		operator := newClient(t, s)
		l := hold(t, newClient(t, s), keys("a", "b"), lease.WithTTL(3*time.Second))
		waiting := async(func() error { return operator.Do(t.Context(), keys("a"), nothing, patiently()) })
		waitForQueue(t, s, 1)

		wantBroken(t, operator, holderOf(t, operator, "a"), true)
		must(t, receive(t, waiting, soon))
		wantLocks(t, s, "b")
		receive(t, l.Context().Done(), soon) // at its next renewal
		wantErr(t, l.Err(), lease.ErrLost)
		wantText(t, l.Err(), `"a" was deleted`)
	})
}

func TestBreakTellsAHolderOnItsOwnClientFirst(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		l, bystander := hold(t, c, keys("k")), hold(t, c, keys("other"))
		busy, _ := errors.AsType[*lease.BusyError](c.Do(t.Context(), keys("k"), nothing, lease.NoWait()))
		wantBroken(t, c, busy.Holders[0], true)
		wantErr(t, context.Cause(l.Context()), lease.ErrLost)
		must(t, bystander.Err())
		wantLocks(t, s, "other")
	})
}

func TestBreakWithAStaleHolderDoesNothing(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		first := hold(t, c, keys("k"))
		stale := holderOf(t, c, "k")
		must(t, first.Release())
		wantBroken(t, c, stale, false)

		second := hold(t, c, keys("k")) // the same key and owner
		wantBroken(t, c, stale, false)
		wantBroken(t, c, lease.Holder{Key: "k", Owner: stale.Owner}, false)
		wantBroken(t, c, lease.Holder{}, false)
		must(t, errors.Join(second.Err(), second.Release()))
	})
}

func TestBreakEndsAMinimumHold(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		must(t, c.Do(t.Context(), keys("job"), nothing, forAnHour()))
		wantBroken(t, c, wantListed(t, c, "job")[0], true)
		wantLocks(t, s)
	})
}

func TestInspectListAndBreakSayWhyTheyFail(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		hold(t, newClient(t, s), keys("k"))
		h := holderOf(t, c, "k")
		wantAll := func(ctx context.Context, want error) {
			t.Helper()
			_, err := c.Inspect(ctx, keys("k"))
			wantErr(t, err, want)
			_, err = listAll(ctx, c)
			wantErr(t, err, want)
			_, err = c.Break(ctx, h)
			wantErr(t, err, want)
		}

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		wantAll(cancelled, context.Canceled)
		link.Cut()
		wantAll(t.Context(), lease.ErrUnavailable)
		must(t, c.Close())
		wantAll(t.Context(), lease.ErrClosed)
		wantLocks(t, s, "k")
	})
}

func TestBreakIsNotUndoneByItsOwnClientsMinimumHold(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s, lease.WithMinHold(time.Hour))
		for range 20 {
			result := startWork(t, c, keys("k"))
			wantBroken(t, c, holderOf(t, c, "k"), true)
			wantErr(t, receive(t, result, soon), lease.ErrLost)
			wantLocks(t, s)
		}
	})
}
