// Package transport gets runs of Lua scripts to the right server: it coalesces them,
// routes them, follows redirections and keeps subscriptions. It knows nothing of
// leases. It sends again only what a server has refused to run, or what is Repeatable.
//
// A caller's tasks are a job (job.go, lone.go). They wait in a lane's queue until a call takes
// them (lane.go, queue.go), which packs them into runs (run.go) and makes a trip (trip.go), with more
// if it is redirected (exchange.go). A trip borrows a socket (socket.go) from its node's
// pool (pool.go), and late.go says when it is given up. A lone task skips the lane's
// workers (direct.go).
//
// A script can be given a pass (pass.go), which shows that its connection leads to a
// known life of the server (identity.go). A session (session.go) finds that out.
package transport

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Conn runs scripts on one deployment.
type Conn struct {
	rdb      redis.UniversalClient
	prefix   string
	topology topology
	noPass   *PassArgs

	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	dispatcher *dispatcher
	loneJobs   loneJobs
}

// New does no I/O. rdb stays the caller's, and prefix goes before each task's keys.
func New(rdb redis.UniversalClient, prefix string) (*Conn, error) {
	if err := check(rdb); err != nil {
		return nil, err
	}
	c := &Conn{rdb: rdb, prefix: prefix, noPass: &PassArgs{"", ""}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	via := &courier{ctx: c.ctx, prefix: prefix}
	maker := nodeMaker{ctx: c.ctx, rdb: rdb, noPass: c.noPass, suspect: func() { c.topology.refresh() }, probe: via.probe, repeat: c.repeat}
	switch rdb := rdb.(type) {
	case *redis.Client:
		c.topology = single{maker.newNode(rdb, nil)}
	case *redis.ClusterClient:
		c.topology = newCluster(maker, rdb)
	}
	via.topology, c.dispatcher = c.topology, newDispatcher(c.ctx, via)
	return c, nil
}

func check(rdb redis.UniversalClient) error {
	switch rdb := rdb.(type) {
	case *redis.Client:
		if rdb != nil {
			return nil
		}
	case *redis.ClusterClient:
		if rdb != nil {
			return nil
		}
	case *redis.Ring:
		return errors.New("a *redis.Ring moves keys between servers and so grants them twice; use a *redis.Client or *redis.ClusterClient")
	case nil:
	default:
		return fmt.Errorf("a %T hides which server has a key; use a *redis.Client or *redis.ClusterClient", rdb)
	}
	return errors.New("the Redis client is nil")
}

// Clustered reports whether keys are spread over nodes by slot.
func (c *Conn) Clustered() bool {
	_, clustered := c.topology.(*cluster)
	return clustered
}

// Close fails every task that has not been sent, and hangs up on the rest. Each of the
// Conn's goroutines ends as soon as any hook or Dialer that it is in returns.
func (c *Conn) Close() {
	c.cancel()
	c.dispatcher.refuseQueued()
	c.topology.close()
}

// Run sends tasks: at once if the Conn is idle, and else with its next round trip. It
// calls ended once for each, on the caller's goroutine, and returns after the last. If
// ended returns false, the tasks that have not left are withdrawn.
//
// When ctx ends or the deadline (if it is not zero) passes, Run returns at once. Tasks
// that had not left end with NotSent{ErrWithdrawn}, and the others with *Unanswered.
// Run may keep tasks after it returns, so the caller must never change them.
func (c *Conn) Run(ctx context.Context, deadline time.Time, tasks []Task, ended func(i int, o Outcome) (goOn bool)) {
	if len(tasks) == 1 {
		ended(0, c.RunOne(ctx, deadline, &tasks[0]))
		return
	}
	j := newJob(c.ctx, ctx, deadline, tasks)
	if c.admit(j) {
		c.route(j)
	}
	j.collect(ended)
}

// RunOne is Run for one task. It copies that, but may keep its slices.
func (c *Conn) RunOne(ctx context.Context, deadline time.Time, task *Task) Outcome {
	j := c.loneJobs.get(c.ctx, ctx, deadline, task)
	if e := &j.entries[0]; c.admit(&j.job) {
		if id, ok := c.laneFor(e); ok {
			c.dispatcher.runOrEnqueue(id, e)
		}
	}
	return c.loneJobs.collect(j)
}

// admit reports whether j can be routed now. If not, it sees to the job itself.
func (c *Conn) admit(j *job) bool {
	switch {
	case j.caller.Err() != nil || !j.deadline.IsZero() && time.Until(j.deadline) <= 0:
		j.refuse(ErrWithdrawn)
		return false
	case c.topology.loaded():
		return true
	}
	go func() {
		if err := c.topology.load(); err != nil {
			j.refuse(err)
			return
		}
		c.route(j)
	}()
	return false
}

// repeat sends copies of a late task, until it or one of them has been answered.
func (c *Conn) repeat(e *entry) {
	for again := e.awaited(); again; {
		again = e.copyEnded(c.RunOne(e.job.caller, e.job.deadline, e.Task))
		if again {
			select {
			case <-time.After(watchEvery):
			case <-c.ctx.Done():
				e.giveUp(ErrLate)
				return
			}
		}
	}
}

// route queues one chain of a job's tasks in each lane.
func (c *Conn) route(j *job) {
	chains := map[laneID]*entry{}
	for i := len(j.entries) - 1; i >= 0; i-- {
		e := &j.entries[i]
		if id, ok := c.laneFor(e); ok {
			e.next, chains[id] = chains[id], e
		}
	}
	for id, chain := range chains {
		c.dispatcher.enqueue(id, chain)
	}
}

// laneFor refuses e if no node has its keys.
func (c *Conn) laneFor(e *entry) (id laneID, ok bool) {
	n, err := c.topology.nodeFor(c.prefix, e.Keys[0])
	if err != nil {
		c.topology.refresh()
		e.refuse(err)
		return id, false
	}
	return laneID{node: n, urgent: e.Urgency > 0, replicas: e.Replicas}, true
}
