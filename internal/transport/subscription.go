package transport

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	firstReconnect   = 50 * time.Millisecond
	slowReconnect    = 2 * time.Second
	refusedReconnect = time.Minute

	pingAfter = 2 * time.Second
)

// A Subscriber hears one channel, on any number of nodes at once. Its methods
// must not block.
type Subscriber interface {
	// Live means that what was published until now may have been missed.
	Live()
	Message(payload string)
	// Refused is given each failure, and reports whether it will last.
	Refused(error) bool
}

// Subscribe sees to it that there is a subscription on the primary that has
// key, which some task must have reached. Every call must give the same channel
// and s. A subscription lasts until Close, or until it fails on a node that no
// longer has the key.
func (c *Conn) Subscribe(key, channel string, s Subscriber) {
	node, err := c.wire.NodeFor(c.prefix + key)
	if err != nil {
		return
	}
	if _, has := c.subscribed.LoadOrStore(node, nil); !has {
		go c.keepSubscribed(node, key, channel, s)
	}
}

func (c *Conn) keepSubscribed(node Node, key, channel string, s Subscriber) {
	defer c.subscribed.Delete(node)
	pause := firstReconnect
	live := func() {
		pause = firstReconnect
		s.Live()
	}
	for ; ; pause = min(2*pause, slowReconnect) {
		failure := node.Subscribe(c.ctx, channel, live, s.Message)
		if c.ctx.Err() != nil {
			return
		}
		if owner, err := c.wire.NodeFor(c.prefix + key); err != nil || owner != node {
			return
		}
		if s.Refused(failure) {
			pause = refusedReconnect
		}
		select {
		case <-time.After(pause):
		case <-c.ctx.Done():
			return
		}
	}
}

// Subscribe reads the connection directly, since PubSub.Channel hides both
// reconnections and denials.
func (n *clientNode) Subscribe(ctx context.Context, channel string, live func(), message func(string)) error {
	n.countListeners(1)
	defer n.countListeners(-1)
	sub := n.client.Subscribe(ctx, channel)
	defer sub.Close()
	defer context.AfterFunc(ctx, func() { _ = sub.Close() })()

	patience := pingAfter
	if n.client.Options().ReadTimeout < 0 {
		patience = noDeadline
	}
	for pinged := false; ; {
		received, err := sub.ReceiveTimeout(ctx, patience)
		quiet := errors.Is(err, os.ErrDeadlineExceeded)
		if quiet && !pinged {
			err = sub.Ping(ctx)
		}
		if err != nil {
			return err
		}
		pinged = quiet
		switch received := received.(type) {
		case *redis.Subscription:
			live()
		case *redis.Message:
			message(received.Payload)
		}
	}
}
