// Package engine makes every decision about a lease: when to try, where to
// stand in line, when it is lost and how it is released. It reaches Redis only
// through a [store.Store], so it runs in virtual time as it does in real time.
// Package lease is its public face, and documents each method's contract.
package engine

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/watchdog"
)

const (
	closeGrace = 5 * time.Second

	// callbackBacklog is how far a logger or an observer may fall behind.
	callbackBacklog = 65536

	// releasers is how many leases are released at once when a context ends or
	// the Client closes. It is enough to fill the round trips.
	releasers = 2048
)

// Config describes a Client. Logger, Observer and Follow may be nil.
type Config struct {
	Defaults Settings
	Prefix   string // the store's
	Logger   *slog.Logger
	Observer func(Event)
	Follow   FollowFunc
}

// A Client takes leases.
type Client struct {
	store     store.Store
	watchdog  *watchdog.Watchdog[*heldPart]
	lobby     *lobby
	detective detective
	defaults  *Settings
	prefix    string
	logger    *slog.Logger
	observer  func(Event)
	logs      mailbox
	events    mailbox
	followed  followedCalls
	releases  mailbox
	receipts  receiptBook
	timers    sync.Pool
	spares    sync.Pool // of *acquisition, which would be half of what a call allocates

	closing    context.Context // ends when Close is called
	beginClose context.CancelFunc
	closed     chan struct{} // closed when Close stops waiting
	finished   chan struct{} // closed when Close has its result
	closeErr   error

	mu         sync.Mutex
	calls      map[*Lease]struct{} // from the first attempt until the release
	chores     int                 // clean-ups running in the background
	drained    chan struct{}       // set while Close waits for calls and chores
	unreleased error               // why a release was given up while Close waited
}

// New returns a Client that owns s. config.Defaults must be valid.
func New(s store.Store, config Config) *Client {
	c := &Client{
		store: s, defaults: &config.Defaults, prefix: config.Prefix, logger: config.Logger, observer: config.Observer,
		logs:     mailbox{workers: 1, capacity: callbackBacklog},
		events:   mailbox{workers: 1, capacity: callbackBacklog},
		followed: followedCalls{begin: config.Follow, events: mailbox{workers: 1}},
		releases: mailbox{workers: releasers},
		closed:   make(chan struct{}), finished: make(chan struct{}), calls: map[*Lease]struct{}{},
	}
	c.lobby = newLobby(c.giveBack, func(why error) { c.warn("wake-ups are denied or not supported, so waiters poll", "", why) })
	c.watchdog = watchdog.New(c.renewDue, (*heldPart).expired)
	c.closing, c.beginClose = context.WithCancel(context.Background())
	return c
}

// Defaults returns the Client's settings, which the caller must not change. It
// returns nil for a Client that did not come from New.
func (c *Client) Defaults() *Settings {
	if c == nil {
		return nil
	}
	return c.defaults
}

func (c *Client) validate() error {
	if c.Defaults() == nil {
		return Invalid("the Client did not come from New")
	}
	return nil
}

// Close ends every call, and waits for the keys to be released.
func (c *Client) Close() error {
	if err := c.validate(); err != nil {
		return err
	}
	drained := make(chan struct{})
	c.mu.Lock()
	first := c.closing.Err() == nil
	if first {
		c.beginClose()
		c.drained = drained
		c.noteIfDrained()
	}
	c.mu.Unlock()
	if first {
		c.closeErr = c.shutDown(drained)
		close(c.finished)
	}
	<-c.finished
	return c.closeErr
}

func (c *Client) shutDown(drained <-chan struct{}) error {
	grace, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	for _, l := range c.openCalls() {
		l.clientClosing()
	}

	err := c.drain(drained, grace.Done())
	close(c.closed)
	abandoned := 0
	for _, l := range c.openCalls() {
		if l.abandon() {
			abandoned++
		}
	}
	if abandoned > 0 {
		err = fmt.Errorf("%w: closed with work still running under %s; those keys will run out", ErrLost, Count(abandoned, "lease"))
	}

	c.watchdog.Close()
	c.store.Close()
	c.events.close(grace.Done())
	c.followed.events.flush(grace.Done())
	c.logs.close(grace.Done())
	return err
}

// drain waits out the grace, and longer for as long as a backlog of releases
// keeps being confirmed.
func (c *Client) drain(drained, graceOver <-chan struct{}) error {
	select {
	case <-drained:
	case <-graceOver:
	}
	before := c.openCount()
	for backlog := c.releases.busy(); backlog && !c.await(drained, nil, time.Now().Add(time.Second)); {
		after := c.openCount()
		backlog, before = after < before && c.releases.busy(), after
	}
	if !isClosed(drained) {
		return fmt.Errorf("%w: closed with releases unconfirmed after %v; those keys will run out", ErrUnavailable, closeGrace)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unreleased
}

func (c *Client) openCall(l *Lease) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Err() != nil {
		return ErrClosed
	}
	c.calls[l] = struct{}{}
	return nil
}

func (c *Client) endCall(l *Lease) {
	l.cancelCall(ErrReleased)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, l)
	c.noteIfDrained()
}

func (c *Client) openCalls() []*Lease {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.calls))
}

// openCount stays the same when a failed release moves to the background.
func (c *Client) openCount() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.calls) + c.chores
}

// inBackground runs a clean-up that outlives its call. Close waits for it, and
// it must return once c.closed is closed.
func (c *Client) inBackground(chore func()) {
	c.beginChore()
	go func() {
		defer c.endChore()
		chore()
	}()
}

func (c *Client) beginChore() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.chores++
}

func (c *Client) endChore() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.chores--
	c.noteIfDrained()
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
