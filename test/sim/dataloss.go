package sim

import (
	"fmt"
	"slices"
	"time"
)

// The faults in which a node loses data, or seems to.

// nothing is what a node has kept if it has lost all its data.
const nothing = moment(-1)

// A roll on a replica whose clock is further ahead than this looks too old to count.
const mostSkew = 40 * time.Second

// A failover is to a replica that has missed the writes of the last lag.
type failover struct {
	lag, down time.Duration
	skew      time.Duration // of the replica's clock
	frozen    bool          // the old primary's connections hang
}

func anyDowntime(r dice, d time.Duration) time.Duration { return r.duration(ms, pick(r, 5*ms, d+ms)) }

func failOverBehind(w *world, r dice, d time.Duration) {
	w.failOver(w.anyNode(r), failover{lag: d / 2, down: anyDowntime(r, d)})
}

func loseData(w *world, r dice, d time.Duration) { w.loseData(r, w.anyNode(r), d/2, anyDowntime(r, d)) }

// loseData does so in any way, after lag. The writes of that time are lost, or else all are.
func (w *world) loseData(r dice, node int, lag, down time.Duration) {
	switch r.IntN(7) {
	case 0:
		time.Sleep(lag)
		w.restart(node, down)
	case 1:
		time.Sleep(lag)
		w.flush(node)
	case 2:
		w.restartFromSnapshot(node, lag, down)
	case 3:
		w.failOver(node, failover{lag: lag, down: down})
	case 4:
		w.failOver(node, failover{lag: lag, down: down, frozen: true})
	case 5:
		w.failOver(node, failover{lag: lag, down: down, skew: pick(r, r.duration(0, 2*w.ttl), time.Hour)})
	case 6:
		w.failOver(node, failover{lag: lag, down: down, skew: -r.duration(0, 20*time.Second)})
	}
}

// recordLoss comes just before the loss.
func (w *world) recordLoss(f fault, down time.Duration) {
	f.sign, f.drops = true, true
	w.record(f, down)
	w.forgetEvicted(f.node)
}

func (w *world) failOver(node int, f failover) {
	n := w.net.Node(node)
	w.record(fault{name: "its replica stalled", node: node, harmless: !w.withReplicas, silences: true, stalls: true}, f.lag)
	n.StallReplica(f.lag + time.Nanosecond)
	time.Sleep(f.lag)

	loss := fault{
		name: fmt.Sprintf("failed over to that replica, with a skew of %v, frozen %t", f.skew, f.frozen), node: node,
		silences: true, forgets: !w.withReplicas || f.skew > 0, hangs: f.frozen, skew: f.skew, kept: w.replicatedUntil(node),
	}
	if f.skew > mostSkew {
		loss.kept = nothing
	}
	w.recordLoss(loss, f.down)
	n.SkewReplica(f.skew)
	if f.frozen {
		n.FailOverFrozen(f.down)
	} else {
		n.FailOver(f.down)
	}
	time.Sleep(f.down)
}

// replicatedUntil returns a moment up to which a node's replica surely has its writes.
func (w *world) replicatedUntil(node int) moment {
	w.mu.Lock()
	defer w.mu.Unlock()
	until := w.now() - w.replicaLatency()
	for _, f := range slices.Backward(w.faults) {
		if f.stalls && f.node == node && f.during(until, until) {
			until = f.from
		}
	}
	return until
}

func (w *world) restart(node int, down time.Duration) {
	w.recordLoss(fault{name: "restarted empty", node: node, silences: true, forgets: true, kept: nothing}, down)
	w.net.Node(node).Restart(down)
	time.Sleep(down)
}

func (w *world) restartFromSnapshot(node int, age, down time.Duration) {
	saved := w.now()
	w.net.Node(node).Snapshot()
	time.Sleep(age)
	w.recordLoss(fault{name: fmt.Sprintf("restarted as it was at %v", saved), node: node, silences: true, forgets: true, kept: saved}, down)
	w.net.Node(node).RestartFromSnapshot(down)
	time.Sleep(down)
}

func (w *world) flush(node int) {
	w.recordLoss(fault{name: "was flushed", node: node, forgets: true, kept: nothing}, 0)
	w.net.Node(node).Flush()
}

func attachReplica(w *world, r dice, _ time.Duration) { w.attachReplica(w.anyNode(r)) }

func (w *world) attachReplica(node int) {
	w.record(fault{name: "got its first replica", node: node, harmless: true, sign: true}, 0)
	w.net.Node(node).AttachReplica()
}

// giveFalseSign has clients think that a node may have lost data.
func (w *world) giveFalseSign(node int) {
	if w.denyInfo {
		w.flushScripts(node)
	} else {
		w.attachReplica(node)
	}
}

func evict(w *world, r dice, d time.Duration) {
	if !w.ledgered() { // the node has said that it never will
		return
	}
	node, chance := w.anyNode(r), pick(r, 0.05, 0.5, 1)
	w.record(fault{name: fmt.Sprint("evicts by a chance of ", chance), node: node, evicts: true}, d)
	w.net.Node(node).Evict(chance, d)
	time.Sleep(d)
}
