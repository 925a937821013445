package lease

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/retry"
)

const (
	testTTL      = defaultTTL
	trusted      = testTTL * 4 / 5
	checkInEvery = 700 * time.Millisecond
	rivalToken   = "88888888-8888-4888-8888-888888888888"
)

var (
	greatestToken = strings.Repeat("f", 36)

	// queueing makes no second attempt of its policy's while a test runs.
	queueing = WithRetry(retry.Constant(time.Hour))
)

// A rig is a Client over a fakeServer, in virtual time.
type rig struct {
	*testing.T
	client *Client
	server *fakeServer
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, server: &fakeServer{}}
		r.client = newClient(r.server, defaultSettings())
		defer time.Sleep(time.Minute) // for releases that get no answer
		defer r.client.Close()
		test(r)
	})
}

// sent returns the operations that are new since the test last looked.
func (r *rig) sent() (ops []*op) {
	synctest.Wait()
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	ops, r.server.open = r.server.open, nil
	return ops
}

// expect requires that the new operations have just these verbs.
func (r *rig) expect(want ...verb) []*op {
	r.Helper()
	ops := r.sent()
	var got []verb
	for _, o := range ops {
		got = append(got, o.verb)
	}
	if !slices.Equal(got, want) {
		r.Fatalf("the verbs sent are %v, want %v", got, want)
	}
	return ops
}

func (r *rig) next(v verb) *op {
	r.Helper()
	return r.expect(v)[0]
}

func (r *rig) expectRollback(of *op) *op {
	r.Helper()
	undo := r.next(release)
	if undo.Value != of.Value || undo.Keys[0] != of.Keys[0] {
		r.Fatalf("it releases %v as %q, but took %v as %q", undo.Keys, undo.Value, of.Keys, of.Value)
	}
	return undo
}

func answerAll(ops []*op, r reply) {
	for _, o := range ops {
		o.answer(r)
	}
}

// refuse answers a take, and gives it a place in line if it asked for one.
func refuse(take *op, ticket store.Ticket) *op {
	r := reply{holders: []store.Holder{{Key: take.Keys[0], Slot: take.Slot, Token: rivalToken, TTL: time.Minute}}}
	if take.place.Service != 0 {
		r.standing = store.Standing{Ticket: ticket, Moves: take.place.Moves, Presence: onlyPresence}
	}
	take.answer(r)
	return take
}

func (r *rig) notify(n store.Notice) {
	synctest.Wait()
	r.server.listener.Notice(n)
}

// handOver tells of a release that granted the keys to whoever sent checkIn.
func (r *rig) handOver(checkIn *op, fence int64) {
	r.notify(store.Notice{Token: checkIn.Value.Token(), Fence: fence, Stamp: checkIn.place.Stamp})
}

// An asker is a call that is under way.
type asker struct {
	rig    *rig
	cancel context.CancelFunc
	done   chan struct{}
	lease  *Lease
	err    error
}

// ask calls Acquire, with NoWait unless opts say otherwise.
func (r *rig) ask(keys string, opts ...Option) *asker {
	return r.call(r.Context(), call{keys: strings.Fields(keys), opts: opts})
}

func (r *rig) call(ctx context.Context, args call) *asker {
	args.opts = append([]Option{NoWait()}, args.opts...)
	ctx, cancel := context.WithCancel(ctx)
	a := &asker{rig: r, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(a.done)
		a.lease, a.err = r.client.acquire(ctx, args)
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

// granted answers a call's one take.
func (a *asker) granted() *Lease {
	a.rig.Helper()
	a.rig.next(take).answer(reply{fence: 1})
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
