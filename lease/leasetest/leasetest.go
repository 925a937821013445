// Package leasetest gives a test a working [lease.Client], and ways to make its
// leases fail. It needs no Redis: each [Fixture] runs its own miniredis on
// loopback, with TTLs in real time.
//
//	leases := leasetest.New(t)
//	service := NewService(leases.Client)
//	leases.Hold("row:7") // the service now finds this key busy
//
// It uses sockets and the real clock, so it is not for testing/synctest.
package leasetest

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/embedded"
	"github.com/leasehold/leasehold/internal/excerpt"
	"github.com/leasehold/leasehold/lease"
)

const (
	defaultTTL = 2 * time.Second
	rivalOwner = "leasetest"
)

// A Fixture is a Client on a server of its own. Its methods report misuse with
// t.Errorf, so any goroutine may call them until the test ends.
type Fixture struct {
	*lease.Client

	t      testing.TB
	server *embedded.Server
	prefix string
	rival  *lease.Client // under that prefix; never cut off, and never waits for a recovery
	link   link

	mu           sync.Mutex // keeps the other methods out of a restart
	restartsAtUp bool
}

// New returns a Fixture that is closed when the test ends. opts configure its
// Client. The default TTL is 2 s, not 30 s, since that is how long a call keeps
// trying during [Fixture.Down]. The first call does not wait, as it would on a new server.
func New(t testing.TB, opts ...lease.ClientOption) *Fixture {
	t.Helper()
	server, err := embedded.Start()
	if err != nil {
		t.Fatalf("leasetest: %v", err)
	}
	t.Cleanup(server.Close)

	f := &Fixture{t: t, server: server}
	f.rival = newClient(t, &redis.Options{Addr: server.Addr()}, rivalOptions(opts))
	f.Client = newClient(t, &redis.Options{Addr: server.Addr(), Limiter: &f.link, MaxRetries: -1},
		append([]lease.ClientOption{lease.WithTTL(defaultTTL)}, opts...))
	t.Cleanup(func() { f.link.down.Store(false) }) // runs first, or Close would wait 5 s for its releases
	if err := f.prepare(); err != nil {
		t.Fatalf("leasetest: %v", err)
	}
	return f
}

// prepare learns the prefix from a lease, and spares the first call under it its wait.
func (f *Fixture) prepare() error {
	return f.rival.Do(context.Background(), []string{rivalOwner}, func(_ context.Context, l *lease.Lease) error {
		f.prefix = l.Prefix()
		return f.server.Prepare(f.prefix)
	})
}

func newClient(t testing.TB, server *redis.Options, opts []lease.ClientOption) *lease.Client {
	t.Helper()
	rdb := redis.NewClient(server)
	t.Cleanup(func() { rdb.Close() })
	c, err := lease.New(rdb, opts...)
	if err != nil {
		t.Fatalf("leasetest: %v", err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Logf("leasetest: %v", err) // not a failure: the test may have meant it
		}
	})
	return c
}

// rivalOptions keeps only the prefix of opts, which cannot be read from them.
func rivalOptions(opts []lease.ClientOption) []lease.ClientOption {
	kept := slices.DeleteFunc(slices.Clone(opts), func(opt lease.ClientOption) bool {
		_, forCalls := opt.(lease.Option)
		return forCalls
	})
	return append(kept, lease.WithObserver(func(lease.Event) {}), lease.WithLogger(slog.New(slog.DiscardHandler)),
		lease.WithCallObserver(func(context.Context, string) (context.Context, func(lease.Event)) { return nil, nil }),
		lease.WithOwner(rivalOwner), lease.WithTTL(time.Hour), lease.NoWait(), lease.WithRestartGrace(-1))
}

// Hold makes key busy: another owner, "leasetest", holds it until release is
// called or the test ends. The test fails if key is not free. Hold and release
// also work during [Fixture.Down], and at once after [Fixture.Restart].
func (f *Fixture) Hold(key string) (release func()) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	l, err := f.rival.Acquire(context.Background(), []string{key})
	if err != nil {
		f.t.Errorf("leasetest: Hold(%q): %v", excerpt.Of(key), err)
		return func() {}
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		_ = l.Release() // fails only if the key has gone already
	}
}

// Lose ends the Client's leases on key with [lease.ErrLost], and frees key,
// before it returns. It also works during [Fixture.Down].
//
// The test fails if the Client does not hold key. So call Lose from the work,
// or once the work has started or Acquire has returned.
func (f *Fixture) Lose(key string) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.lose(context.Background(), key); err != nil {
		f.t.Errorf("leasetest: Lose(%q): %v", excerpt.Of(key), err)
	}
}

func (f *Fixture) lose(ctx context.Context, key string) error {
	holders, err := f.rival.Inspect(ctx, []string{key})
	switch {
	case err != nil:
		return err
	case len(holders) == 0:
		return errors.New("nobody holds the key")
	case holders[0].Owner == rivalOwner:
		return errors.New("the key was taken by Hold: call the function that Hold returned")
	}
	// Break tells its own Client's lease even when it cannot reach the server.
	for _, h := range holders {
		if _, err = f.Break(ctx, h); errors.Is(err, lease.ErrUnavailable) {
			_, err = f.rival.Break(ctx, h)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Down simulates an outage until [Fixture.Up]. Each of the Client's requests
// then fails at once. So a call with [lease.NoWait] returns
// [lease.ErrUnavailable] straight away, and any other call does within one TTL.
// A lease that is held is lost within 80% of its TTL. The server keeps its
// keys, and their TTLs keep running.
func (f *Fixture) Down() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.link.down.Store(true)
}

// Up ends [Fixture.Down]. The Client's next request succeeds, though after
// a [Fixture.Restart] a call first waits for the recovery.
func (f *Fixture) Up() {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.restartsAtUp {
		f.restartsAtUp = false
		f.restart()
	}
	f.link.down.Store(false)
}
