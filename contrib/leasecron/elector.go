package leasecron

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasehold/leasehold/lease"
)

// An Elector is for gocron.WithDistributedElector. The first host to have a job
// due becomes the leader, and stays so until it closes its Elector or loses its
// lease. gocron asks who leads only before a run, so a job that is running when
// the lease is lost carries on, unless it watches [Elector.Lease].
//
// With an Elector set, gocron never calls a Locker, not even a job's own.
type Elector struct {
	client *lease.Client
	key    string
	skew   time.Duration
	opts   []lease.Option

	latest atomic.Pointer[lease.Lease] // apart from mu, which is held during I/O

	mu      sync.Mutex
	term    *hold // nil while another leads
	lastRun time.Time
	closed  bool
}

// NewElector returns an Elector that competes for key, with opts for its lease.
// Whatever they and the Client's defaults say, that lease is exclusive, is never
// waited for, and has no minimum or maximum hold. NewElector does no I/O.
func NewElector(c *lease.Client, key string, skew time.Duration, opts ...lease.Option) (*Elector, error) {
	if err := validate(c, key, skew, opts); err != nil {
		return nil, err
	}
	return &Elector{client: c, key: key, skew: skew, opts: electorOptions(opts)}, nil
}

// IsLeader is called by gocron before each run. It returns nil if this host
// leads, or has just taken the free key. If another leads, the error matches
// [lease.ErrBusy].
func (e *Elector) IsLeader(ctx context.Context) (err error) {
	ctx, cancel := untilTooLate(ctx, e.skew)
	defer cancel()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return fmt.Errorf("%w: %w: the Elector has resigned", lease.ErrNotGranted, lease.ErrClosed)
	}
	if e.term != nil && e.term.lease.Err() != nil {
		_ = e.term.release() // the Client has reported the loss
		e.term = nil
	}
	if e.term == nil {
		if e.term, err = tryHold(ctx, e.client, e.key, e.opts); err != nil {
			return err
		}
		e.latest.Store(e.term.lease)
	}
	e.lastRun = time.Now()
	return nil
}

// Lease returns the lease under which this host leads, or last led. It is nil
// only if the host has never led, and so never in a job. The job can watch its
// Context for a loss, and pass on its Fence, which all the leader's jobs share.
//
// Call it once, as the job begins, and do not release it. After a loss, a later
// call may return a new lease, though another host has led in between.
func (e *Elector) Lease() *lease.Lease { return e.latest.Load() }

// Close resigns. A leader first waits until the skew has passed since its last
// run began, so that a slower host does not repeat that run. The error matches
// [lease.ErrLost] if it had lost the lease.
//
// Call Close once the scheduler's Shutdown has returned nil, and before closing
// the Client. If Shutdown timed out, a job is still running: exit without
// calling Close, and the key runs out after its TTL.
func (e *Elector) Close() error {
	e.mu.Lock()
	e.closed = true
	term, resignAt := e.term, e.lastRun.Add(e.skew)
	e.mu.Unlock()
	if term == nil {
		return nil
	}
	select {
	case <-time.After(time.Until(resignAt)):
	case <-term.lease.Context().Done():
	}
	return term.release()
}
