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
func (d *dispatcher) runOrEnqueue(id laneID, chain *entry) {
	if len(chain.job.entries) == 1 {
		if only, s := d.beginDirect(id, chain); only != nil {
			d.runDirect(chain.job, only, s)
			return
		}
	}
	d.enqueue(id, chain)
}

// runDirect returns when the reply has come, or the job has been abandoned or given up.
func (d *dispatcher) runDirect(j *job, only *call, s *socket) {
	n, runs := only.lane.id.node, pack(only.tasks)
	n.supplyScripts(runs)
	t := newTrip(runs, d.courier.prefix, false, n.readTimeout())
	pass, _ := n.server.passes.argsFor(&s.evidence)
	t.present(pass)
	t.interrupt = s.wire.interrupt
	silence := n.watch.begin(t)
	err := sendDirect(j, s, t)

	conclude := func(answered bool) {
		var sent time.Time
		if answered {
			sent = silence.began
		}
		n.watch.end(silence, sent)
		n.pool.giveBack(s)
		t.record(err)
		d.courier.pursue(route{node: n}, runs)
		d.handOn(only)
	}
	switch {
	case err != nil && !isReply(err) && s.wire.interrupted():
		j.abandon()
		go func() {
			answered, broken := s.wire.awaitReply(n.readTimeout())
			s.spoiled.Store(broken) // the interruption itself says nothing of the other connections
			conclude(answered)
		}()
	case err != nil || s.wire.interrupted(): // what follows may block
		go conclude(err == nil || isReply(err))
	default:
		conclude(true)
	}
}

// beginDirect returns a call for e and a socket for the call, or neither.
func (d *dispatcher) beginDirect(id laneID, e *entry) (*call, *socket) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.lanes) > 0 || d.ctx.Err() != nil {
		return nil, nil
	}
	s := id.node.borrowInterruptible()
	if s == nil {
		return nil, nil
	}
	l := d.laneOf(id)
	l.chains = append(l.chains, e)
	return d.nextCall(l), s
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

// sendDirect interrupts the wire when the job's time is up. No interruption comes after it has returned.
func sendDirect(j *job, s *socket, t *trip) error {
	var stops []func() bool
	if j.caller.Done() != nil {
		stops = append(stops, context.AfterFunc(j.caller, t.interrupt))
	}
	if !j.deadline.IsZero() {
		stops = append(stops, time.AfterFunc(time.Until(j.deadline), t.interrupt).Stop)
	}
	err := s.send(j.conn, t.cmds)
	for _, stop := range stops {
		if !stop() {
			t.interrupt()
		}
	}
	return err
}
