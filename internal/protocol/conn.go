// Package protocol is Leasehold's Redis side: what is stored, the script that
// reads and writes it, and how operations reach a server. It holds no policy.
// It never sends again anything that may have run, and it times nothing out:
// callers stop waiting, and send anew, as they see fit.
package protocol

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

// A Conn sends operations to one Redis deployment, under one key prefix.
type Conn struct {
	rdb     redis.UniversalClient
	single  *redis.Client        // one of these two is rdb,
	cluster *redis.ClusterClient // and the other is nil
	layout  layout
	program program
	wakeups wakeups

	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	noMSETEX    atomic.Bool
	slotsKnown  atomic.Bool
	lookups     singleflight.Group
	idleWorkers chan *call

	mu    sync.Mutex
	lanes map[laneID]*lane
}

// New does no I/O. warn hears of trouble that no operation reports.
func New(rdb redis.UniversalClient, prefix string, warn func(msg string, err error)) (*Conn, error) {
	c := &Conn{rdb: rdb, program: loadProgram(), idleWorkers: make(chan *call), lanes: map[laneID]*lane{}}
	switch rdb := rdb.(type) {
	case *redis.Client:
		c.single = rdb
	case *redis.ClusterClient:
		c.cluster = rdb
	case *redis.Ring:
		return nil, errors.New("a *redis.Ring moves keys between servers and so grants them twice; use a *redis.Client or *redis.ClusterClient")
	case nil:
	default:
		return nil, fmt.Errorf("a %T hides which server has a key; use a *redis.Client or *redis.ClusterClient", rdb)
	}
	if c.single == nil && c.cluster == nil {
		return nil, errors.New("the Redis client is nil")
	}
	c.layout = newLayout(prefix, c.cluster != nil)
	c.wakeups.init(warn)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c, nil
}

// Close fails every operation that has not been sent. Each goroutine of the
// Conn ends as soon as the read that it is in, if any, returns.
func (c *Conn) Close() {
	c.mu.Lock()
	c.cancel()
	var unsent []*Op
	for _, l := range c.lanes {
		unsent = append(unsent, l.jobs...)
		l.jobs = nil
	}
	c.mu.Unlock()
	for _, job := range unsent {
		job.failChain(ErrClosed)
	}
}

// Send starts ops, which are the Flight's from here on, and never blocks. An
// idle Conn sends them at once; a busy one adds them to its next call.
func (c *Conn) Send(ops []Op) *Flight {
	f := newFlight(ops)
	if c.cluster == nil || c.slotsKnown.Load() {
		c.route(f)
		return f
	}
	go func() {
		if err := c.loadSlots(); err != nil {
			f.failUnsent(&notSentError{err})
			return
		}
		c.route(f)
	}()
	return f
}

// route chains a flight's operations into one job for each lane.
func (c *Conn) route(f *Flight) {
	jobs := map[laneID]*Op{}
	for i := len(f.Ops) - 1; i >= 0; i-- {
		op := &f.Ops[i]
		node, err := c.nodeFor(op.Part)
		if err != nil {
			op.failUnsent(&notSentError{err})
			continue
		}
		id := laneFor(node, op)
		op.next, jobs[id] = jobs[id], op
	}
	for id, job := range jobs {
		c.enqueue(id, job)
	}
}
