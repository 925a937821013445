package lease

import (
	"context"

	"github.com/leasehold/leasehold/internal/engine"
)

// Do takes all of keys or none, calls work on the caller's goroutine, and
// releases the keys when work returns or panics. While a key is busy, Do waits
// until ctx ends, unless [WithWait], [NoWait] or [WithRetry] sets a limit.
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
	return c.do(ctx, engine.Call{Keys: keys}, work, opts)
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
// says.
//
// Another worker may have finished with a candidate since you listed it, so
// check under the lease that it still needs work.
func (c *Client) DoSome(ctx context.Context, candidates []string, limit int, work func(context.Context, *Lease) error, opts ...Option) error {
	return c.do(ctx, engine.Call{Keys: candidates, Some: true, Limit: limit}, work, opts)
}

// Acquire takes every one of keys or none, and fails as [Client.Do] does. The
// lease is renewed until [Lease.Release] is called or ctx ends.
//
// When ctx ends, the keys are released at once, whether or not the caller has
// stopped working. So do not pass a timeout that is meant only for the wait:
// use [WithWait]. Prefer Do, which releases only after the work has returned.
func (c *Client) Acquire(ctx context.Context, keys []string, opts ...Option) (*Lease, error) {
	return c.acquire(ctx, engine.Call{Keys: keys}, opts)
}

func (c *Client) do(ctx context.Context, call engine.Call, work func(context.Context, *Lease) error, opts []Option) error {
	call.Scoped, call.HasWork = true, work != nil
	l, err := c.acquire(ctx, call, opts)
	if err != nil {
		return err
	}
	return l.core().Run(func(ctx context.Context) error { return work(ctx, l) })
}

func (c *Client) acquire(ctx context.Context, call engine.Call, opts []Option) (*Lease, error) {
	call.Settings, call.Busy = withOptions(c.core().Defaults(), opts), newBusyError
	l, err := c.core().Acquire(ctx, call)
	return (*Lease)(l), err
}
