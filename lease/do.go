package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

var errPanicked = errors.New("lease: the call panicked")

// Do takes all of keys or none, calls work on the caller's goroutine, and
// releases the keys when work returns or panics. While a key is busy, Do waits
// until ctx ends, unless [WithWait], [NoWait], [WithRetry] or [WithMinHold] sets
// a limit. It also gives up once Redis has been unavailable for a whole TTL.
//
// work must stop when its context ends, which happens when ctx ends, the Client
// is closed or the lease is lost. A cancel does not end the lease: the keys
// stay renewed until work returns. So work can still save a last checkpoint
// under [Lease.Context].
//
// If the keys were not granted, work is not called and no key is left locked.
// The error matches [ErrNotGranted], and its cause: [ErrBusy] if the last
// attempt found a key taken, or [ErrUnavailable] if Redis could not serve it.
// If ctx ended the wait, it matches ctx's error as well.
//
// Otherwise Do returns work's error. If the lease was lost before the release,
// the result matches [ErrLost], even if work returned nil, and it matches
// [context.Canceled] only if ctx itself was cancelled. A release that Redis did
// not confirm is logged and not returned, so that nobody repeats a finished
// job. The result never matches ErrNotGranted, even if work returned the error
// of another call.
func (c *Client) Do(ctx context.Context, keys []string, work func(context.Context, *Lease) error, opts ...Option) error {
	return c.do(ctx, call{keys: keys, opts: opts}, work)
}

// Call is [Client.Do] for work that returns a value. It returns that value even
// with an error, and the zero value if work was never called.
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

// DoSome is [Client.Do] for work that can use any of the candidates. It takes
// the first ones that are free, at least one and at most limit, and
// [Lease.Keys] says which. It waits only while none is free. It then stands in
// line for up to 64 candidates, and tries the others as often as [WithRetry]
// says. Of more than 1,000, it tries all at first, and then a part each time:
// about 1,500 a second, or 250 if they are shared or spread over a cluster.
//
// Another worker may have finished with a candidate since you listed it, so
// check under the lease that it still needs work.
func (c *Client) DoSome(ctx context.Context, candidates []string, limit int, work func(context.Context, *Lease) error, opts ...Option) error {
	some := call{keys: candidates, opts: opts, limit: limit}
	if limit < 1 {
		some.invalid = invalid("the limit must be at least 1, not %d", limit)
	}
	return c.do(ctx, some, work)
}

// Acquire takes every one of keys or none, and fails as [Client.Do] does. The
// lease is renewed until [Lease.Release] is called or ctx ends.
//
// When ctx ends, the keys are released at once, whether or not the caller has
// stopped working. So do not pass a timeout that is meant only for the wait:
// use [WithWait]. Prefer Do, which releases only after the work has returned.
func (c *Client) Acquire(ctx context.Context, keys []string, opts ...Option) (*Lease, error) {
	return c.acquire(ctx, call{keys: keys, opts: opts})
}

// A call is a caller's arguments, not yet checked.
type call struct {
	keys    []string
	opts    []Option
	limit   int
	scoped  bool
	invalid error // a fault in another argument
}

func (c *Client) do(ctx context.Context, args call, work func(context.Context, *Lease) error) (err error) {
	args.scoped = true
	if work == nil {
		args.invalid = invalid("the work is nil")
	}
	l, err := c.acquire(ctx, args)
	if err != nil {
		return err
	}
	defer func() { // also after a panic
		closed := errors.Is(context.Cause(&l.call), ErrClosed)
		err = result(ctx, err, l.Release(), closed)
	}()
	return work(&l.call, l)
}

// acquire returns a held lease, or tells the observers why not.
func (c *Client) acquire(ctx context.Context, args call) (granted *Lease, err error) {
	if err := c.validate(); err != nil {
		return nil, notGranted{err}
	}
	s := withOptions(c.defaults, args.opts)
	observers, values := c.core.report.begin(ctx, s.name)
	a := &acquisition{request: request{settings: s, core: c.core, limit: args.limit, began: time.Now()}, searcher: c.searcher}
	var l *Lease
	defer func() { // also if a caller's BackOff panics
		if granted != nil {
			return
		}
		err = notGranted{cmp.Or(err, errPanicked)}
		c.core.report.tell(observers, Event{Kind: Refused, Name: s.name, KeyCount: a.keyCount(), Attempts: a.tries.counted, Waited: time.Since(a.began), Err: err})
		if l != nil {
			l.closeCall() // last, so that Close waits for the event
		}
	}()

	if err = s.validate(); err != nil {
		return nil, err
	}
	if err = a.setKeys(args.keys); err != nil {
		return nil, err
	}
	switch {
	case ctx == nil:
		return nil, invalid("the context is nil")
	case args.invalid != nil:
		return nil, args.invalid
	}

	if l, err = c.calls.open(ctx, values, &Lease{core: c.core, settings: s, observers: observers, scoped: args.scoped}); err != nil {
		return nil, err
	}
	a.outer = l.outer
	start := func(g *grant) bool { return l.start(g, c.watchdog, a.began, a.tries.counted) }
	for {
		g, err := a.run(l.call.Context)
		if errors.Is(err, store.ErrSplitAgain) {
			g, err = a.run(l.call.Context)
		}
		if err != nil {
			return nil, err
		}
		if start(g) || a.startOverlooked(l.call.Context, g, start) {
			return l, nil
		}
	}
}

// result is what Do returns once the work has run.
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
