package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/retry"
)

const (
	testTTL    = 30 * time.Second
	rivalToken = "88888888-8888-4888-8888-888888888888"
)

// A fakeStore answers nothing by itself: the test plays the server. A key's
// first byte is its slot.
type fakeStore struct {
	store.Store
	mu       sync.Mutex
	open     []*store.Op // sent, and not yet looked at
	listener store.Listener
}

func (*fakeStore) Close() {}

func (*fakeStore) Split(keys []string) (parts []store.Part) {
	for _, key := range keys {
		if n := len(parts); n == 0 || parts[n-1].Slot != int(key[0]) {
			parts = append(parts, store.Part{Slot: int(key[0])})
		}
		parts[len(parts)-1].Keys = append(parts[len(parts)-1].Keys, key)
	}
	return parts
}

func (s *fakeStore) Send(ops []store.Op) *store.Flight {
	f := store.NewFlight(ops)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range ops {
		ops[i].Claim()
		s.open = append(s.open, &ops[i])
	}
	return f
}

func (s *fakeStore) Listen(_ string, l store.Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listener = l
}

// A rig is a Client over a fakeStore, in virtual time.
type rig struct {
	*testing.T
	client *Client
	store  *fakeStore
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, store: &fakeStore{}}
		r.client = New(r.store, Config{Defaults: DefaultSettings()})
		defer r.client.Close()
		test(r)
	})
}

// sent returns the operations that are new since the test last looked.
func (r *rig) sent() (ops []*store.Op) {
	synctest.Wait()
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	ops, r.store.open = r.store.open, nil
	return ops
}

// expect requires that the new operations have just these verbs.
func (r *rig) expect(want ...store.Verb) []*store.Op {
	r.Helper()
	ops := r.sent()
	var got []store.Verb
	for _, op := range ops {
		got = append(got, op.Verb)
	}
	if !slices.Equal(got, want) {
		r.Fatalf("the verbs sent are %v, want %v", got, want)
	}
	return ops
}

func (r *rig) next(verb store.Verb) *store.Op {
	r.Helper()
	return r.expect(verb)[0]
}

func (r *rig) notify(n store.Notice) {
	synctest.Wait()
	r.store.listener.Notice(n)
}

// handOver tells of a release that granted the keys to whoever sent checkIn.
func (r *rig) handOver(checkIn *store.Op, fence int64) {
	r.notify(store.Notice{Token: checkIn.Value.Token(), Fence: fence, Stamp: checkIn.Place.Stamp})
}

// refuse answers a take, and gives it a place in line if it asked for one.
func refuse(take *store.Op, ticket store.Ticket) *store.Op {
	r := store.Result{Holders: []store.Holder{{Key: take.Keys[0], Token: rivalToken, TTL: time.Minute}}}
	if take.Place.Service != 0 {
		r.Standing = store.Standing{Ticket: ticket, Moves: take.Place.Moves}
	}
	take.End(r)
	return take
}

// An asker is a call of Acquire that is under way.
type asker struct {
	rig    *rig
	cancel context.CancelFunc
	done   chan struct{}
	lease  *Lease
	err    error
}

func noWait() Settings { return Settings{TTL: testTTL, Retry: retry.Once()} }

// queueing makes no second attempt of its policy's while a test runs.
func queueing() Settings { return Settings{TTL: testTTL, Retry: retry.Constant(time.Hour)} }

func (r *rig) ask(s Settings, keys ...string) *asker {
	return r.call(r.Context(), Call{Keys: keys, Settings: &s})
}

func (r *rig) call(ctx context.Context, call Call) *asker {
	call.Busy = func([]store.Holder, int) error { return ErrBusy }
	ctx, cancel := context.WithCancel(ctx)
	a := &asker{rig: r, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(a.done)
		a.lease, a.err = r.client.Acquire(ctx, call)
	}()
	return a
}

// ended requires that the call has returned, with no time passing.
func (a *asker) ended(want error) *Lease {
	a.rig.Helper()
	if synctest.Wait(); !isClosed(a.done) {
		a.rig.Fatal("the call has not returned")
	}
	if !errors.Is(a.err, want) {
		a.rig.Fatalf("the call returned %v, want %v", a.err, want)
	}
	return a.lease
}

func (r *rig) hold(keys ...string) *Lease {
	r.Helper()
	a := r.ask(noWait(), keys...)
	r.next(store.Take).End(store.Result{Fence: 1})
	return a.ended(nil)
}

// wantLossAt requires that l is held until just then, and told with no call of Err.
func (r *rig) wantLossAt(l *Lease, deadline time.Time) {
	r.Helper()
	time.Sleep(time.Until(deadline) - 1)
	if err := l.Err(); err != nil {
		r.Fatalf("before the deadline: %v", err)
	}
	time.Sleep(time.Nanosecond)
	synctest.Wait()
	if err := context.Cause(l.Context()); !errors.Is(err, ErrLost) {
		r.Fatalf("at the deadline: %v", err)
	}
}
