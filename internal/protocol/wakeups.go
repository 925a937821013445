package protocol

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// CheckInEvery keeps a queue entry, which lasts two seconds, alive through
	// one missed check-in.
	CheckInEvery = 700 * time.Millisecond

	// unstamped stands in for the server's time, and sorts after every real one.
	unstamped      = "9999999999999999"
	clientIDLength = 16

	pingAfter       = 2 * time.Second
	firstReconnect  = 50 * time.Millisecond
	slowReconnect   = 2 * time.Second
	deniedReconnect = time.Minute
)

// A Ticket is a waiter's place in line: the server's time when it first
// queued, then an id for its client and one for itself.
type Ticket string

// Stamped reports whether the ticket has ever joined a queue.
func (t Ticket) Stamped() bool { return t != "" && !strings.HasPrefix(string(t), unstamped) }

// wakeups hands the messages of one subscription to a Conn's waiters.
type wakeups struct {
	clientID string
	warn     func(msg string, err error)
	listen   sync.Once

	mu      sync.Mutex
	serial  uint64
	waiters map[string]chan struct{}
}

func (w *wakeups) init(warn func(string, error)) {
	w.clientID, w.warn, w.waiters = rand.Text()[:clientIDLength], warn, map[string]chan struct{}{}
}

// Enrol returns a new, unstamped ticket, and a channel that hints when its key
// may have become available. Hints can be spurious or lost. End with Dismiss.
func (c *Conn) Enrol() (Ticket, <-chan struct{}) {
	w := &c.wakeups
	woken := make(chan struct{}, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.serial++
	ticket := Ticket(unstamped + w.clientID + strconv.FormatUint(w.serial, 36))
	w.waiters[ticket.serial()] = woken
	return ticket, woken
}

func (t Ticket) serial() string { return string(t[min(len(t), len(unstamped)+clientIDLength):]) }

// Dismiss undoes Enrol. It does not leave the queue.
func (c *Conn) Dismiss(t Ticket) {
	c.wakeups.mu.Lock()
	defer c.wakeups.mu.Unlock()
	delete(c.wakeups.waiters, t.serial())
}

// Listen opens the Conn's one subscription, in the background, if it has none.
// It is kept until Close.
func (c *Conn) Listen() {
	c.wakeups.listen.Do(func() { go c.subscribeUntilClosed() })
}

func (c *Conn) subscribeUntilClosed() {
	for pause := firstReconnect; ; pause = min(2*pause, slowReconnect) {
		wasLive, err := c.subscribe()
		if wasLive {
			pause = firstReconnect
		}
		if Denied(err) {
			c.wakeups.warn("wake-ups are denied, so waiters poll", err)
			pause = deniedReconnect
		}
		select {
		case <-time.After(pause):
		case <-c.ctx.Done():
			return
		}
	}
}

// subscribe serves one connection until it fails. It reads the subscription
// directly, since PubSub.Channel hides both reconnections and denials.
func (c *Conn) subscribe() (wasLive bool, err error) {
	sub := c.rdb.Subscribe(c.ctx, WakeChannel(c.layout.prefix, c.wakeups.clientID))
	defer sub.Close()
	defer context.AfterFunc(c.ctx, func() { _ = sub.Close() })()

	for pinged := false; ; {
		message, err := sub.ReceiveTimeout(c.ctx, pingAfter)
		quiet := errors.Is(err, os.ErrDeadlineExceeded)
		if quiet && !pinged {
			err = sub.Ping(c.ctx)
		}
		if err != nil {
			return wasLive, err
		}
		pinged = quiet
		switch message := message.(type) {
		case *redis.Subscription:
			wasLive = true
			c.wakeups.wakeAll() // whatever was published until now is lost
		case *redis.Message:
			c.wakeups.wake(message.Payload)
		}
	}
}

func (w *wakeups) wake(serial string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	hint(w.waiters[serial])
}

func (w *wakeups) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, woken := range w.waiters {
		hint(woken)
	}
}

func hint(woken chan<- struct{}) {
	select {
	case woken <- struct{}{}:
	default:
	}
}
