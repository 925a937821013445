package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/leasehold/leasehold/internal/protocol"
	"github.com/leasehold/leasehold/retry"
)

// freeRepeats is how many attempts with an unknown outcome cost the policy nothing.
const freeRepeats = 2

// An acquisition makes attempts until one is granted, or it is time to give up.
type acquisition struct {
	*settings
	client *Client
	ctx    context.Context
	keys   []string
	parts  []protocol.Part // unless limit is set
	limit  int             // for DoSome
	outer  *Lease          // the lease that the caller's context comes from
	began  time.Time

	granted    bool
	attempts   int
	repeats    int
	last       outcome   // of the last attempt that got a reply or an error
	outageEnds time.Time // set while attempts fail: when to stop trying
	waiter     *waiter   // nil for a caller that does not queue
	courtesy   courtesy
	rollback   *release         // of the last attempt, until Redis confirms it
	stray      *protocol.Flight // the last one sent, if it was not waited for
}

// An outcome has exactly one of its fields set.
type outcome struct {
	grant   *grant
	holders []protocol.Holder
	err     error
}

func (a *acquisition) run(ctx context.Context) (*grant, error) {
	if a.wait > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, a.began.Add(a.wait))
		defer cancel()
	}
	a.ctx = ctx
	policy := a.policy()
	if a.limit == 0 {
		a.parts = a.client.conn.Split(a.keys)
		if policy != retry.Once() {
			a.waiter = newWaiter(a.client.conn, a.parts)
		}
	}
	defer a.cleanUp()

	var delays backoff.BackOff
	nextAttempt := a.began
	for ; ctx.Err() == nil; a.pause(nextAttempt) {
		scheduled := passed(nextAttempt) // wake-ups and check-ins do not count
		if scheduled {
			a.attempts++
		}
		out := a.attemptUntilKnown()
		switch {
		case out.grant != nil:
			a.granted = true
			return out.grant, nil
		case errors.Is(out.err, errInterrupted):
			return nil, a.interrupted()
		case out.err != nil && (!protocol.Transient(out.err) || a.outageTooLong()):
			return nil, failure(out.err)
		case out.err == nil:
			if err := a.refuseNesting(out.holders); err != nil {
				return nil, err
			}
		}

		if scheduled {
			if delays == nil {
				delays = policy.BackOff()
			}
			delay := delays.NextBackOff()
			if delay == backoff.Stop {
				return nil, a.lastError()
			}
			nextAttempt = time.Now().Add(delay)
		}
	}
	return nil, a.interrupted()
}

// attemptUntilKnown makes an attempt, with its free repeats, and records how it went.
func (a *acquisition) attemptUntilKnown() outcome {
	for ; ; a.repeats++ {
		began := time.Now()
		out := a.attempt()
		if out.grant != nil || errors.Is(out.err, errInterrupted) {
			return out
		}
		a.last = out
		if out.err == nil {
			a.outageEnds = time.Time{}
			a.courtesy.note(out.holders[0], a.ttl)
			return out
		}
		if a.outageEnds.IsZero() {
			a.outageEnds = began.Add(a.ttl)
		}
		if a.repeats == freeRepeats || !protocol.Unanswered(out.err) || a.outageTooLong() {
			return out
		}
	}
}

// lastTry leaves the last attempt of an outage a little time for its reply.
func (a *acquisition) lastTry() time.Time { return a.outageEnds.Add(-a.ttl / 10) }

func (a *acquisition) outageTooLong() bool { return passed(a.lastTry()) }

// withinOutage cuts a deadline short, so that failures last a TTL at most.
func (a *acquisition) withinOutage(deadline time.Time) time.Time {
	if a.outageEnds.IsZero() {
		return deadline
	}
	return earlier(deadline, a.outageEnds)
}

// pause sleeps until there is a reason to try again, or the context ends.
func (a *acquisition) pause(nextAttempt time.Time) {
	until := nextAttempt
	var wakeUp <-chan struct{}
	if a.last.err != nil {
		until = earlier(until, a.lastTry())
	}
	if a.waiter.isBlocked() {
		a.client.conn.Listen()
		wakeUp, until = a.waiter.woken, earlier(until, a.waiter.checkInAt)
	}

	a.client.await(wakeUp, a.ctx.Done(), until)
}

func (a *acquisition) lastError() error {
	if a.last.err != nil {
		return failure(a.last.err)
	}
	busy := &BusyError{Attempts: a.attempts}
	for _, h := range a.last.holders[:min(len(a.last.holders), maxHolders)] {
		busy.Holders = append(busy.Holders, holderFrom(h))
	}
	return busy
}

func (a *acquisition) interrupted() error {
	why := interruption(a.ctx)
	switch {
	case errors.Is(why, ErrClosed) && a.client.closing.Err() != nil:
		return ErrClosed
	case a.last.err != nil || a.last.holders != nil:
		return fmt.Errorf("%w: %w", a.lastError(), why)
	case a.attempts > 0 && errors.Is(a.ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("%w: no reply yet: %w", ErrUnavailable, why)
	}
	return fmt.Errorf("lease: %w", why)
}

func (a *acquisition) cleanUp() {
	if a.rollback != nil {
		a.rollback.finishInBackground()
	}
	if a.waiter != nil {
		a.leaveQueue()
	}
}
