// Package transport gets runs of one Lua script to the right server: it
// coalesces them, routes them, follows redirections and keeps subscriptions.
// It knows nothing of leases. It sends again only what a server has refused to run.
package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// ErrClosed ends a task that Close found unsent.
var ErrClosed = errors.New("closed before it was sent")

// A Script takes some lead keys and arguments, and then those of any number of
// tasks. It returns one reply for each task.
type Script struct{ Source, SHA string }

// A Task is one piece of work for the script, on keys in one slot.
type Task struct {
	Owner Owner

	// Tasks of one Slot and Kind may share a run, so they must have the same lead
	// keys and arguments. Of runs that share a round trip, the lower Kind goes first.
	Slot, Kind         int
	LeadKeys, LeadArgs []any
	Keys               []string // without the Conn's prefix
	Args               []any

	Alone       bool          // it has one key and no lead keys, which a half-moved slot still serves
	Urgency     time.Duration // if set, it goes in a lane of its own, where a late call holds it up no longer than this
	Replicas    int           // how many must confirm it,
	ReplicaWait time.Duration // and within what time
	Inline      time.Duration // if set, and it is alone in an idle lane, Send may make its round trip, for this long at most
	Caller      *context.Context

	next *Task // in the same job
}

// An Owner is told how its Task ends. Its methods must not block.
type Owner interface {
	// Claim is called once, as the task is about to leave. False drops it.
	Claim() bool
	// Done follows a true Claim. shortfall is set if the script ran, and too few replicas have it.
	Done(reply any, err, shortfall error)
}

// A Conn runs one script on one deployment.
type Conn struct {
	wire   Wire
	script Script
	prefix string

	ctx    context.Context // ends at Close
	cancel context.CancelFunc

	slotsKnown  atomic.Bool
	slotLoads   singleflight.Group
	idleWorkers chan *call
	subscribed  sync.Map // the Nodes that have a subscription, as keys

	mu    sync.Mutex
	lanes map[laneID]*lane
}

// New does no I/O. prefix goes before each task's keys.
func New(wire Wire, script Script, prefix string) *Conn {
	c := &Conn{wire: wire, script: script, prefix: prefix, idleWorkers: make(chan *call), lanes: map[laneID]*lane{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.slotsKnown.Store(!wire.Clustered())
	return c
}

// Close fails every task that has not been sent, and closes the Wire. Each
// goroutine of the Conn ends as soon as the read that it is in, if any, returns.
func (c *Conn) Close() {
	c.mu.Lock()
	c.cancel()
	var unsent []*Task
	for _, l := range c.lanes {
		unsent = append(unsent, l.jobs...)
		l.jobs = nil
	}
	c.mu.Unlock()
	for _, job := range unsent {
		job.failChain(ErrClosed)
	}
	c.wire.Close()
}

// Send blocks only for Task.Inline. An idle Conn sends tasks at once; a busy one adds them to
// its next round trip.
func (c *Conn) Send(tasks []Task) {
	if c.slotsKnown.Load() {
		c.route(tasks)
		return
	}
	go func() {
		_, err, _ := c.slotLoads.Do("", func() (any, error) { return nil, c.wire.LoadSlots(c.ctx) })
		if err == nil {
			c.slotsKnown.Store(true)
			c.route(tasks)
			return
		}
		for i := range tasks {
			tasks[i].fail(err)
		}
	}()
}

// route chains tasks into one job for each lane.
func (c *Conn) route(tasks []Task) {
	jobs := map[laneID]*Task{}
	for i := len(tasks) - 1; i >= 0; i-- {
		t := &tasks[i]
		node, err := c.wire.NodeFor(c.prefix + t.Keys[0])
		if err != nil {
			c.wire.RefreshSlots()
			t.fail(err)
			continue
		}
		id := laneID{node: node, urgent: t.Urgency > 0, replicas: t.Replicas}
		if len(tasks) == 1 {
			if t.Inline == 0 || !c.sendInline(id, t) {
				c.enqueue(id, t)
			}
			return
		}
		t.next, jobs[id] = jobs[id], t
	}
	for id, job := range jobs {
		c.enqueue(id, job)
	}
}

func (t *Task) fail(unsent error) {
	if t.Owner.Claim() {
		t.Owner.Done(nil, NotSent{unsent}, nil)
	}
}

func (t *Task) failChain(unsent error) {
	for ; t != nil; t = t.next {
		t.fail(unsent)
	}
}
