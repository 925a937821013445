// Package steps is the vocabulary of the black-box tests: it makes clients, holds
// Keys and checks what is left on the server. Tests import it with a dot.
package steps

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

const (
	// Prefix is the library's default prefix.
	Prefix = "lease:"

	// ShortTTL is for tests that outlast their TTL. A busy machine may stall
	// them for nearly half of it.
	ShortTTL = time.Second
	// Soon bounds what should happen at once, with slack for a busy machine.
	Soon = 3 * time.Second
)

// Server is a Redis deployment that one test has to itself.
type Server = testredis.Server

// Within returns d in virtual time, and otherwise adds slack for a busy machine.
func Within(s *Server, d time.Duration) time.Duration {
	if s.InVirtualTime() {
		return d
	}
	return d + Soon
}

// Patiently never polls within a test, so only a wake-up or a check-in helps it.
func Patiently() lease.Option { return lease.WithRetry(retry.Constant(time.Hour)) }

// PatientlyWatched is Patiently for one call, and closes refused when that call
// has heard its first refusal. The server shows it in line before then.
func PatientlyWatched() (opt lease.Option, refused <-chan struct{}) {
	heard := make(chan struct{})
	return lease.WithRetry(retry.FromBackOff(func() backoff.BackOff {
		close(heard)
		return backoff.NewConstantBackOff(time.Hour)
	})), heard
}

// Every retries at a fixed interval.
func Every(d time.Duration) lease.Option { return lease.WithRetry(retry.Constant(d)) }

// ClientOn returns a client on rdb, which is closed when the test ends.
func ClientOn(t testing.TB, rdb redis.UniversalClient, opts ...lease.ClientOption) *lease.Client {
	t.Helper()
	c, err := lease.New(rdb, opts...)
	Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// NewClient returns a client with connections of its own.
func NewClient(t testing.TB, s *Server, opts ...lease.ClientOption) *lease.Client {
	t.Helper()
	return ClientOn(t, s.Client(t), opts...)
}

// ProxiedClient has connected to the server of "k", and its scripts are loaded, so that a fault
// hits a request that runs.
func ProxiedClient(t testing.TB, s *Server, opts ...lease.ClientOption) (*lease.Client, *faultproxy.Proxy) {
	t.Helper()
	LoadScripts(t, s)
	rdb, proxy := s.Proxied(t)
	c := ClientOn(t, rdb, opts...)
	t.Cleanup(proxy.Heal)
	_, err := c.Inspect(t.Context(), []string{"k"})
	Must(t, err)
	return c, proxy
}

// Keys is a batch.
func Keys(names ...string) []string { return names }

// Numbered returns stem0, stem1 and so on.
func Numbered(stem string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = stem + strconv.Itoa(i)
	}
	return names
}

// Hold acquires the keys, or fails the test.
func Hold(t testing.TB, c *lease.Client, names []string, opts ...lease.Option) *lease.Lease {
	t.Helper()
	l, err := c.Acquire(t.Context(), names, append([]lease.Option{lease.WithWait(20 * time.Second)}, opts...)...)
	Must(t, err)
	return l
}

// Nothing is work that returns at once.
func Nothing(context.Context, *lease.Lease) error { return nil }

// UntilDone is work that lasts until its context ends.
func UntilDone(ctx context.Context, _ *lease.Lease) error {
	<-ctx.Done()
	return ctx.Err()
}

// StartWork returns once a Do is running work that lasts until its context ends.
func StartWork(t testing.TB, c *lease.Client, names []string) <-chan error {
	t.Helper()
	started := make(chan struct{})
	result := Async(func() error {
		return c.Do(t.Context(), names, func(ctx context.Context, l *lease.Lease) error {
			close(started)
			return UntilDone(ctx, l)
		})
	})
	Receive(t, started, Soon)
	return result
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantErr checks that err matches each of want, and no other of the causes
// that callers tell apart.
func WantErr(t testing.TB, err error, want ...error) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want %v", want)
	}
	causes := []error{lease.ErrBusy, lease.ErrLost, lease.ErrMaxHold, lease.ErrReleased, lease.ErrUnavailable,
		lease.ErrEvicting, lease.ErrNested, lease.ErrDeadlock, lease.ErrInvalid, lease.ErrClosed, context.Canceled, context.DeadlineExceeded}
	for _, cause := range append(causes, want...) {
		if got := errors.Is(err, cause); got != slices.Contains(want, cause) {
			t.Fatalf("errors.Is(%q, %q) = %v", err, cause, got)
		}
	}
}

