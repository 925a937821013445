package recovery

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// Leases are what a Member protects. Only Reclaim may block.
type Leases interface {
	// Any reports whether a call is open, or is cleaning up. A call must be open before it is admitted.
	Any() bool
	// Reclaim sends every lease's keys on h's primary to [store.Store.Reclaim], and ends
	// those that are lost. After an error it is called again.
	Reclaim(ctx context.Context, h store.Home) error
	// Broken says that a lease, which may be another client's, has lost a key.
	Broken(store.Tenure)
	RecoveryBegan()
	RecoveryEnded(lasted time.Duration)
}

// A Member is one client's place on the rolls. It is the store's [store.Guard].
type Member struct {
	store  *store.Store
	leases Leases
	name   string
	grace  time.Duration

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	running sync.WaitGroup
	survey  signal

	fence    atomic.Int64              // the greatest that it has been granted
	caughtUp atomic.Pointer[time.Time] // when it last began to reclaim

	mu      sync.Mutex
	rolls   map[store.Home]*roll
	term    time.Duration // the longest TTL since it last left; 0 while it is not to be on the rolls
	ready   bool          // some roll has given a pass for that term
	used    bool          // since the last look
	usedAt  time.Time
	closing bool
}

// New protects s's leases from now on. It does no I/O.
func New(s *store.Store, leases Leases, owner string, grace time.Duration) *Member {
	m := &Member{store: s, leases: leases, name: store.NewMemberName(owner), grace: grace, rolls: map[store.Home]*roll{}}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	s.Protect(m)
	return m
}

// Admit comes before a call's first request for keys. As a rule it returns at once.
// Otherwise it joins the roll of key's primary, and fails as [Member.Verify] does.
func (m *Member) Admit(ctx context.Context, by time.Time, key string, ttl time.Duration) error {
	m.mu.Lock()
	m.used = true
	if ttl > m.term && !m.closing {
		m.lengthenTerm(ttl)
	}
	ready := m.ready
	m.mu.Unlock()
	if ready {
		return nil
	}
	return m.Verify(ctx, by, []store.Part{{Keys: []string{key}}}, true)[0]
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

// currentTerm lets an idle member leave. The caller holds mu.
func (m *Member) currentTerm(now time.Time) time.Duration {
	switch {
	case m.term == 0:
	case m.used || m.leases.Any():
		m.used, m.usedAt = false, now
	case now.Sub(m.usedAt) >= linger:
		m.term, m.ready = 0, false
	}
	return m.term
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
		r := &roll{member: m, home: h, poked: newSignal(), changed: make(chan struct{}), gone: make(chan struct{})}
		m.rolls[h] = r
		m.running.Go(r.attend)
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
