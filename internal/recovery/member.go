package recovery

import (
	"context"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// A Member is one client's place on the rolls. It is the store's [store.Guard].
type Member struct {
	membership
	cancel context.CancelFunc

	// Guarded by mu.
	rolls  map[store.Home]*roll
	survey signal // nil until it follows a cluster's slots
}

// New protects s's leases from now on. It does no I/O.
func New(s *store.Store, leases Leases, owner string, grace time.Duration) *Member {
	m := &Member{
		membership: membership{store: s, leases: leases, name: store.NewMemberName(owner), grace: grace},
		rolls:      map[store.Home]*roll{},
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	s.Protect(m)
	return m
}

// lengthenTerm stops grants until the rolls have the new term. The caller holds mu.
func (m *Member) lengthenTerm(term time.Duration) {
	m.term, m.ready = term, false
	for _, r := range m.rolls {
		r.givePass()
		r.poked.raise()
	}
	m.survey.raise()
	if m.store.HasSeveralRolls() && m.survey == nil {
		m.survey = newSignal()
		m.running.Go(m.followSlots)
	}
}

// Granted notes a lease's fence, so that later ones are greater even if Redis forgets it.
func (m *Member) Granted(fence int64) {
	for seen := m.fence.Load(); fence > seen && !m.fence.CompareAndSwap(seen, fence); {
		seen = m.fence.Load()
	}
}

// Overlooked reports whether a grant that was asked for then may have been forgotten since,
// and left out of the reclaim. If it reports false, Reclaim will see what the caller does
// under the lock that it holds.
func (m *Member) Overlooked(asked time.Time) bool {
	caughtUp := m.caughtUp.Load()
	return caughtUp != nil && asked.Before(*caughtUp)
}

// Heard implements [store.Guard].
func (m *Member) Heard(n store.News) {
	if n.Broken.Token != "" {
		m.leases.Broken(n.Broken)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range m.rolls {
		switch {
		case n.Left != "":
			r.known = slices.DeleteFunc(slices.Clone(r.known), func(other store.Member) bool { return other.Name == n.Left })
		case n.Resumed && m.term > 0: // it may have missed a Break
			r.recheck = true
		case n.Resumed || n.Recovery: // even if it has left, since an older roll may have come back
			r.mayBeListed(time.Now())
			r.poked.raise()
		}
	}
	if n.Recovery {
		m.survey.raise()
	}
}

// rollAt starts to attend h's roll, unless the Member is closing. The caller holds mu.
func (m *Member) rollAt(h store.Home) *roll {
	if m.rolls[h] == nil && !m.closing {
		r := &roll{member: &m.membership, home: h, poked: newSignal(), changed: make(chan struct{}), gone: make(chan struct{})}
		m.rolls[h] = r
		m.running.Go(func() {
			r.attend()
			m.mu.Lock()
			defer m.mu.Unlock()
			delete(m.rolls, h)
			r.retire()
			m.survey.raise()
		})
	}
	return m.rolls[h]
}

// followSlots joins every primary of a cluster, since a key may move to any of them.
// It waits for a beat first, which spares a short-lived process.
func (m *Member) followSlots() {
	for pause := beat; m.survey.wait(m.ctx, pause); {
		m.mu.Lock()
		idle := m.term == 0
		m.mu.Unlock()
		if pause = forever; idle {
			continue
		}
		homes, err := m.store.Homes(m.ctx)
		if pause = surveyEvery; err != nil {
			pause = beat
		}
		m.mu.Lock()
		for _, h := range homes {
			m.rollAt(h)
		}
		m.mu.Unlock()
	}
}

// Leave takes the client off the rolls, if Redis answers before ctx ends, and soon. It must
// have no lease, and take none afterwards.
func (m *Member) Leave(ctx context.Context) {
	var leaving []*roll
	var slowest time.Duration
	m.mu.Lock()
	m.closing, m.term, m.ready = true, 0, false
	for _, r := range m.rolls {
		if !r.listedUntil.IsZero() {
			leaving, slowest = append(leaving, r), max(slowest, r.roundTrip)
			r.poked.raise()
		}
	}
	m.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, leavePatience+2*slowest)
	defer cancel()
	for _, r := range leaving {
		select {
		case <-r.gone:
		case <-ctx.Done():
		}
	}
}

// Close ends the Member's goroutines. One that is in the application's Limiter ends when that returns.
func (m *Member) Close() {
	m.mu.Lock()
	m.closing = true
	m.mu.Unlock()
	m.cancel()
	m.running.Wait()
}