// WantText checks that err's message contains text.
func WantText(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

// Locks returns the lock keys on the server, without the prefix.
func Locks(t testing.TB, s *Server) (names []string) {
	t.Helper()
	for _, key := range s.Keys(t) {
		if !strings.Contains(key, "~leasehold:") {
			names = append(names, strings.TrimPrefix(key, Prefix))
		}
	}
	return names
}

// WantLocks checks that exactly these keys, in sorted order, are locked.
func WantLocks(t testing.TB, s *Server, want ...string) {
	t.Helper()
	if got := Locks(t, s); !slices.Equal(got, want) {
		t.Fatalf("locked: %q, want %q", got, want)
	}
}

// WantFreedSoon waits until no key is locked.
func WantFreedSoon(t testing.TB, s *Server) {
	t.Helper()
	testredis.Eventually(t, Soon, "every key is free", func() bool { return len(Locks(t, s)) == 0 })
}

var receiptName = regexp.MustCompile(`~leasehold:turn(\{\d+\})?=`)

// IsReceipt reports whether the server remembers a release under that name.
func IsReceipt(name string) bool { return receiptName.MatchString(name) }

var lastingName = regexp.MustCompile(`~leasehold:(fence|turn(\{\d+\})?/(era|seal)$)`)

// IsLasting reports whether a key stays after every client has closed.
func IsLasting(name string) bool { return lastingName.MatchString(name) }

// QueueEntries counts the places in every line.
func QueueEntries(t testing.TB, s *Server) int64 {
	t.Helper()
	return int64(len(Queued(t, s)))
}

// Queued returns the entries of every line.
func Queued(t testing.TB, s *Server) (entries []string) {
	t.Helper()
	ctx := context.WithoutCancel(t.Context())
	s.EachNode(t, func(node *redis.Client) {
		var lines []*redis.StringSliceCmd
		pipe := node.Pipeline()
		for _, key := range node.Keys(ctx, "*").Val() {
			if _, rest, _ := strings.Cut(key, "~leasehold:turn"); strings.Contains(rest, ":") {
				lines = append(lines, pipe.ZRange(ctx, key, 0, -1))
			}
		}
		_, _ = pipe.Exec(ctx) // it fails for the helper keys of other types, which have no entries
		for _, line := range lines {
			for _, entry := range line.Val() {
				if entry != "gap" { // a turn that is left to outsiders
					entries = append(entries, entry)
				}
			}
		}
	})
	return entries
}

// WaitForQueue waits until the queues have exactly that many entries.
func WaitForQueue(t testing.TB, s *Server, entries int64) {
	t.Helper()
	testredis.Eventually(t, 2*Soon, fmt.Sprint(entries, " queue entries"), func() bool { return QueueEntries(t, s) == entries })
}

// Listeners counts the clients that the servers know to listen for notices.
func Listeners(t testing.TB, s *Server) int {
	t.Helper()
	var channels []string
	s.EachNode(t, func(node *redis.Client) {
		channels = append(channels, node.PubSubChannels(t.Context(), "*").Val()...)
	})
	channels = slices.DeleteFunc(channels, func(channel string) bool { return strings.HasSuffix(channel, store.NewsChannel("")) })
	slices.Sort(channels)
	return len(slices.Compact(channels))
}

// WaitForListeners waits until there are exactly that many. A server learns a
// little late that a connection has closed.
func WaitForListeners(t testing.TB, s *Server, clients int) {
	t.Helper()
	testredis.Eventually(t, Soon, fmt.Sprint(clients, " listening clients"), func() bool { return Listeners(t, s) == clients })
}

// Async runs f on a goroutine, which the test must wait for through Receive.
func Async[T any](f func() T) <-chan T {
	done := make(chan T, 1)
	go func() { done <- f() }()
	return done
}

// Receive returns the next value on ch, or fails the test if none comes in time.
func Receive[T any](t testing.TB, ch <-chan T, within time.Duration) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(within):
		t.Fatalf("nothing happened within %v", within)
		panic("unreachable")
	}
}

// WantRenewal waits until a renewal that was sent after this call is confirmed.
func WantRenewal(t testing.TB, l *lease.Lease, ttl time.Duration) {
	t.Helper()
	unrenewed := time.Now().Add(ttl * 8 / 10)
	testredis.Eventually(t, ttl, "a renewal", func() bool { return l.Err() != nil || l.ValidUntil().After(unrenewed) })
	Must(t, l.Err())
}
