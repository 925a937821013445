package lease

import (
	"time"

	"github.com/leasehold/leasehold/internal/protocol"
)

// rollBack releases whatever a failed attempt may have written. It waits for
// that while the caller is still there, but not for a server that is silent.
func (a *acquisition) rollBack(g *grant) {
	undo := protocol.Request{Verb: protocol.Release, Value: g.value}
	if a.waiter != nil {
		undo.Place.Ticket = a.waiter.ticket
	}
	client, ttl, patience := a.client, a.ttl, releasePatience

	var parts []protocol.Part
	for _, f := range g.writes {
		if !isClosed(f.Landed()) {
			patience = min(patience, ttl/5)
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
		a.rollback.pursue(a.ctx.Done(), time.Now().Add(patience), foregroundRounds)
	}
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
	if r == nil || r.pursue(a.ctx.Done(), time.Now().Add(releasePatience), foregroundRounds) {
		a.rollback = nil
		return outcome{}
	}
	if a.ctx.Err() != nil {
		return outcome{err: errInterrupted}
	}
	return outcome{err: r.err}
}
