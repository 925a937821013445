package simnet

import (
	"context"
	"io"
	"slices"
	"time"
)

// A subscription is one connection to one node. As in a cluster, it hears what any node publishes.
type subscription struct {
	node    *Node
	channel string
	changed chan struct{} // holds one signal

	// The Network's mutex guards these.
	inbox    []message // by arrival
	lastSent time.Time // the arrival of the last message that no fault delayed
	broken   bool
}

type message struct {
	arrives time.Time
	payload string
}

// Subscribe serves one connection until its node goes down or ctx ends.
func (r route) Subscribe(ctx context.Context, channel string, live func(), deliver func(payload string)) error {
	l := r.link
	s, err := l.connect(ctx, r.node, channel)
	if err != nil {
		return err
	}
	defer l.disconnect(s)
	if !sleep(ctx, l.network.config.Latency) {
		return ctx.Err()
	}
	live()

	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		due, next, broken := l.collect(s)
		for _, m := range due {
			deliver(m.payload)
		}
		if broken {
			return io.EOF
		}
		if timer.Stop(); !next.IsZero() {
			timer.Reset(time.Until(next))
		}
		select {
		case <-timer.C:
		case <-s.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *Link) connect(ctx context.Context, node *Node, channel string) (*subscription, error) {
	n := l.network
	n.mu.Lock()
	out := l.draw(func(f *Faults) (float64, float64) { return f.DropRequests, f.DelayRequests })
	s := &subscription{node: node, channel: channel, changed: make(chan struct{}, 1)}
	out.takes += max(time.Until(l.pausedUntil), 0)
	n.mu.Unlock()
	if out.dropped {
		out.takes = n.config.ReadTimeout
	}
	if !sleep(ctx, out.takes) {
		return nil, ctx.Err()
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case out.dropped:
		return nil, errTimeout
	case time.Now().Before(s.node.downUntil):
		return nil, errRefused
	}
	l.subscriptions = append(l.subscriptions, s)
	return s, nil
}

func (l *Link) disconnect(s *subscription) {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	l.subscriptions = slices.DeleteFunc(l.subscriptions, func(other *subscription) bool { return other == s })
}

// collect takes the messages that have arrived, and says when to look again if it knows.
func (l *Link) collect(s *subscription) (due []message, next time.Time, broken bool) {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	now := time.Now()
	if now.Before(l.pausedUntil) {
		return nil, l.pausedUntil, false
	}
	n := s.arrivedBy(now)
	due, s.inbox = s.inbox[:n:n], s.inbox[n:]
	if len(s.inbox) > 0 {
		next = s.inbox[0].arrives
	}
	return due, next, s.broken
}

func (s *subscription) arrivedBy(t time.Time) (n int) {
	for n < len(s.inbox) && !s.inbox[n].arrives.After(t) {
		n++
	}
	return n
}

func (s *subscription) signal() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// publish is called by a running command, so with the mutex held. It counts only n's own subscribers.
func (n *Node) publish(channel, payload string) (receivers int) {
	for _, l := range n.network.links {
		for _, s := range l.subscriptions {
			if s.channel != channel || s.broken {
				continue
			}
			if s.node == n {
				receivers++
			}
			fate := l.draw(func(f *Faults) (float64, float64) { return f.DropMessages, f.DelayMessages })
			if fate.dropped {
				continue
			}
			arrives := time.Now().Add(fate.takes)
			if !fate.delayed {
				arrives = later(arrives, s.lastSent)
				s.lastSent = arrives
			}
			s.inbox = slices.Insert(s.inbox, s.arrivedBy(arrives), message{arrives, payload})
			s.signal()
		}
	}
	return receivers
}

// breakSubscriptions is called with the mutex held.
func (l *Link) breakSubscriptions(node *Node) {
	for _, s := range l.subscriptions {
		if s.node == node {
			s.broken = true
			s.signal()
		}
	}
}

// sleep reports whether ctx lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
