package transport

import (
	"context"
	"time"
)

// directBelow is the longest usual round trip for which a caller makes its own. Beyond
// it, two goroutines' wake-ups hardly count, and a cancel is likelier to cost a connection.
const directBelow = 5 * time.Millisecond

// runOrEnqueue makes the round trip for a job of one task on the caller's goroutine, if
// the Conn is idle and nothing but the wire can block.
func (d *dispatcher) runOrEnqueue(id laneID, e *entry) {
	if only, s := d.beginOrEnqueue(id, e); only != nil {
		d.runDirect(e.job, only, s)
	}
}

// A directTrip is one that a caller makes.
type directTrip struct {
	call    *call
	socket  *socket
	silence *silence
	err     error
}

// runDirect returns when the reply has come, or the job has been abandoned or given up.
func (d *dispatcher) runDirect(j *job, only *call, s *socket) {
	n, runs := only.lane.id.node, pack(only.tasks)
	n.supplyScripts(runs)
	t := newTrip(runs, d.courier.prefix, false, n.readTimeout())
	pass, _ := n.server.passes.argsFor(&s.evidence)
	t.present(pass)
	t.wire, t.deadline = s.wire, j.deadline
	silence := n.watch.begin(t)
	err := sendDirect(j, s, t)

	direct := directTrip{call: only, socket: s, silence: silence, err: err}
	switch {
	case err != nil && !isReply(err) && s.wire.interrupted():
		j.abandon()
		go func() {
			answered, broken := s.wire.awaitReply(n.readTimeout())
			s.spoiled.Store(broken) // the interruption itself says nothing of the other connections
			d.conclude(direct, answered)
		}()
	case err != nil || s.wire.interrupted(): // what follows may block
		go d.conclude(direct, err == nil || isReply(err))
	default:
		d.conclude(direct, true)
	}
}

func (d *dispatcher) conclude(direct directTrip, answered bool) {
	n, t := direct.call.lane.id.node, direct.silence.trip
	var sent time.Time
	if answered {
		sent = direct.silence.began
	}
	n.watch.end(direct.silence, sent)
	n.pool.giveBack(direct.socket)
	t.record(direct.err)
	d.courier.pursue(route{node: n}, t.runs)
	d.handOn(direct.call)
}

// beginOrEnqueue returns a call for e and a socket for the call, or else queues e.
func (d *dispatcher) beginOrEnqueue(id laneID, e *entry) (*call, *socket) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var s *socket
	if len(d.lanes) == 0 && d.ctx.Err() == nil {
		s = id.node.borrowInterruptible()
	}
	if s == nil {
		d.enqueueLocked(id, e)
		return nil, nil
	}
	l, now := d.laneOf(id), time.Now()
	l.queue.add(e, now)
	return d.nextCall(l, now), s
}

// borrowInterruptible returns an open socket on which interrupt ends any wait, if there
// is one. A Limiter or a hook could block, and a negative timeout turns deadlines off.
func (n *node) borrowInterruptible() *socket {
	given := n.server.client.Options()
	if given.Limiter != nil || given.ReadTimeout < 0 || given.WriteTimeout < 0 || n.watch.usualTrip() >= directBelow {
		return nil
	}
	return n.pool.takeIdle(func(s *socket) bool {
		return s.hookless.Load() && !n.pool.expired(s) && n.pool.trusted(s) && n.server.passes.admit(&s.evidence)
	})
}

// sendDirect interrupts the wire when the caller's context ends, but not after it has
// returned. The watch sees to the deadline.
func sendDirect(j *job, s *socket, t *trip) error {
	if j.caller.Done() == nil {
		return s.send(j.conn, t.cmds)
	}
	stop := context.AfterFunc(j.caller, s.wire.interrupt)
	err := s.send(j.conn, t.cmds)
	if !stop() {
		s.wire.interrupt()
	}
	return err
}
