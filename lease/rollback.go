package lease

import (
	"time"

	"github.com/leasehold/leasehold/internal/protocol"
)

// rollBack releases whatever a failed attempt may have written. It waits for
// that for a while, unless the caller has gone.
func (a *acquisition) rollBack(g *grant) {
	undo := protocol.Request{Verb: protocol.Release, Value: g.value}
	if a.waiter != nil {
		undo.Place.Ticket = a.waiter.ticket
	}
	client, ttl := a.client, a.ttl

	var parts []protocol.Part
	for _, f := range g.writes {
		if !isClosed(f.Landed()) {
			// The request may still be on its way, and be overtaken by the release.
			client.inBackground(func() {
				select {
				case <-f.Landed():
					client.newRelease(undo, mayHold(f), ttl).finish()
				case <-client.closed:
				}
			})
		}
		parts = append(parts, mayHold(f)...)
	}
	if len(parts) > 0 {
		a.rollback = client.newRelease(undo, parts, ttl)
		a.pursueRollback(earlier(g.sent.Add(ttl), time.Now().Add(releasePatience)))
	}
}

func (a *acquisition) pursueRollback(deadline time.Time) bool {
	return a.rollback.pursue(a.ctx.Done(), a.withinOutage(deadline), foregroundRounds)
}

func mayHold(f *protocol.Flight) (parts []protocol.Part) {
	for i := range f.Ops {
		if op := &f.Ops[i]; op.MayHold() {
			parts = append(parts, op.Part)
		}
	}
	return parts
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
