package holding_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

func TestBadInputIsRefusedBeforeAnythingIsSent(t *testing.T) {
	t.Parallel()
	c, link := ProxiedClient(t, testredis.Mini(t))
	sent := link.Count(faultproxy.Contains("eval"))
	refused := func(err error, text string) {
		t.Helper()
		WantErr(t, err, lease.ErrInvalid)
		WantText(t, err, text)
	}

	refused(c.Do(t.Context(), nil, Nothing), "1 to 1,000,000")
	tooMany := Numbered("", 1_000_001)
	refused(c.Do(t.Context(), tooMany, Nothing), "1 to 1,000,000")
	refused(c.DoSome(t.Context(), tooMany, 1, Nothing), "1 to 1,000,000")
	refused(c.DoSome(t.Context(), append(tooMany[:5000:5000], ""), 1, Nothing), "index 5000")
	refused(c.Do(t.Context(), Keys("a", ""), Nothing), "1 to 1,024 bytes")
	refused(c.Do(t.Context(), Keys(strings.Repeat("k", 1025)), Nothing), "1 to 1,024 bytes")
	refused(c.Do(t.Context(), Keys("~leasehold:fence"), Nothing), "reserved")
	refused(c.Do(t.Context(), Keys("k"), nil), "work is nil")
	var noContext context.Context
	refused(c.Do(noContext, Keys("k"), Nothing), "context is nil")
	_, err := lease.Call[int](t.Context(), c, Keys("k"), nil)
	refused(err, "work is nil")
	for _, unmade := range []*lease.Client{nil, {}} {
		_, err := lease.Call(t.Context(), unmade, Keys("k"), func(context.Context, *lease.Lease) (int, error) { return 0, nil })
		const text = "did not come from New"
		refused(err, text)
		_, err = unmade.Inspect(t.Context(), Keys("k"))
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
		refused(c.Do(t.Context(), Keys("k"), Nothing, opt), text)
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
	c := NewClient(t, s, lease.WithTTL(time.Hour), lease.WithOwner("me"), lease.NoWait(), lease.WithLogger(nil), lease.WithObserver(nil), nil)
	zeros := []lease.Option{lease.WithTTL(0), lease.WithOwner(""), lease.WithRetry(retry.Policy{}), lease.WithWait(0),
		lease.WithMaxHold(0), lease.WithMinHold(0), lease.WithReplicas(0), lease.WithName(""), nil}
	l := Hold(t, c, Keys("k"), zeros...)
	err := c.Do(t.Context(), Keys("k"), Nothing, zeros...)
	WantText(t, err, "held by me")
	WantText(t, err, "(1 attempt)")
	if left := time.Until(l.ValidUntil()); left < 45*time.Minute {
		t.Errorf("valid for %v, want 80%% of an hour", left)
	}
}

func TestLeaseKeepsItsOwnCopyOfTheKeys(t *testing.T) {
	t.Parallel()
	s, batch := testredis.Mini(t), Keys("a", "b")
	l := Hold(t, NewClient(t, s), batch)
	batch[0], l.Keys()[1] = "x", "y"
	Must(t, l.Release())
	WantLocks(t, s)
}

func TestBusyErrorNamesAtMostAHundredHolders(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		Hold(t, c, Numbered("{t}", 300))
		WantText(t, c.Do(t.Context(), Numbered("{t}", 300), Nothing, lease.NoWait()), "with 99 more keys in the way")
	})
}

func TestThousandKeysTakeOneRoundTripEachWay(t *testing.T) {
	testredis.EachOf(t, []testredis.Kind{testredis.Virtual}, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		Must(t, c.Do(t.Context(), Keys("k"), Nothing)) // it joins the roll
		time.Sleep(time.Second)                        // which ends between two visits
		for _, size := range []int{1, 1000} {
			before := link.RoundTrips()
			l := Hold(t, c, Numbered("row:", size))
			taking := link.RoundTrips() - before
			Must(t, l.Release())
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
	c, admin := NewClient(t, s), s.Node.Admin()
	l := Hold(t, c, Numbered("row:", size), lease.WithTTL(10*time.Minute), lease.WithWait(5*time.Minute))
	helperKeys := func() int64 { return int64(len(admin.Keys(t.Context(), Prefix+"~*").Val())) }
	if n := admin.DBSize(t.Context()).Val() - helperKeys(); n != size {
		t.Errorf("%d keys are locked, want %d", n, size)
	}
	if scripts := scriptsRun(t, admin); scripts < size/1000 {
		t.Errorf("%d keys were taken in only %d scripts", size, scripts)
	}
	_ = l.Release() // on a slow machine it ends in the background
	testredis.Eventually(t, time.Minute, "every key is free", func() bool { return admin.DBSize(t.Context()).Val() == helperKeys() })
}

// The server's error repeats the command's arguments, keys included.
func TestKeysNameDoesNotDecideTheKindOfError(t *testing.T) {
	t.Parallel()
	s := testredis.Unprepared(t, "--rename-command", "EVALSHA", "", "--rename-command", "EVAL", "")
	kindFor := func(key string) string {
		c := NewClient(t, s, lease.WithPrefix(""), lease.WithTTL(ShortTTL), lease.NoWait())
		err := c.Do(t.Context(), Keys(key), Nothing)
		WantText(t, err, "unknown command")
		return fmt.Sprint("unavailable: ", errors.Is(err, lease.ErrUnavailable), ", busy: ", errors.Is(err, lease.ErrBusy),
			", invalid: ", errors.Is(err, lease.ErrInvalid), ", advice on the client: ", strings.Contains(err.Error(), "redis.New"))
	}
	want := kindFor("k")
	for _, key := range Keys("BUSY", "BUSY 1", "TASK 1", "ROOM 1", "OOM 1", "LOADING 1", "READONLY 1", "NOSCRIPT 1", "CROSSSLOT 1", "MOVED 1", "NOAUTH 1") {
		if got := kindFor(key); got != want {
			t.Errorf("the key %q gives %s; another gives %s", key, got, want)
		}
	}
}

func TestLeaseThatNoCallReturnedHasEndedWithErrInvalid(t *testing.T) {
	failed, err := NewClient(t, testredis.Mini(t)).Acquire(t.Context(), nil)
	WantErr(t, err, lease.ErrInvalid)
	for _, l := range []*lease.Lease{failed, nil, {}} {
		WantErr(t, l.Err(), lease.ErrInvalid)
		WantErr(t, context.Cause(l.Context()), lease.ErrInvalid)
		WantErr(t, l.Release(), lease.ErrInvalid)
		WantErr(t, l.ReleaseKeys("k"), lease.ErrInvalid)
		_, err := l.Handoff(time.Second)
		WantErr(t, err, lease.ErrInvalid)
		if !l.ValidUntil().IsZero() || l.Keys() != nil || l.Token() != "" || l.Fence() != 0 || l.Prefix() != "" {
			t.Error("it claims to hold something")
		}
	}
}
