package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A node is one primary.
type node struct {
	server   server
	watch    watch
	pool     pool
	channels channels
	scripts  sync.Map    // the digests of those that it has been sent, as keys
	served   atomic.Bool // it has run one
}

func (n *node) readTimeout() time.Duration { return n.server.client.Options().ReadTimeout }

// supplyScripts has the first run of each script carry its source, which saves a round
// trip if the server does not have it. That waits until some script has run, since a
// server that wants a password hangs up on a long request.
func (n *node) supplyScripts(runs []*run) {
	for _, r := range runs {
		if _, known := n.scripts.Load(r.script().SHA); !known {
			n.scripts.Store(r.script().SHA, nil)
			r.withSource = r.withSource || n.served.Load()
		}
	}
}

// roundTrip sends t down one connection, never twice, and records its results.
func (n *node) roundTrip(t *trip) {
	silence, ctx := n.watch.begin(t), t.context(n.server.ctx)
	var answeredSince time.Time
	err := n.admitted(func() error {
		s, err := n.pool.borrow(ctx)
		if err != nil {
			return n.notSent(err)
		}
		defer n.pool.giveBack(s)
		pass, err := n.passFor(n.server.ctx, s)
		if err != nil {
			return err
		}
		if !t.awaited() { // as after a slow dial
			return NotSent{ErrWithdrawn}
		}
		t.present(pass)
		sent := time.Now()
		err = s.roundTrip(ctx, t.cmds)
		if err == nil || isReply(err) {
			answeredSince = sent
		}
		return err
	})
	n.watch.end(silence, answeredSince)
	t.record(err)
}

// admitted asks the application's Limiter, if it has one, and tells it the result.
func (n *node) admitted(do func() error) error {
	if n.server.ctx.Err() != nil {
		return NotSent{ErrClosed}
	}
	limiter := n.server.client.Options().Limiter
	if limiter == nil {
		return do()
	}
	if err := limiter.Allow(); err != nil {
		return NotSent{err}
	}
	err := do()
	if errors.Is(err, ErrWithdrawn) { // no fault of the server's
		limiter.ReportResult(nil)
	} else {
		limiter.ReportResult(err)
	}
	return err
}

func (n *node) notSent(why error) error {
	if n.server.ctx.Err() != nil {
		why = ErrClosed
	}
	return NotSent{why}
}

// A nodeMaker has what all the nodes of a Conn share.
type nodeMaker struct {
	ctx     context.Context // ends at Close
	rdb     redis.UniversalClient
	noPass  *PassArgs
	suspect func()
	probe   func(key string) (answer bool)
	repeat  func(*entry)
}

func (m nodeMaker) newNode(client *redis.Client, outerHooks func(sender) sender) *node {
	n := &node{
		server: server{ctx: m.ctx, client: client, outerHooks: outerHooks, clientClosed: func() bool { return allClosed(m.rdb) }},
		watch:  watch{ctx: m.ctx, suspect: m.suspect, probe: m.probe, repeat: m.repeat, struck: map[*Script]time.Duration{}},
	}
	n.server.passes.none = m.noPass
	n.pool = pool{server: &n.server, watch: &n.watch, freed: make(chan *socket)}
	return n
}

// allClosed reports whether the application has closed rdb. Of a cluster only its
// present nodes can say so, since go-redis closes each that leaves.
func allClosed(rdb redis.UniversalClient) bool {
	switch rdb := rdb.(type) {
	case *redis.Client:
		return isClosed(rdb)
	case *redis.ClusterClient:
		client, err := rdb.MasterForKey(context.Background(), "any")
		return err == nil && isClosed(client)
	}
	return false
}

// passFor examines s if the pass is newer than what s has shown. That costs a round
// trip, once. If s leads elsewhere, the older connections are probably outdated.
func (n *node) passFor(ctx context.Context, s *socket) (PassArgs, error) {
	passes := &n.server.passes
	args, known := passes.argsFor(&s.evidence)
	if !known {
		x := passes.greeting(&s.evidence)
		if err := s.send(ctx, x.commands()); err != nil && !isReply(err) {
			return args, err
		}
		_ = s.evidence.learn(x) // the script will meet the same error
		args, _ = passes.argsFor(&s.evidence)
	}
	if !passes.admit(&s.evidence) {
		n.pool.doubtOlder(s.dialled)
	}
	return args, nil
}
