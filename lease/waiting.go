package lease

import (
	"context"
	"errors"
	"hash/maphash"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
	"github.com/leasehold/leasehold/internal/line"
	"github.com/leasehold/leasehold/internal/recovery"
	"github.com/leasehold/leasehold/internal/store"
)

// leavePatience bounds a caller's wait for its entries to be removed.
const leavePatience = time.Second

// waiting is the method of a caller that stands in line. Package line makes its
// decisions; this sends what they call for, and reports back.
type waiting struct {
	taking
	lobby  *lobby
	waiter *line.Waiter
}

func newWaiting(ctx context.Context, r *request) *waiting {
	m := &waiting{taking: newTaking(r), lobby: r.core.lobby}
	want := line.Want{
		Parts: m.parts, KeyCount: r.keyCount(), Any: r.limit > 0, TTL: r.ttl, Replicas: r.replicas,
		MinHold: r.minHold > 0, Nested: r.outer != nil, NewValue: r.newValue,
	}
	want.GivesUp, _ = ctx.Deadline()
	if want.Any {
		want.Likeness = r.likeness()
		want.Parts = r.core.server.Split(r.chooseLines())
	}
	m.lobby.with(func(room *line.Room) { m.waiter = room.Enter(want, time.Now()) })
	return m
}

// likeness is equal for calls of DoSome that could stand in for each other. It is 0 for one
// with a long list, one that may have to pass others, and one whose only key is promised in arrival order.
func (r *request) likeness() uint64 {
	if r.keyCount() > polledWhole || r.outer != nil || r.keyCount() == 1 {
		return 0
	}
	var h maphash.Hash
	h.SetSeed(indexSeed)
	maphash.WriteComparable(&h, r.permits)
	for _, keys := range [][]string{r.keys, r.unreached} {
		for _, key := range keys {
			maphash.WriteComparable(&h, key)
		}
	}
	return h.Sum64()
}

func (m *waiting) attempt(ctx context.Context, t turn) (*grant, error) {
	g, err := m.takeTurn(ctx, t)
	if err == nil || wasRefused(err) || errors.Is(err, errInterrupted) {
		return g, err
	}
	var exit line.Exit
	m.lobby.with(func(room *line.Room) {
		if _, recovering := errors.AsType[*recovery.Pause](err); recovering {
			exit = room.Paused(m.waiter)
		}
		room.Failed(m.waiter, time.Now())
	})
	m.leave(exit)
	return g, err
}

func (m *waiting) takeTurn(ctx context.Context, t turn) (*grant, error) {
	err := m.finishRollback(ctx, t)
	if err != nil {
		return nil, err
	}
	var step line.Step
	m.lobby.with(func(room *line.Room) {
		m.waiter.Recount(m.request.keyCount())
		step = room.Next(m.waiter, time.Now(), t.Turn)
	})
	for err == nil {
		switch s := step.(type) {
		case line.Start:
			return &grant{value: s.Value, sent: s.Since, fence: s.Fence, keys: m.request.keys, parts: m.parts, handed: true}, nil
		case line.Stay:
			return nil, &refusal{holders: s.Holders}
		case line.Take:
			return m.sendTake(ctx, t, s)
		case line.CheckIn:
			step, err = m.sendCheckIn(ctx, t, s)
		}
	}
	return nil, err
}

func (m *waiting) sendTake(ctx context.Context, t turn, step line.Take) (*grant, error) {
	a := newAttempt(m.request, t, step.Value, step.Place)
	err := m.take(ctx, a)
	leftInLine := a.bypassed && step.InLine
	if err == nil && !leftInLine {
		return &a.grant, nil
	}
	m.lobby.with(func(room *line.Room) {
		if refused, ok := errors.AsType[*refusal](err); ok {
			room.Refused(m.waiter, time.Now(), refused.holders, refused.standing)
		}
		if len(a.touched) > 0 {
			room.RolledBack(m.waiter)
		}
	})
	m.rollBack(ctx, a, err)
	if err == nil {
		return m.takeTurn(ctx, t) // under its new token
	}
	return nil, err
}

func (m *waiting) sendCheckIn(ctx context.Context, t turn, step line.CheckIn) (next line.Step, err error) {
	c := m.request.core
	deadline := earlier(lifetime.Deadline(time.Now(), m.request.ttl), t.outageEnds)
	results := c.server.CheckIn(ctx, deadline, step.Request, step.Parts)
	m.leave(step.Former)

	var failed []store.Outcome
	for _, r := range results {
		if r.Err != nil {
			err = worse(err, r.Err)
			failed = append(failed, r.Outcome)
		}
	}
	if err == nil {
		m.lobby.with(func(room *line.Room) { next = room.CheckedIn(m.waiter, time.Now(), results) })
		return next, nil
	}
	var exit line.Exit
	m.lobby.with(func(room *line.Room) { exit = room.CheckInFailed(m.waiter) })
	c.releaseOnArrival(failed, exit.Request, store.PresenceLife)
	m.leave(exit)
	return nil, explain(ctx, deadline, err)
}

// leave spares others the wait for the entries to lapse.
func (m *waiting) leave(exit line.Exit) *cleanUp {
	if len(exit.Parts) == 0 {
		return nil
	}
	life := store.PresenceLife
	if exit.MayHold {
		life += m.request.ttl
	}
	r := m.request.core.newRelease(exit.Request, exit.Parts, life)
	r.optional = !exit.MayHold
	return r.inBackground()
}

func (m *waiting) covered(counted bool) (covered bool) {
	m.lobby.with(func(room *line.Room) { covered = room.Covered(m.waiter, time.Now(), counted) })
	return covered
}

func (m *waiting) urge() { m.lobby.with(func(room *line.Room) { room.Urge(m.waiter) }) }

func (m *waiting) pause(ctx context.Context, limit time.Time) {
	var watched []store.Part
	m.lobby.with(func(*line.Room) { watched = m.waiter.ListensTo() })
	for _, part := range watched {
		m.request.core.server.Listen(part.Keys[0], m.lobby)
	}
	m.request.core.heart.start()
	m.lobby.sleep(ctx, m.waiter, limit)
}

func (m *waiting) finish(ctx context.Context, granted bool) {
	var exit line.Exit
	if granted {
		m.lobby.with(func(room *line.Room) { exit = room.Granted(m.waiter, time.Now()) })
		m.leave(exit)
		return
	}
	m.lobby.with(func(room *line.Room) { exit = room.GaveUp(m.waiter, time.Now()) })
	// A caller that gives up and asks again must not find itself in the way.
	_ = m.leave(exit).wait(ctx, time.Now().Add(leavePatience), 1)
}
