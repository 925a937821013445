package leasehold_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/faultproxy"
	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

const (
	prefix = "lease:"

	// shortTTL is for tests that outlast their TTL. A busy machine may stall
	// them for nearly half of it.
	shortTTL = time.Second
	// soon bounds what should happen at once, with slack for a busy machine.
	soon = 3 * time.Second
)

type server = testredis.Server

// patiently never polls within a test, so only a wake-up or a check-in helps it.
func patiently() lease.Option { return lease.WithRetry(retry.Constant(time.Hour)) }

func every(d time.Duration) lease.Option { return lease.WithRetry(retry.Constant(d)) }

func clientOn(t testing.TB, rdb redis.UniversalClient, opts ...lease.ClientOption) *lease.Client {
	t.Helper()
	c, err := lease.New(rdb, opts...)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func newClient(t testing.TB, s *server, opts ...lease.ClientOption) *lease.Client {
	t.Helper()
	return clientOn(t, s.Client(t), opts...)
}

// proxiedClient has loaded the script on the server of "k", so that a fault
// hits a request that runs.
func proxiedClient(t testing.TB, s *server, opts ...lease.ClientOption) (*lease.Client, *faultproxy.Proxy) {
	t.Helper()
	rdb, proxy := s.Proxied(t)
	c := clientOn(t, rdb, opts...)
	t.Cleanup(proxy.Heal)
	_, err := c.Inspect(t.Context(), []string{"k"})
	must(t, err)
	return c, proxy
}

// verb matches a request that carries one of the script's operations.
func verb(name string) func([]byte) bool { return faultproxy.Contains("\r\n" + name + "\r\n") }

func keys(names ...string) []string { return names }

func numbered(stem string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(stem, i)
	}
	return names
}

func hold(t testing.TB, c *lease.Client, names []string, opts ...lease.Option) *lease.Lease {
	t.Helper()
	l, err := c.Acquire(t.Context(), names, append([]lease.Option{lease.WithWait(20 * time.Second)}, opts...)...)
	must(t, err)
	return l
}

func nothing(context.Context, *lease.Lease) error { return nil }

func untilDone(ctx context.Context, _ *lease.Lease) error {
	<-ctx.Done()
	return ctx.Err()
}

// startWork returns once a Do is running work that lasts until its context ends.
func startWork(t testing.TB, c *lease.Client, names []string) <-chan error {
	t.Helper()
	started := make(chan struct{})
	result := async(func() error {
		return c.Do(t.Context(), names, func(ctx context.Context, l *lease.Lease) error {
			close(started)
			return untilDone(ctx, l)
		})
	})
	receive(t, started, soon)
	return result
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantErr checks that err matches each of want, and no other of the causes
// that callers tell apart.
func wantErr(t testing.TB, err error, want ...error) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want %v", want)
	}
	causes := []error{lease.ErrBusy, lease.ErrLost, lease.ErrMaxHold, lease.ErrReleased, lease.ErrUnavailable,
		lease.ErrNested, lease.ErrInvalid, lease.ErrClosed, context.Canceled, context.DeadlineExceeded}
	for _, cause := range append(causes, want...) {
		if got := errors.Is(err, cause); got != slices.Contains(want, cause) {
			t.Fatalf("errors.Is(%q, %q) = %v", err, cause, got)
		}
	}
}

func wantText(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

// locks returns the lock keys on the server, without the prefix.
func locks(t testing.TB, s *server) (names []string) {
	t.Helper()
	for _, key := range s.Keys(t) {
		if !strings.Contains(key, "~leasehold:") {
			names = append(names, strings.TrimPrefix(key, prefix))
		}
	}
	return names
}

func wantLocks(t testing.TB, s *server, want ...string) {
	t.Helper()
	if got := locks(t, s); !slices.Equal(got, want) {
		t.Fatalf("locked: %q, want %q", got, want)
	}
}

func wantFreedSoon(t testing.TB, s *server) {
	t.Helper()
	testredis.Eventually(t, soon, "every key is free", func() bool { return len(locks(t, s)) == 0 })
}

// queueEntries counts the entries in every wait queue.
func queueEntries(t testing.TB, s *server) (n int64) {
	t.Helper()
	s.EachNode(t, func(node *redis.Client) {
		for _, key := range node.Keys(context.Background(), "*~leasehold:queue*").Val() {
			n += node.ZCard(context.Background(), key).Val()
		}
	})
	return n
}

func waitForQueue(t testing.TB, s *server, entries int64) {
	t.Helper()
	testredis.Eventually(t, 2*soon, fmt.Sprint(entries, " queue entries"), func() bool { return queueEntries(t, s) == entries })
}

// async runs f on a goroutine, which the test must wait for through receive.
func async[T any](f func() T) <-chan T {
	done := make(chan T, 1)
	go func() { done <- f() }()
	return done
}

func receive[T any](t testing.TB, ch <-chan T, within time.Duration) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(within):
		t.Fatalf("nothing happened within %v", within)
		panic("unreachable")
	}
}
