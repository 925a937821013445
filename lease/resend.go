package lease

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

const (
	// A caller waits for a release this long, or through this many failures.
	releasePatience = 4500 * time.Millisecond
	releaseFailures = 4

	firstResendPause = 5 * time.Millisecond
	maxResendPause   = time.Second
)

var errNoReply = errors.New("no reply")

// A sendFunc frees one token's keys, or swaps their token. The token check makes it harmless to repeat.
type sendFunc func(ctx context.Context, by time.Time, parts []store.Part) []store.ReleaseResult

func releases(s server, r store.ReleaseRequest) sendFunc {
	return func(ctx context.Context, by time.Time, parts []store.Part) []store.ReleaseResult {
		return s.Release(ctx, by, r, parts)
	}
}

func handOffs(s server, r store.HandOffRequest) sendFunc {
	return func(ctx context.Context, by time.Time, parts []store.Part) []store.ReleaseResult {
		return s.HandOff(ctx, by, r, parts)
	}
}

func swaps(s server, r store.SwapRequest) sendFunc {
	r.Repeatable = true
	return func(ctx context.Context, by time.Time, parts []store.Part) (results []store.ReleaseResult) {
		for _, swapped := range s.Swap(ctx, by, r, parts) {
			results = append(results, store.ReleaseResult{Outcome: swapped.Outcome, Gone: swapped.Gone})
		}
		return results
	}
}

// A resender sends a request until Redis has confirmed every part. One goroutine uses it at a time.
type resender struct {
	pending  *pending
	send     sendFunc
	parts    []store.Part    // not yet confirmed
	giveUpAt time.Time       // when the keys have run out anyway
	caller   context.Context // if set, go-redis hooks see its values in the background too
	optional bool            // it only leaves lines, so its failure is nobody's concern

	failures int
	err      error  // why parts are left
	gone     string // a key that was found not to have the token
}

// newResender is for keys that last for life at most.
func newResender(p *pending, send sendFunc, parts []store.Part, life time.Duration) *resender {
	if staged(parts) {
		parts = slices.Concat(parts[1:], parts[:1])
	}
	return &resender{pending: p, send: send, parts: parts, giveUpAt: time.Now().Add(life), err: errNoReply}
}

func (r *resender) confirmed() bool { return len(r.parts) == 0 }

// over reports whether there is nothing left worth trying. Even a denial may be
// lifted while the keys are still ours, but Close does not wait for that.
func (r *resender) over() bool {
	if r.confirmed() || passed(r.giveUpAt) {
		return true
	}
	return !store.MayPass(r.err) && (r.optional || r.pending.closing.Err() != nil)
}

// roundEnds bounds how long a silent shard holds up the repeats for the others.
func (r *resender) roundEnds() time.Time { return earlier(time.Now().Add(releasePatience), r.giveUpAt) }

// round sends each part that is left once.
func (r *resender) round(ctx context.Context, by time.Time) {
	var results []store.ReleaseResult
	if last := len(r.parts) - 1; r.failures == 0 && staged(r.parts) {
		results = r.send(ctx, by, r.parts[:last])
		results = append(results, r.send(ctx, by, r.parts[last:])...)
	} else {
		results = r.send(ctx, by, r.parts)
	}

	r.parts = nil
	var err error
	for _, result := range results {
		r.gone = cmp.Or(r.gone, result.Gone)
		if result.Err == nil {
			continue
		}
		r.parts = append(r.parts, result.Part)
		cause := result.Err
		if errors.Is(cause, store.ErrWithdrawn) {
			cause = errNoReply
		}
		if err == nil || !store.MayPass(err) { // it goes on while there is hope for any part
			err = cause
		}
	}
	if err != nil {
		r.err = err
		r.failures++
	}
}

func (r *resender) nextRound() time.Time {
	pause := min(firstResendPause<<min(r.failures-1, 16), maxResendPause)
	return time.Now().Add(pause)
}

// try works on the caller's goroutine, for as long as a caller waits.
func (r *resender) try(ctx context.Context) {
	by := r.roundEnds()
	for !r.confirmed() {
		r.round(ctx, by)
		if r.over() || r.failures == releaseFailures {
			return
		}
		next := r.nextRound()
		if !next.Before(by) {
			return
		}
		sleepUntil(ctx, next)
	}
}

// finish works until it is over, or ctx ends. It offers each failure to failed, which may be nil.
func (r *resender) finish(ctx context.Context, failed chan<- error) {
	for !r.over() && ctx.Err() == nil {
		r.round(ctx, r.roundEnds())
		if r.over() {
			break
		}
		select {
		case failed <- r.err:
		default:
		}
		sleepUntil(ctx, earlier(r.nextRound(), r.giveUpAt))
	}
	if !r.confirmed() && !r.optional && !passed(r.giveUpAt) {
		r.pending.noteUnreleased(r.err)
	}
}

// A cleanUp is a resender at work in the background. A nil one has ended.
type cleanUp struct {
	ended  chan struct{}
	failed chan error
}

// inBackground finishes whatever is left. It returns once that has begun, so that
// the caller's next request does not go first.
func (r *resender) inBackground() *cleanUp {
	if r.over() { // given up now, so that no later Close reports it
		r.finish(r.pending.closed, nil)
		return nil
	}
	c := &cleanUp{ended: make(chan struct{}), failed: make(chan error, 1)}
	begun := make(chan struct{})
	r.pending.inBackground(func(ctx context.Context) {
		defer close(c.ended)
		if r.caller != nil {
			ctx = &withValues{Context: ctx, values: r.caller, plain: ctx}
		}
		close(begun)
		r.finish(ctx, c.failed)
	})
	<-begun
	return c
}

// wait returns nil if c has ended. It gives up when ctx ends, at a deadline, or after some failures.
func (c *cleanUp) wait(ctx context.Context, deadline time.Time, failures int) error {
	if c == nil {
		return nil
	}
	limit, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	err := errNoReply
	for ; failures > 0 && limit.Err() == nil; failures-- {
		select {
		case <-c.ended:
			return nil
		case err = <-c.failed:
		case <-limit.Done():
		}
	}
	select {
	case <-c.ended:
		return nil
	default:
		return err
	}
}
