package lease

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/watchdog"
)

// A grant is keys that Redis has given to a token.
type grant struct {
	value  store.Value
	sent   time.Time // the keys last for the TTL from here
	fence  int64
	keys   []string
	parts  []store.Part
	handed bool // by a release
}

// start turns a grant into a held lease. A scoped lease outlives the caller's
// cancel; any other is released by it. It does nothing, and reports false, if
// Redis may have forgotten the grant on its way.
func (l *Lease) start(g *grant, renewals *watchdog.Watchdog[*heldPart], began time.Time, attempts int) bool {
	c := l.core
	c.member.Granted(g.fence)
	l.mu.Lock()
	if c.member.Overlooked(g.sent) {
		l.mu.Unlock()
		return false
	}
	l.state = held
	l.keys, l.value, l.fence, l.handed = g.keys, g.value, g.fence, g.handed
	l.granted = time.Now()
	l.waited, l.attempts = l.granted.Sub(began), attempts
	l.ctx, l.cancel = l.call, l.cancelCall
	if l.scoped {
		l.ctx.Context, l.cancel = context.WithCancelCause(context.WithoutCancel(l.call.Context))
	} else {
		l.unattended = l.releaseSoon
	}
	l.observe(Acquired, nil)

	l.parts = make([]heldPart, len(g.parts))
	for i, part := range g.parts {
		p := &l.parts[i]
		p.lease, p.Part = l, part
		p.item = renewals.Watch(p, l.settings.ttl, g.sent)
	}
	if l.settings.maxHold > 0 {
		l.triggers = append(l.triggers, time.AfterFunc(l.settings.maxHold, l.checkClock).Stop)
	}
	if !l.scoped && l.caller.Done() != nil {
		l.triggers = append(l.triggers, context.AfterFunc(l.caller, l.unattended))
	}
	l.mu.Unlock()

	// Close may have looked at the lease before it was held.
	if c.pending.closing.Err() != nil {
		l.clientClosing()
	}
	if c.pending.closed.Err() != nil {
		l.abandon()
	}
	return true
}

func (l *Lease) clientClosing() {
	l.cancelCall(ErrClosed)
	if l.currentState() != acquiring && !l.scoped {
		l.releaseSoon()
	}
}
