package lease

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Do takes every one of keys or none, runs work under the lease, and releases it.
//
// work's context ends when ctx does, or when the lease is lost, and work must
// then stop. After a cancel the keys stay renewed until work returns or panics.
// Meanwhile [Lease.Context] and [Lease.Err] report only a loss, so a last
// checkpoint can run under them.
//
// Do returns work's error. It also matches [ErrLost] if the lease was lost
// before work returned, or the release found a key that was no longer ours, and
// then it matches [context.Canceled] only if ctx was cancelled. If only the
// release failed, that is logged and not returned, so that nobody repeats a
// finished job.
//
// If the keys were not granted, work is not called, no key is left behind, and
// the last attempt decides between [ErrBusy] and [ErrUnavailable]. If ctx ended
// the wait, the error matches ctx's error as well.
func (c *Client) Do(ctx context.Context, keys []string, work func(context.Context, *Lease) error, opts ...Option) error {
	return c.do(ctx, request{keys: keys, opts: opts, work: work, scoped: true})
}

// Call is [Client.Do] for work that returns a value. It returns that value
// even with an error.
func Call[T any](ctx context.Context, c *Client, keys []string, work func(context.Context, *Lease) (T, error), opts ...Option) (T, error) {
	var value T
	var keepValue func(context.Context, *Lease) error
	if work != nil {
		keepValue = func(ctx context.Context, l *Lease) (err error) {
			value, err = work(ctx, l)
			return err
		}
	}
	err := c.Do(ctx, keys, keepValue, opts...)
	return value, err
}

// DoSome is [Client.Do] on the first free candidates, at least one and at most
// limit. [Lease.Keys] says which. It tries again, under the policy, only while
// none is free, and it takes no place in the wait queue.
//
// Another worker may have finished with a candidate since it was listed, so
// check under the lease that it still needs work.
func (c *Client) DoSome(ctx context.Context, candidates []string, limit int, work func(context.Context, *Lease) error, opts ...Option) error {
	return c.do(ctx, request{keys: candidates, opts: opts, work: work, scoped: true, some: true, limit: limit})
}

// Acquire takes every one of keys or none, and fails as [Client.Do] does. The
// lease is renewed until [Lease.Release] is called or ctx ends.
//
// When ctx ends, the keys are released at once, whether or not the caller has
// stopped working. So do not pass a timeout that is meant only for the wait:
// use [WithWait]. Prefer Do, which releases only after the work has returned.
func (c *Client) Acquire(ctx context.Context, keys []string, opts ...Option) (*Lease, error) {
	return c.acquire(ctx, request{keys: keys, opts: opts})
}

type request struct {
	keys   []string
	opts   []Option
	scoped bool // the lease lasts until work returns
	work   func(context.Context, *Lease) error
	some   bool // any limit of the keys will do
	limit  int
}

func (c *Client) do(ctx context.Context, r request) (err error) {
	l, err := c.acquire(ctx, r)
	if err != nil {
		return err
	}
	defer func() { // also after a panic
		closed := errors.Is(context.Cause(l.call.ctx), ErrClosed)
		err = result(ctx, err, l.Release(), closed)
	}()
	return r.work(l.mark(l.call.ctx), l)
}

func result(ctx context.Context, workErr, releaseErr error, closed bool) error {
	err := workErr
	if closed && err != nil {
		err = alongWith(ErrClosed, err)
	}
	if !errors.Is(releaseErr, ErrLost) {
		return err
	}
	err = alongWith(releaseErr, err)
	if errors.Is(err, context.Canceled) && !errors.Is(ctx.Err(), context.Canceled) {
		return notCancelled{err}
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

// acquire returns a lease, which then owns the call, or reports the refusal.
func (c *Client) acquire(ctx context.Context, r request) (l *Lease, err error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	var call *call
	a := acquisition{client: c, limit: r.limit, began: time.Now()}
	defer func() { // also if a caller's BackOff panics
		if err != nil {
			c.observe(Event{Kind: Refused, Name: a.name, KeyCount: len(a.keys), Attempts: a.attempts, Waited: time.Since(a.began), Err: err})
		}
		if l == nil && call != nil {
			c.endCall(call) // last, so that Close waits for the event
		}
	}()

	if a.settings, err = c.defaults.with(r.opts); err != nil {
		return nil, err
	}
	if a.keys, err = distinctKeys(r.keys); err != nil {
		return nil, err
	}
	switch {
	case ctx == nil:
		return nil, invalid("the context is nil")
	case r.scoped && r.work == nil:
		return nil, invalid("the work is nil")
	case r.some && r.limit < 1:
		return nil, invalid("the limit must be at least 1, not %d", r.limit)
	}

	if call, err = c.openCall(ctx); err != nil {
		return nil, err
	}
	a.outer = enclosingLease(ctx)
	g, err := a.run(call.ctx)
	if err != nil {
		return nil, err
	}
	return startLease(ctx, call, &a, g, r.scoped), nil
}
