package transport

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Session is one connection, lent for commands that must reach the same server. They
// wait in no lane, follow no redirection, and pass no hook.
type Session struct {
	node   *node
	socket *socket
	keys   []any // for a marker
	trip   time.Duration
}

// Converse calls talk with a connection to the primary that has key. When ctx ends, the
// connection is given up. Converse returns then, unless the application's Limiter blocks.
func (c *Conn) Converse(ctx context.Context, key string, talk func(*Session) error) error {
	primary, err := c.PrimaryOf(ctx, key)
	if err != nil {
		return err
	}
	session := &Session{node: primary.node}
	if !c.Clustered() {
		session.keys = []any{c.prefix + key}
	}
	err = session.node.admitted(func() error {
		if err := session.borrow(ctx); err != nil {
			return err
		}
		defer session.giveBack(context.AfterFunc(ctx, session.socket.wire.interrupt))
		err := talk(session)
		if err != nil && ctx.Err() != nil {
			return ErrWithdrawn
		}
		return err
	})
	if err != nil {
		c.topology.refresh()
	}
	return err
}

func (s *Session) borrow(ctx context.Context) (err error) {
	if s.socket, err = s.node.pool.borrow(ctx); err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = ErrWithdrawn
	}
	return s.node.notSent(err)
}

func (s *Session) giveBack(stopWatching func() bool) {
	if !stopWatching() {
		s.socket.wire.interrupt()
		s.socket.spoiled.Store(false) // that says nothing of the other connections
	}
	s.node.pool.giveBack(s.socket)
}

// Doubt says that key's primary has gone silent. Its connections
// are replaced, and the slot map is fetched again.
func (c *Conn) Doubt(key string) {
	if !c.topology.loaded() {
		return
	}
	c.topology.refresh()
	if n, err := c.topology.nodeFor(c.prefix, key); err == nil {
		n.pool.doubtOlder(time.Now())
	}
}

// Do makes one round trip. It fails only if the connection does: each command has its own error.
func (s *Session) Do(cmds ...*redis.Cmd) error { return s.send(cmds, examination{}) }

// Examine is Do, followed in the same round trip by what Proves needs to know. marker may be empty.
func (s *Session) Examine(marker string, cmds ...*redis.Cmd) error {
	x := s.socket.evidence.examine(marker, s.keys)
	if err := s.send(cmds, x); err != nil {
		return err
	}
	return s.socket.evidence.learn(x)
}

func (s *Session) send(cmds []*redis.Cmd, x examination) error {
	var all []redis.Cmder
	for _, cmd := range cmds {
		all = append(all, sentOnce{cmd})
	}
	all = append(all, x.commands()...)
	sent := time.Now()
	err := s.socket.send(s.node.server.ctx, all)
	if took := time.Since(sent); s.trip == 0 || took < s.trip {
		s.trip = took
	}
	if err != nil && !isReply(err) {
		return notTheCallers(err)
	}
	for _, cmd := range all {
		if err := cmd.Err(); err != nil && !isReply(err) {
			return notTheCallers(err)
		}
	}
	return nil
}

// DoubtOlder has the connections that were opened before this one replaced.
func (s *Session) DoubtOlder() { s.node.pool.doubtOlder(s.socket.dialled) }

// Wait returns how many replicas have the session's writes within limit. It does not ask if
// the read timeout could cost the connection: an idle Redis can overrun the limit by 100 ms.
func (s *Session) Wait(replicas int, limit time.Duration) (acked int64) {
	if timeout := s.node.readTimeout(); timeout > 0 && timeout/2 < limit+100*time.Millisecond {
		return 0
	}
	wait := redis.NewCmd(context.Background(), "wait", int64(replicas), limit.Milliseconds())
	_ = s.Do(wait) // then it has no value
	acked, _ = wait.Val().(int64)
	return acked
}

// Mark returns the command that loads a marker.
func (s *Session) Mark(source string) *redis.Cmd {
	return redis.NewCmd(context.Background(), append([]any{"eval", source, int64(len(s.keys))}, s.keys...)...)
}

// Proves reports whether the connection led to id when it was last examined.
func (s *Session) Proves(id Identity) bool { return s.socket.evidence.proves(id) }

// ReplID is empty unless the server has said that it is a primary.
func (s *Session) ReplID() string { return s.socket.evidence.replID }

// Replicas is -1 if the server has not said.
func (s *Session) Replicas() int { return s.socket.evidence.replicas }

// AllowsInfo reports false once the server has refused INFO.
func (s *Session) AllowsInfo() bool { return !s.socket.evidence.noInfo }

// Primary is where the connection leads.
func (s *Session) Primary() Primary { return Primary{s.node} }

// RoundTrip is the quickest so far.
func (s *Session) RoundTrip() time.Duration { return s.trip }
