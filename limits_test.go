package leasehold_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/faultproxy"
	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

func TestBadInputIsRefusedBeforeAnythingIsSent(t *testing.T) {
	t.Parallel()
	c, link := proxiedClient(t, testredis.Mini(t))
	sent := link.Count(faultproxy.Contains("eval"))
	refused := func(err error, text string) {
		t.Helper()
		wantErr(t, err, lease.ErrInvalid)
		wantText(t, err, text)
	}

	refused(c.Do(t.Context(), nil, nothing), "1 to 1,000,000")
	refused(c.Do(t.Context(), numbered("", 1_000_001), nothing), "1 to 1,000,000")
	refused(c.Do(t.Context(), keys("a", ""), nothing), "1 to 1,024 bytes")
	refused(c.Do(t.Context(), keys(strings.Repeat("k", 1025)), nothing), "1 to 1,024 bytes")
	refused(c.Do(t.Context(), keys("~leasehold:fence"), nothing), "reserved")
	refused(c.Do(t.Context(), keys("k"), nil), "work is nil")
	var noContext context.Context
	refused(c.Do(noContext, keys("k"), nothing), "context is nil")
	_, err := lease.Call[int](t.Context(), c, keys("k"), nil)
	refused(err, "work is nil")
	for _, unmade := range []*lease.Client{nil, {}} {
		_, err := lease.Call(t.Context(), unmade, keys("k"), func(context.Context, *lease.Lease) (int, error) { return 0, nil })
		const text = "did not come from New"
		refused(err, text)
		_, err = unmade.Inspect(t.Context(), keys("k"))
		refused(err, text)
		var listErr error
		for _, err := range unmade.List(t.Context()) {
			listErr = err
		}
		refused(listErr, text)
		_, err = unmade.Break(t.Context(), lease.Holder{})
		refused(err, text)
		refused(unmade.Close(), text)
	}

	for text, opt := range map[string]lease.Option{
		"100ms to 24h, not 99ms": lease.WithTTL(99 * time.Millisecond),
		"100ms to 24h, not 25h":  lease.WithTTL(25 * time.Hour),
		"wait limit":             lease.WithWait(-1),
		"maximum hold":           lease.WithMaxHold(-1),
		"minimum hold":           lease.WithMinHold(-1),
		"replicas":               lease.WithReplicas(-1),
		"256 bytes":              lease.WithOwner(strings.Repeat("o", 257)),
		"line break":             lease.WithOwner("a\nb"),
		"delay":                  lease.WithRetry(retry.Constant(-1)),
	} {
		refused(c.Do(t.Context(), keys("k"), nothing, opt), text)
		_, err := lease.New(testredis.Mini(t).Client(t), opt)
		refused(err, text)
	}
	if sent() != 0 {
		t.Error("a refused call sent a script")
	}

	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	for text, rdb := range map[string]redis.UniversalClient{"Ring": ring, "nil": nil, "is nil": (*redis.Client)(nil)} {
		_, err := lease.New(rdb)
		refused(err, text)
	}
}

func TestZeroOptionsChangeNothing(t *testing.T) {
	t.Parallel()
	s := testredis.Mini(t)
	c := newClient(t, s, lease.WithTTL(time.Hour), lease.WithOwner("me"), lease.NoWait(), lease.WithLogger(nil), lease.WithObserver(nil), nil)
	zeros := []lease.Option{lease.WithTTL(0), lease.WithOwner(""), lease.WithRetry(retry.Policy{}), lease.WithWait(0),
		lease.WithMaxHold(0), lease.WithMinHold(0), lease.WithReplicas(0), lease.WithName(""), nil}
	l := hold(t, c, keys("k"), zeros...)
	err := c.Do(t.Context(), keys("k"), nothing, zeros...)
	wantText(t, err, "held by me")
	wantText(t, err, "(1 attempt)")
	if left := time.Until(l.ValidUntil()); left < 45*time.Minute {
		t.Errorf("valid for %v, want 80%% of an hour", left)
	}
}

func TestLeaseKeepsItsOwnCopyOfTheKeys(t *testing.T) {
	t.Parallel()
	s, batch := testredis.Mini(t), keys("a", "b")
	l := hold(t, newClient(t, s), batch)
	batch[0], l.Keys()[1] = "x", "y"
	must(t, l.Release())
	wantLocks(t, s)
}

func TestBusyErrorNamesAtMostAHundredHolders(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		c := newClient(t, s)
		hold(t, c, numbered("{t}", 300))
		wantText(t, c.Do(t.Context(), numbered("{t}", 300), nothing, lease.NoWait()), "with 99 more keys in the way")
	})
}

func TestThousandKeysTakeOneRoundTripEachWay(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *server) {
		c, link := proxiedClient(t, s)
		for _, size := range []int{1, 1000} {
			before := link.RoundTrips()
			l := hold(t, c, numbered("row:", size))
			taking := link.RoundTrips() - before
			must(t, l.Release())
			if total := link.RoundTrips() - before; taking != 1 || total != 2 {
				t.Errorf("%d keys: %d round trips to take, %d in all", size, taking, total)
			}
		}
	})
}

// Scripts are measured in keys, which a busy machine cannot distort.
// BenchmarkBatch reports the longest in milliseconds.
func TestHugeBatchIsSplitIntoShortScripts(t *testing.T) {
	t.Parallel()
	const size = 200_000
	s := testredis.Real(t)
	c, admin := newClient(t, s), s.Node.Admin()
	l := hold(t, c, numbered("row:", size), lease.WithTTL(10*time.Minute), lease.WithWait(5*time.Minute))
	if n := admin.DBSize(t.Context()).Val(); n != size+1 {
		t.Errorf("%d keys are stored, want %d and the counter", n, size)
	}
	if scripts := scriptsRun(t, admin); scripts < size/1000 {
		t.Errorf("%d keys were taken in only %d scripts", size, scripts)
	}
	_ = l.Release() // on a slow machine it ends in the background
	testredis.Eventually(t, time.Minute, "every key is free", func() bool { return admin.DBSize(t.Context()).Val() == 1 })
}
