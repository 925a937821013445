package lease

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
	"github.com/leasehold/leasehold/internal/line"
	"github.com/leasehold/leasehold/internal/store"
)

// startOverlooked is for a grant that was still on its way when the Client reclaimed
// its leases. Others may have been granted its keys since, so it starts only if Redis still
// has them. If not, it is given up.
func (a *acquisition) startOverlooked(ctx context.Context, g *grant, start func(*grant) bool) bool {
	for a.stillHas(ctx, g) {
		if start(g) {
			return true
		}
	}
	c := a.core
	undo := c.newRelease(store.ReleaseRequest{Value: g.value}, g.parts, a.ttl).inBackground()
	_ = undo.wait(ctx, time.Now().Add(releasePatience), releaseFailures) // it carries on regardless
	c.lobby.with(func(r *line.Room) { r.Released(g.value.Token()) })
	return false
}

// stillHas renews g, whose keys then count from now.
func (a *acquisition) stillHas(ctx context.Context, g *grant) bool {
	g.sent = time.Now()
	ctx, cancel := context.WithDeadline(ctx, lifetime.Deadline(g.sent, a.ttl))
	defer cancel()
	var failed atomic.Bool
	renewals := make([]store.Renewal, len(g.parts))
	for i, part := range g.parts {
		renewals[i] = store.Renewal{Claim: a.claim(g.value), Part: part, Done: func(r store.RenewResult) {
			if r.Err != nil || r.Missing != nil {
				failed.Store(true)
			}
		}}
	}
	a.core.server.Renew(ctx, renewals)
	return !failed.Load() && ctx.Err() == nil
}
