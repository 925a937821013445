package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/retry"
)

const (
	// freeRepeats is how many attempts with an unknown outcome cost the policy nothing.
	freeRepeats = 2

	maxHolders = 100
)

// An acquisition makes attempts until one is granted, or it is time to give up.
type acquisition struct {
	*Settings
	client  *Client
	caller  *context.Context
	ctx     context.Context
	keys    []string
	parts   []store.Part // unless limit is set
	limit   int          // for DoSome
	outer   *Lease       // the lease that the caller's context comes from
	began   time.Time
	voucher store.Value // what the keys hold, if the call resumes a hand-off
	busy    func([]store.Holder, int) error

	delays      backoff.BackOff
	nextAttempt time.Time
	exhausted   bool // the policy allows no more
	attempts    int
	repeats     int
	doubts      int // requests given up as overtaken, since the last answer

	last       outcome   // of the last attempt that got a reply or an error
	outageEnds time.Time // set while attempts fail: when to stop trying
	waiter     *waiter   // nil for a caller that does not queue
	jumps      bool      // this attempt ignores other waiters
	waiterRoom waiter    // what waiter points to
	grant      grant     // of the latest attempt
	suspect    *suspect  // once it may be part of a deadlock
	rollback   *release  // of the last attempt, until Redis confirms it
}

// An outcome is a grant, or holders, or an error. A check-in that finds nothing
// in the way has none of them.
type outcome struct {
	grant    *grant
	holders  []store.Holder
	standing store.Standing
	err      error
}

func (a *acquisition) run(ctx context.Context) (g *grant, err error) {
	if a.Wait > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, a.began.Add(a.Wait))
		defer cancel()
	}
	a.ctx, a.nextAttempt = ctx, a.began
	if a.limit == 0 {
		a.parts = leadFirst(a.client.store.Split(a.keys))
	}
	if a.Permits > 1 { // no holder need ever stand in its way
		if err := a.refuseNesting(nil); err != nil {
			return nil, err
		}
	}
	if a.policy() != retry.Once() && !a.Resumes {
		a.waiter = newWaiter(a)
	}
	defer func() { a.cleanUp(ctx, g != nil) }()

	for ; a.ctx.Err() == nil; a.pause() {
		scheduled := passed(a.nextAttempt) // notices and check-ins do not count
		if scheduled {
			a.attempts++
		}
		// An older waiter of this Client's asks on this one's behalf, short of its last try.
		if a.last.err == nil && a.waiter.follows() && (!scheduled || a.schedule(time.Millisecond)) {
			continue
		}

		out := a.attemptUntilKnown(scheduled)
		switch {
		case out.grant != nil:
			return out.grant, nil
		case errors.Is(out.err, errInterrupted):
			return nil, a.interrupted()
		case out.err != nil && (!store.MayPass(out.err) || a.outageTooLong()):
			return nil, failure(out.err)
		case out.err == nil:
			if err := a.refuseNesting(out.holders); err != nil {
				return nil, err
			}
		}
		if scheduled && !a.schedule(0) {
			return nil, a.lastError()
		}
	}
	return nil, a.interrupted()
}

// schedule sets the time of the policy's next attempt, and reports whether there is one.
func (a *acquisition) schedule(soonest time.Duration) bool {
	if a.delays == nil {
		a.delays = a.policy().BackOff()
	}
	if !a.exhausted {
		delay := a.delays.NextBackOff()
		a.exhausted, a.nextAttempt = delay == backoff.Stop, time.Now().Add(max(delay, soonest))
	}
	return !a.exhausted
}

// attemptUntilKnown makes an attempt, with its free repeats, and records how it went.
func (a *acquisition) attemptUntilKnown(scheduled bool) outcome {
	first := time.Now()
	for a.jumps = false; ; {
		began := time.Now()
		out := a.attempt(scheduled)
		if out.grant != nil || errors.Is(out.err, errInterrupted) {
			return out
		}
		a.last = out
		if out.err == nil {
			a.outageEnds, a.doubts = time.Time{}, 0
			if a.jumps || !a.mayJump(out.holders) {
				return out
			}
			a.jumps = true
			continue
		}
		a.waiter.failed()
		if a.outageEnds.IsZero() {
			a.outageEnds = began.Add(a.TTL)
		}
		if errors.Is(out.err, errOvertaken) && !a.outageTooLong() {
			continue // the server is up and may only be slow; doubts bounds this
		}
		if a.repeats == freeRepeats || !store.WorthRepeating(out.err) || a.outageTooLong() || passed(first.Add(releasePatience)) {
			return out
		}
		a.repeats++
	}
}

// lastTry leaves the last attempt of an outage a little time for its reply.
func (a *acquisition) lastTry() time.Time { return a.outageEnds.Add(-a.TTL / 10) }

func (a *acquisition) outageTooLong() bool { return passed(a.lastTry()) }

// withinOutage cuts a deadline short, so that failures last a TTL at most.
func (a *acquisition) withinOutage(deadline time.Time) time.Time {
	if a.outageEnds.IsZero() {
		return deadline
	}
	return earlier(deadline, a.outageEnds)
}

// pause sleeps until there is a reason to try again, or the context ends.
func (a *acquisition) pause() {
	until := a.nextAttempt
	if a.last.err != nil {
		until = earlier(until, a.lastTry())
	}
	if a.waiter == nil || !a.waiter.blocked {
		a.client.await(nil, a.ctx.Done(), until)
		return
	}
	a.watchForDeadlock()
	a.client.store.Listen(a.waiter.blocker.Key, a.client.lobby)
	for {
		signal, due := a.client.lobby.nextTurn(a.waiter, until)
		if passed(due) || !a.client.await(signal, a.ctx.Done(), due) {
			return
		}
	}
}

func (a *acquisition) lastError() error {
	if a.last.err != nil {
		return failure(a.last.err)
	}
	return a.busy(a.last.holders[:min(len(a.last.holders), maxHolders)], a.attempts)
}

func (a *acquisition) interrupted() error {
	if err := a.deadlocked(); err != nil {
		return err
	}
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

func (a *acquisition) cleanUp(ctx context.Context, granted bool) {
	if a.ctx = ctx; a.suspect != nil {
		a.client.detective.dismiss(a.suspect)
	}
	if a.Resumes && !granted {
		a.forfeit()
	}
	if a.rollback != nil {
		a.rollback.finishInBackground()
	}
	if a.waiter != nil {
		a.leaveLine(granted)
	}
}
