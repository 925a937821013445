package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// A Call asks for a lease.
type Call struct {
	Keys     []string
	Settings *Settings // not yet validated
	Some     bool      // any Limit of the keys will do
	Limit    int
	Busy     func(holders []store.Holder, attempts int) error // makes the error for a refusal

	// Scoped means that [Lease.Run] will release the lease, not the end of the context.
	Scoped, HasWork bool
}

// Run runs the work under l, which came from a scoped call, and releases it.
func (l *Lease) Run(work func(context.Context) error) (err error) {
	defer func() { // also after a panic
		closed := errors.Is(context.Cause(&l.call), ErrClosed)
		err = result(l.caller, err, l.Release(), closed)
	}()
	return work(&l.call)
}

func result(ctx context.Context, workErr, releaseErr error, closed bool) error {
	err := without(ErrNotGranted, workErr) // which would be an inner call's
	if closed && err != nil {
		err = alongWith(ErrClosed, err)
	}
	if !errors.Is(releaseErr, ErrLost) {
		return err
	}
	err = alongWith(releaseErr, err)
	if !errors.Is(ctx.Err(), context.Canceled) {
		return without(context.Canceled, err)
	}
	return err
}

func alongWith(reason, workErr error) error {
	switch {
	case workErr == nil:
		return reason
	case errors.Is(workErr, reason):
		return workErr
	}
	return fmt.Errorf("%w; the work returned: %w", reason, workErr)
}

// Acquire returns a lease, or reports the refusal.
func (c *Client) Acquire(ctx context.Context, call Call) (granted *Lease, err error) {
	if err := c.validate(); err != nil {
		return nil, notGranted{err}
	}
	var l *Lease
	f := c.follow(ctx, call.Settings.Name)
	a, reused := c.spares.Get().(*acquisition)
	if !reused {
		a = new(acquisition)
	}
	*a = acquisition{Settings: call.Settings, client: c, limit: call.Limit, busy: call.Busy, began: time.Now()}
	defer func() { // also if a caller's BackOff panics
		if granted == nil {
			err = notGranted{cmp.Or(err, errPanicked)}
			c.observe(f, Event{Kind: Refused, Name: a.Name, KeyCount: len(a.keys), Attempts: a.attempts, Waited: time.Since(a.began), Err: err})
		}
		if granted == nil && l != nil {
			c.endCall(l) // last, so that Close waits for the event
		}
		*a = acquisition{}
		c.spares.Put(a)
	}()

	if a.Settings != c.defaults {
		if err = a.Validate(); err != nil {
			return nil, err
		}
	}
	if a.keys, err = distinctKeys(call.Keys); err != nil {
		return nil, err
	}
	switch {
	case ctx == nil:
		return nil, Invalid("the context is nil")
	case call.Scoped && !call.HasWork:
		return nil, Invalid("the work is nil")
	case call.Some && call.Limit < 1:
		return nil, Invalid("the limit must be at least 1, not %d", call.Limit)
	case a.Resumes:
		if err = a.redeem(); err != nil {
			return nil, err
		}
	}

	l = newLease(ctx, c, a.Settings, call.Scoped, f)
	if err = c.openCall(l); err != nil {
		return nil, err
	}
	a.outer, a.caller = l.outer, &l.caller
	g, err := a.run(l.call.Context)
	if errors.Is(err, store.ErrSplitAgain) {
		*a = acquisition{Settings: a.Settings, client: c, keys: a.keys, limit: a.limit, busy: a.busy, began: a.began, outer: a.outer, caller: a.caller}
		g, err = a.run(l.call.Context)
	}
	if err != nil {
		return nil, err
	}
	l.start(a, g)
	return l, nil
}
