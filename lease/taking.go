package lease

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// taking is the method of a caller that stands in no line: each attempt is a take under a new token.
type taking struct {
	request  *request
	parts    []store.Part // of all the keys; for DoSome, nil
	rollback *cleanUp     // of the last attempt
}

func newTaking(r *request) taking {
	if r.limit > 0 {
		return taking{request: r}
	}
	return taking{request: r, parts: leastKeyFirst(r.core.server.Split(r.keys))}
}

func (m *taking) take(ctx context.Context, a *attempt) error {
	if m.request.limit > 0 {
		return a.takeSome(ctx)
	}
	return a.takeAll(ctx, m.parts)
}

func (m *taking) attempt(ctx context.Context, t turn) (*grant, error) {
	if err := m.finishRollback(ctx, t); err != nil {
		return nil, err
	}
	a := newAttempt(m.request, t, m.request.newValue(), store.Place{Jump: t.Jump})
	if err := m.take(ctx, a); err != nil {
		m.rollBack(ctx, a, err)
		return nil, err
	}
	return &a.grant, nil
}

// rollBack waits for a while, unless the caller has gone.
func (m *taking) rollBack(ctx context.Context, a *attempt, why error) {
	from := a.sent // so as not to add a second silence to the one that failed the attempt
	switch {
	case a.wroteMany(): // undoing it may take as long again
		from = time.Now().Add(time.Since(a.sent))
	case wasRefused(why):
		from = time.Now()
	}
	m.rollback = a.rollBack()
	_ = m.rollback.wait(ctx, a.rollbackDeadline(from), releaseFailures) // it carries on regardless
}

// wroteMany reports whether the attempt's time may have gone on work, and not on a silence.
func (a *attempt) wroteMany() bool {
	keys := 0
	for _, o := range a.touched {
		if o.Err == nil {
			keys += len(o.Keys)
		}
	}
	return keys > 4*store.PartKeys
}

// finishRollback comes before each attempt, which could otherwise be refused by its own forerunner's keys.
func (m *taking) finishRollback(ctx context.Context, t turn) error {
	if m.rollback == nil {
		return nil
	}
	err := m.rollback.wait(ctx, earlier(time.Now().Add(releasePatience), t.outageEnds), releaseFailures)
	switch {
	case err == nil:
		m.rollback = nil
	case ctx.Err() != nil:
		return errInterrupted
	}
	return err
}

func (*taking) covered(bool) bool                          { return false }
func (*taking) pause(ctx context.Context, limit time.Time) { sleepUntil(ctx, limit) }
func (*taking) finish(context.Context, bool)               {}
