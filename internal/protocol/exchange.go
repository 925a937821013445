package protocol

import (
	"cmp"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
)

const (
	maxRedirects   = 3
	parallelRoutes = 8
)

// A route is where a cluster has redirected a script. The zero route is the
// lane's own node.
type route struct {
	addr   string
	asking bool
}

// sentOnce stops go-redis from silently sending a command again after a
// broken connection, which would hide that it may have run.
type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }

// exchange ends every one of ops. It sends again only what a server has
// refused to run.
func (c *Conn) exchange(id laneID, ops []*Op) {
	scripts := pack(ops)
	c.transmit(id, route{}, scripts)
	for scripts = c.settle(scripts); len(scripts) > 0; scripts = c.settle(scripts) {
		byRoute := map[route][]*script{}
		for _, s := range scripts {
			byRoute[s.route] = append(byRoute[s.route], s)
		}
		var routes errgroup.Group
		routes.SetLimit(parallelRoutes)
		for to, share := range byRoute {
			routes.Go(func() error {
				c.transmit(id, to, share)
				return nil
			})
		}
		_ = routes.Wait() // each script carries its own error
	}
}

// transmit runs scripts in one round trip, and leaves each its reply or error.
func (c *Conn) transmit(id laneID, to route, scripts []*script) {
	for _, s := range scripts {
		s.cmd, s.shortfall = c.encode(s), nil
	}
	pipe, asking, err := c.pipeline(id, to)
	if err != nil {
		for _, s := range scripts {
			s.cmd.SetErr(&notSentError{err})
		}
		return
	}
	for _, s := range scripts {
		if asking {
			pipe.Do(c.ctx, "asking")
		}
		_ = pipe.Process(c.ctx, sentOnce{s.cmd}) // only queues
	}
	var wait *redis.Cmd
	var waitFor time.Duration
	if id.replicas > 0 {
		waitFor = replicationLimit(id.node, scripts)
		wait = pipe.Do(c.ctx, "wait", id.replicas, millis(waitFor))
	}
	_, _ = pipe.Exec(c.ctx) // each command carries its own error

	if wait != nil {
		err := shortfall(wait, id.replicas, waitFor)
		for _, s := range scripts {
			s.shortfall = err
		}
	}
}

// pipeline picks who sends. The cluster client follows redirections best, but
// WAIT covers only the connection that wrote, so it needs the node's own client.
func (c *Conn) pipeline(id laneID, to route) (pipe redis.Pipeliner, asking bool, err error) {
	switch {
	case to.addr == "":
		return id.node.Pipeline(), false, nil
	case id.replicas == 0:
		return c.cluster.Pipeline(), false, nil
	}
	node, err := c.nodeAt(to.addr)
	if err != nil {
		return nil, false, err
	}
	return node.Pipeline(), to.asking, nil
}

// replicationLimit goes by the longest TTL in a call, so that no operation
// falls short because its neighbour was in a hurry.
func replicationLimit(node *redis.Client, scripts []*script) (limit time.Duration) {
	for _, s := range scripts {
		for _, op := range s.ops {
			limit = max(limit, min(op.TTL/3, time.Second))
		}
	}
	if timeout := node.Options().ReadTimeout; timeout > 0 {
		return min(limit, timeout/2)
	}
	return limit
}

func shortfall(wait *redis.Cmd, replicas int, limit time.Duration) error {
	acked, err := wait.Int()
	switch {
	case err != nil:
		return &replicationError{fmt.Errorf("waiting for replicas: %w", err)}
	case acked < replicas:
		return &replicationError{fmt.Errorf("%d of %d replicas had the write within %v", acked, replicas, limit)}
	}
	return nil
}

// settle ends the operations that have an outcome, and returns the scripts
// that should be sent again.
func (c *Conn) settle(scripts []*script) (again []*script) {
	loading := false
	for _, s := range scripts {
		err := s.cmd.Err()
		if err == nil {
			c.deliver(s)
			continue
		}
		movedTo, moved := redis.IsMovedError(err)
		askAt, ask := redis.IsAskError(err)
		switch {
		case c.ctx.Err() != nil:
			s.fail(err)
		case mentions(err, unauthenticated):
			s.fail(&notSentError{fmt.Errorf("the server needs a password (%w)", err)})
		case hasCode(err, "NOSCRIPT") && !s.withSource:
			s.withSource, loading = !loading, true // one copy loads it for the rest
			again = append(again, s)
		case hasCode(err, "NOPERM") && len(s.ops) > 1: // perhaps for one operation's key
			for i, op := range s.ops {
				again = append(again, &script{ops: s.ops[i : i+1], keys: len(op.Keys), route: s.route})
			}
		case c.cluster == nil && (moved || ask || hasCode(err, "CROSSSLOT")):
			s.fail(ErrClusterNode)
		case s.redirects == maxRedirects:
			s.fail(err)
		case moved:
			c.refreshSlots()
			again = append(again, s.redirect(route{addr: movedTo}))
		case ask && s.bare:
			again = append(again, s.redirect(route{addr: askAt, asking: true}))
		case (ask || hasCode(err, "TRYAGAIN")) && !s.bare:
			again = append(again, s.keyByKey(err)...)
		default:
			if Transient(err) {
				c.refreshSlots()
			}
			s.fail(err)
		}
	}
	return again
}

func (s *script) fail(err error) {
	for _, op := range s.ops {
		op.end(Result{Err: err})
	}
}

func (s *script) redirect(to route) *script {
	s.route = to
	s.redirects++
	return s
}

// keyByKey serves a half-moved slot, which runs scripts of one key only. That
// is enough to keep and to release a lease. What needs a helper key fails with err.
func (s *script) keyByKey(err error) []*script {
	var singles []*script
	for _, op := range s.ops {
		if op.Verb != Release && op.Verb != Look && (op.Verb != Renew || op.RaiseFence != 0) {
			op.end(Result{Err: err})
			continue
		}
		// One goroutine settles them all, so the merging needs no lock.
		var merged Result
		left := len(op.Keys)
		merge := func(one *Op) {
			merged.Err, merged.Gone = cmp.Or(merged.Err, one.Err), cmp.Or(merged.Gone, one.Gone)
			merged.Holders = append(merged.Holders, one.Holders...)
			if left--; left == 0 {
				op.end(merged)
			}
		}
		for i := range op.Keys {
			one := &Op{Request: op.Request, Part: op.Only(i), Notify: merge}
			singles = append(singles, &script{ops: []*Op{one}, keys: 1, bare: true, route: s.route})
		}
	}
	return singles
}
