package transport

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	firstReconnect   = 50 * time.Millisecond
	slowReconnect    = 2 * time.Second
	refusedReconnect = time.Minute

	pingAfter = 2 * time.Second
)

// A Subscriber hears channels, on any number of nodes at once. Its methods must not block.
type Subscriber interface {
	// Live follows each confirmation, also after a reconnect. What was published on
	// channel until now may have been missed.
	Live(channel string)
	Message(channel, payload string)
	// Refused is given each failure, and reports whether it will last.
	Refused(error) (lasting bool)
}

// Subscribe sees to it that channel is subscribed on the primary that has key. It never
// blocks, and is cheap if there is nothing to do. Every call must give the same s. One
// connection carries all of a primary's channels, until Close, or until it fails when
// their keys have moved.
func (c *Conn) Subscribe(key, channel string, s Subscriber) {
	if !c.topology.loaded() {
		return
	}
	n, err := c.topology.nodeFor(c.prefix, key)
	if err == nil && n.channels.add(channel, key) {
		go c.keepSubscribed(&subscription{node: n, subscriber: s, pause: firstReconnect})
	}
}

type subscription struct {
	node       *node
	subscriber Subscriber
	pause      time.Duration // before the next connection
}

func (c *Conn) keepSubscribed(sub *subscription) {
	moved := func(key string) bool {
		owner, err := c.topology.nodeFor(c.prefix, key)
		return err != nil || owner != sub.node
	}
	for ; ; sub.pause = min(2*sub.pause, slowReconnect) {
		failure := sub.serve(c.ctx)
		if c.ctx.Err() != nil || sub.node.channels.drop(moved) {
			return
		}
		if failure != nil && sub.subscriber.Refused(failure) {
			sub.pause = refusedReconnect
		}
		select {
		case <-time.After(sub.pause):
		case <-c.ctx.Done():
			return
		}
	}
}

// serve uses one connection until it fails, or is superseded, which is no error.
func (sub *subscription) serve(ctx context.Context) error {
	var s *socket
	var pubsub *redis.PubSub
	first := sub.node.channels.since(0)[0]
	err := sub.node.admitted(func() (err error) {
		if s, err = sub.node.server.connect(ctx); err != nil {
			return err
		}
		pubsub = s.client.Subscribe(ctx)
		return pubsub.Subscribe(ctx, first) // makes the handshake
	})
	if s == nil {
		return err
	}
	defer s.close()
	defer pubsub.Close()
	if err != nil {
		return err
	}

	var adder sync.WaitGroup
	defer adder.Wait()
	defer s.wire.hangUp()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	adder.Go(func() { sub.addChannels(ctx, pubsub) })
	return sub.listen(ctx, s, pubsub)
}

// addChannels follows the first. It names one channel in each command,
// since some services keep channels in slots.
func (sub *subscription) addChannels(ctx context.Context, pubsub *redis.PubSub) {
	for asked := 1; ; {
		for _, channel := range sub.node.channels.since(asked) {
			if pubsub.Subscribe(ctx, channel) != nil {
				return // listen fails too
			}
			asked++
		}
		select {
		case <-sub.node.channels.added:
		case <-ctx.Done():
			return
		}
	}
}

// listen reads the connection directly, since PubSub.Channel hides both reconnections and denials.
func (sub *subscription) listen(ctx context.Context, s *socket, pubsub *redis.PubSub) error {
	for pinged := false; ; {
		received, err := pubsub.ReceiveTimeout(ctx, pingAfter)
		quiet := errors.Is(err, os.ErrDeadlineExceeded)
		if quiet && !pinged {
			err = pubsub.Ping(ctx)
		}
		if err != nil {
			return err
		}
		pinged = quiet
		switch received := received.(type) {
		case *redis.Subscription:
			sub.pause = firstReconnect
			sub.subscriber.Live(received.Channel)
		case *redis.Message:
			sub.subscriber.Message(received.Channel, received.Payload)
		}
		if sub.node.server.superseded(s, time.Now()) {
			return nil
		}
	}
}
