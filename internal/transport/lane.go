package transport

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// callsInFlight lets the client prepare one call while the server runs
	// another. More would only make each call smaller.
	callsInFlight = 2

	// maxHoldUp is the longest that late calls hold up a lane.
	maxHoldUp = 2 * time.Second

	// workerLinger saves growing a new goroutine's stack for every call.
	workerLinger = 50 * time.Millisecond
)

// A dispatcher has the lanes, and the workers that make their calls.
type dispatcher struct {
	ctx         context.Context // ends at Close
	courier     *courier
	idleWorkers chan *call

	mu    sync.Mutex
	lanes []*lane // those that have work
	spare *lane   // the last to have run out of it
}

func newDispatcher(ctx context.Context, via *courier) *dispatcher {
	return &dispatcher{ctx: ctx, courier: via, idleWorkers: make(chan *call)}
}

// refuseQueued follows the end of ctx, after which nothing more is queued.
func (d *dispatcher) refuseQueued() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range d.lanes {
		l.queue.refuse(ErrClosed)
	}
}

// A laneID says which tasks may share a call.
type laneID struct {
	node     *node
	urgent   bool
	replicas int
}

// A lane coalesces tasks into calls. dispatcher.mu guards it.
type lane struct {
	id     laneID
	queue  queue
	calls  []*call       // outstanding, oldest first
	holdUp time.Duration // the longest that calls may hold it up
	pumpAt time.Time     // when a timer will pump it
}

// A call is one round trip, and any that redirections add.
type call struct {
	lane    *lane
	tasks   []*entry
	started time.Time
}

// laneOf makes the lane if it has no work yet. The caller holds mu.
func (d *dispatcher) laneOf(id laneID) *lane {
	for _, l := range d.lanes {
		if l.id == id {
			return l
		}
	}
	l := d.spare
	if l == nil || l.id != id {
		l = &lane{id: id}
	}
	l.holdUp = maxHoldUp
	d.lanes = append(d.lanes, l)
	return l
}

func (d *dispatcher) enqueue(id laneID, chain *entry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.enqueueLocked(id, chain)
}

func (d *dispatcher) enqueueLocked(id laneID, chain *entry) {
	if d.ctx.Err() != nil {
		chain.refuseAll(ErrClosed)
		return
	}
	l := d.laneOf(id)
	for e := chain; id.urgent && e != nil; e = e.next {
		l.holdUp = min(l.holdUp, e.Urgency)
	}
	now := time.Now()
	l.queue.add(chain, now)
	d.pump(l, now)
}

// pump starts every call that l has room for. The caller holds mu.
func (d *dispatcher) pump(l *lane, now time.Time) {
	for next := d.nextCall(l, now); next != nil; next = d.nextCall(l, now) {
		select {
		case d.idleWorkers <- next:
		default:
			go d.work(next)
		}
	}
	if !l.queue.empty() || len(l.calls) > 0 {
		return
	}
	if i := slices.Index(d.lanes, l); i >= 0 {
		d.lanes, d.spare = slices.Delete(d.lanes, i, i+1), l
	}
}

// nextCall forms a call if l has work and room for it. A late call takes no room. Its
// allowance doubles with each call outstanding, since a silent server keeps every
// connection until its read times out. The caller holds mu.
func (d *dispatcher) nextCall(l *lane, now time.Time) *call {
	if l.queue.empty() {
		return nil
	}
	if ahead := len(l.calls) - callsInFlight; ahead >= 0 {
		allowance := min(l.id.node.watch.lateAfter()<<min(ahead, 8), l.holdUp)
		if at := l.calls[ahead].started.Add(allowance); now.Before(at) {
			d.pumpBy(l, at, now)
			return nil
		}
	}
	tasks := l.queue.depart(now)
	if len(tasks) == 0 {
		return nil
	}
	next := &call{lane: l, tasks: tasks, started: now}
	l.calls = append(l.calls, next)
	return next
}

func (d *dispatcher) pumpBy(l *lane, at, now time.Time) {
	if l.pumpAt.After(now) && !l.pumpAt.After(at) {
		return
	}
	l.pumpAt = at
	time.AfterFunc(at.Sub(now), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.pump(l, time.Now())
	})
}

// work makes calls until it has been idle for workerLinger, or the Conn closes.
func (d *dispatcher) work(next *call) {
	idle := time.NewTimer(workerLinger)
	defer idle.Stop()
	for {
		for next != nil {
			d.courier.exchange(route{node: next.lane.id.node}, pack(next.tasks))
			next = d.finish(next)
		}
		idle.Reset(workerLinger)
		select {
		case next = <-d.idleWorkers:
		case <-idle.C:
			return
		case <-d.ctx.Done():
			return
		}
	}
}

// finish retires a call, and returns its lane's next one for the same worker.
func (d *dispatcher) finish(done *call) *call {
	d.mu.Lock()
	defer d.mu.Unlock()
	l, now := done.lane, time.Now()
	l.retire(done)
	next := d.nextCall(l, now)
	d.pump(l, now)
	return next
}

// handOn is finish for a goroutine that is no worker.
func (d *dispatcher) handOn(done *call) {
	d.mu.Lock()
	defer d.mu.Unlock()
	done.lane.retire(done)
	d.pump(done.lane, time.Now())
}

// retire also forgets the calls that were late before done began. They are stuck by
// themselves, and say nothing of the server.
func (l *lane) retire(done *call) {
	lateAfter := l.id.node.watch.lateAfter()
	l.calls = slices.DeleteFunc(l.calls, func(other *call) bool { return other == done || done.started.Sub(other.started) > lateAfter })
}
