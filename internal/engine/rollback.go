package engine

import (
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// rollBack releases whatever a failed attempt may have written. It waits for
// that for a while, unless the caller has gone. A waiter that knows it was
// refused by others stays in line.
func (a *acquisition) rollBack(g *grant, refused bool) {
	undo := store.Request{Verb: store.Release, Value: g.value, Place: a.placeInTake()}
	var parts []store.Part
	for _, f := range g.writes {
		a.client.undoOnLanding(f, undo, a.TTL)
		parts = append(parts, written(f, refused)...)
	}
	if len(parts) == 0 {
		return
	}
	if a.waiter.hands() { // the release takes it out of line too
		a.waiter.rename()
	}
	a.rollback = new(a.client.newRelease(undo, parts, a.TTL))
	a.pursueRollback(a.rollbackDeadline(g, refused))
}

// rollbackDeadline does not add a second silence to the one that failed the attempt.
func (a *acquisition) rollbackDeadline(g *grant, refused bool) time.Time {
	from := g.sent
	if refused {
		from = time.Now()
	}
	return earlier(g.sent.Add(a.TTL), from.Add(releasePatience))
}

// giveBack frees keys that were handed to a waiter that has gone.
func (c *Client) giveBack(n store.Notice) {
	r := c.newRelease(store.Request{Verb: store.Release, Value: store.ValueOf(n.Token, "")}, c.store.Split(n.Keys), c.defaults.TTL)
	r.finishInBackground()
}

// undoOnLanding covers a request that is still on its way, and may be overtaken
// by its own release.
func (c *Client) undoOnLanding(f *store.Flight, undo store.Request, life time.Duration) {
	if isClosed(f.Landed()) {
		return
	}
	c.inBackground(func() {
		select {
		case <-f.Landed():
			new(c.newRelease(undo, written(f, false), life)).finish()
		case <-c.closed:
		}
	})
}

// written returns the parts where f may have left a lock, or a place in line.
func written(f *store.Flight, locksOnly bool) (parts []store.Part) {
	for i := range f.Ops {
		if op := &f.Ops[i]; op.Unknown() || op.Fence > 0 || op.Verb == store.Swap || refusedByItself(op) || !locksOnly && op.Standing.Ticket != 0 {
			parts = append(parts, op.Part)
		}
	}
	return parts
}

// refusedByItself reports whether a waiter has been handed keys that its take
// could not claim: one of them has since been deleted, or their slot is moving.
func refusedByItself(op *store.Op) bool {
	return slices.ContainsFunc(op.Holders, func(h store.Holder) bool { return h.Token == op.Value.Token() })
}

func (a *acquisition) pursueRollback(deadline time.Time) bool {
	return a.rollback.pursue(a.ctx.Done(), a.withinOutage(deadline), foregroundRounds)
}

// finishRollback comes before each attempt, which could otherwise be refused
// by its own forerunner's keys.
func (a *acquisition) finishRollback() outcome {
	r := a.rollback
	if r == nil || a.pursueRollback(time.Now().Add(releasePatience)) {
		a.rollback = nil
		return outcome{}
	}
	if a.ctx.Err() != nil {
		return outcome{err: errInterrupted}
	}
	return outcome{err: r.err}
}
