package protocol

import (
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// callsInFlight lets the client prepare one call while the server runs
	// another. More would only make each call smaller.
	callsInFlight = 2
	callKeys      = 4 * PartKeys

	// A call that is this late no longer holds up its lane. The allowance
	// doubles with each call outstanding: a silent server keeps every
	// connection until its read times out, and renewals need some left.
	patience           = 25 * time.Millisecond
	maxPatience        = 2 * time.Second
	maxRenewalPatience = time.Second // and a tenth of the TTL

	// suspectAfter is how late a call must be to suggest a failover.
	suspectAfter = 100 * time.Millisecond

	// workerLinger saves growing a new goroutine's stack for every call.
	workerLinger = 50 * time.Millisecond
)

// A laneID says which operations may share a call.
type laneID struct {
	node     *redis.Client
	renewals bool // so that they never queue behind acquisitions
	replicas int
}

func laneFor(node *redis.Client, op *Op) laneID {
	return laneID{node: node, renewals: op.Verb == Renew && op.RaiseFence == 0, replicas: op.Replicas}
}

// A lane coalesces operations into calls. Conn.mu guards it.
type lane struct {
	id       laneID
	jobs     []*Op         // chains of operations, served in turn so that a huge one delays no small one
	calls    []*call       // outstanding, oldest first
	patience time.Duration // the most that it allows a late call
	pumpAt   time.Time     // when a timer will pump it
}

type call struct {
	lane    *lane
	ops     []*Op
	started time.Time
}

func (c *Conn) enqueue(id laneID, job *Op) {
	c.mu.Lock()
	if c.ctx.Err() != nil {
		c.mu.Unlock()
		job.failChain(ErrClosed)
		return
	}
	l := c.lanes[id]
	if l == nil {
		l = &lane{id: id, patience: maxPatience}
		c.lanes[id] = l
	}
	for op := job; id.renewals && op != nil; op = op.next {
		l.patience = min(l.patience, maxRenewalPatience, op.TTL/10)
	}
	suspect := c.cluster != nil && len(l.calls) > 0 && time.Since(l.calls[0].started) > suspectAfter
	l.jobs = append(l.jobs, job)
	c.pump(l)
	c.mu.Unlock()
	if suspect {
		c.refreshSlots()
	}
}

// pump starts every call that l has room for. The caller holds mu.
func (c *Conn) pump(l *lane) {
	for next := c.nextCall(l); next != nil; next = c.nextCall(l) {
		select {
		case c.idleWorkers <- next:
		default:
			go c.work(next)
		}
	}
	if len(l.jobs)+len(l.calls) == 0 && c.lanes[l.id] == l {
		delete(c.lanes, l.id)
	}
}

// nextCall forms a call if l has work and room for it. The caller holds mu.
func (c *Conn) nextCall(l *lane) *call {
	if len(l.jobs) == 0 {
		return nil
	}
	now := time.Now()
	if ahead := len(l.calls) - callsInFlight; ahead >= 0 {
		allowance := min(patience<<min(ahead, 8), l.patience)
		if at := l.calls[ahead].started.Add(allowance); now.Before(at) {
			c.pumpBy(l, at, now)
			return nil
		}
	}
	ops := l.claimOps()
	if len(ops) == 0 {
		return nil
	}
	next := &call{lane: l, ops: ops, started: now}
	l.calls = append(l.calls, next)
	return next
}

func (c *Conn) pumpBy(l *lane, at, now time.Time) {
	if l.pumpAt.After(now) && !l.pumpAt.After(at) {
		return
	}
	l.pumpAt = at
	time.AfterFunc(at.Sub(now), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pump(l)
	})
}

func (l *lane) claimOps() []*Op {
	ops := make([]*Op, 0, len(l.jobs))
	served, keys := 0, 0
	for ; served < len(l.jobs) && keys < callKeys; served++ {
		op := l.jobs[served]
		for ; op != nil && keys < callKeys; op = op.next {
			if op.claim() {
				ops, keys = append(ops, op), keys+len(op.Keys)
			}
		}
		if op != nil {
			l.jobs = append(l.jobs, op)
		}
	}
	l.jobs = slices.Delete(l.jobs, 0, served)
	return ops
}

// work makes calls until it has been idle for workerLinger, or the Conn closes.
func (c *Conn) work(next *call) {
	idle := time.NewTimer(workerLinger)
	defer idle.Stop()
	for {
		for next != nil {
			c.exchange(next.lane.id, next.ops)
			next = c.finish(next)
		}
		idle.Reset(workerLinger)
		select {
		case next = <-c.idleWorkers:
		case <-idle.C:
			return
		case <-c.ctx.Done():
			return
		}
	}
}

// finish retires a call, and returns its lane's next one for the same worker.
func (c *Conn) finish(done *call) *call {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := done.lane
	l.calls = slices.DeleteFunc(l.calls, func(other *call) bool { return other == done })
	next := c.nextCall(l)
	c.pump(l)
	return next
}
