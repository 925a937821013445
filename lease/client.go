package lease

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/protocol"
	"github.com/leasehold/leasehold/watchdog"
)

const closeGrace = 5 * time.Second

// A Client takes leases. It is safe for concurrent use, and one is enough for
// a process: its calls share round trips, a watchdog and a subscription.
type Client struct {
	conn     *protocol.Conn
	watchdog *watchdog.Watchdog[*heldPart]
	defaults *settings
	logger   *slog.Logger
	observer func(Event)
	logs     mailbox
	events   mailbox
	timers   sync.Pool

	closing    context.Context // ends when Close is called
	beginClose context.CancelFunc
	closed     chan struct{} // closed when Close stops waiting
	close      func() error

	mu         sync.Mutex
	calls      map[*call]struct{}
	chores     int           // clean-ups running in the background
	drained    chan struct{} // set while Close waits for calls and chores
	unreleased error         // why a release was given up while Close waited
}

// A call is one Do or Acquire, from its first attempt until its release.
type call struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	lease  atomic.Pointer[Lease]
}

// New returns a Client for a *redis.Client, which may be a Sentinel failover
// client, or a *redis.ClusterClient. It does no I/O. rdb stays the caller's:
// close it after the Client. The only error is [ErrInvalid].
func New(rdb redis.UniversalClient, opts ...ClientOption) (*Client, error) {
	s, err := newClientSettings(opts)
	if err != nil {
		return nil, err
	}
	c := &Client{defaults: &s.settings, logger: s.logger, observer: s.observer, closed: make(chan struct{}), calls: map[*call]struct{}{}}
	c.conn, err = protocol.New(rdb, s.prefix, func(msg string, err error) { c.warn(msg, "", serverError{err}) })
	if err != nil {
		return nil, invalid("%w", err)
	}
	c.watchdog = watchdog.New(c.renew, (*heldPart).expired)
	c.closing, c.beginClose = context.WithCancel(context.Background())
	c.close = sync.OnceValue(c.shutDown)
	return c, nil
}

// validate refuses a nil or zero Client.
func (c *Client) validate() error {
	if c == nil || c.conn == nil {
		return invalid("the Client did not come from New")
	}
	return nil
}

// Close cancels every waiter and lease with [ErrClosed], and waits up to 5 s
// for work to return and for keys to be released. Work that is still running
// then loses its lease, and Close's error matches [ErrLost]. If Redis did not
// confirm a release, it matches [ErrUnavailable]. Either way those keys run
// out within their TTL. Close is idempotent, and does not close the Redis client.
func (c *Client) Close() error {
	if err := c.validate(); err != nil {
		return err
	}
	return c.close()
}

func (c *Client) shutDown() error {
	grace, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()

	drained := make(chan struct{})
	c.mu.Lock()
	c.beginClose()
	c.drained = drained
	c.noteIfDrained()
	c.mu.Unlock()
	for _, call := range c.openCalls() {
		call.cancel(ErrClosed)
	}

	var err error
	select {
	case <-drained:
		c.mu.Lock()
		err = c.unreleased
		c.mu.Unlock()
	case <-grace.Done():
		err = fmt.Errorf("%w: closed with releases unconfirmed after %v; those keys will run out", ErrUnavailable, closeGrace)
	}
	close(c.closed)
	abandoned := 0
	for _, call := range c.openCalls() {
		if l := call.lease.Load(); l != nil && l.abandon() {
			abandoned++
		}
	}
	if abandoned > 0 {
		err = fmt.Errorf("%w: closed with work still running under %s; those keys will run out", ErrLost, count(abandoned, "lease"))
	}

	c.watchdog.Close()
	c.conn.Close()
	c.events.close(grace.Done())
	c.logs.close(grace.Done())
	return err
}

func (c *Client) openCall(ctx context.Context) (*call, error) {
	opened := &call{}
	opened.ctx, opened.cancel = context.WithCancelCause(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Err() != nil {
		opened.cancel(ErrClosed)
		return nil, ErrClosed
	}
	c.calls[opened] = struct{}{}
	return opened, nil
}

func (c *Client) endCall(ended *call) {
	ended.cancel(ErrReleased)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, ended)
	c.noteIfDrained()
}

func (c *Client) openCalls() []*call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.calls))
}

// inBackground runs a clean-up that outlives its call. Close waits for it, and
// it must return once c.closed is closed.
func (c *Client) inBackground(chore func()) {
	c.mu.Lock()
	c.chores++
	c.mu.Unlock()
	go func() {
		chore()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.chores--
		c.noteIfDrained()
	}()
}

func (c *Client) noteUnreleased(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.drained != nil {
		c.unreleased = unavailable(err)
	}
}

func (c *Client) noteIfDrained() {
	if c.drained != nil && len(c.calls)+c.chores == 0 {
		close(c.drained)
		c.drained = nil
	}
}
