package recovery

import (
	"context"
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
	// RepeatReleases frees again, in the background, the keys that were freed last.
	RepeatReleases()
	// Broken says that a lease, which may be another client's, has lost a key.
	Broken(store.Tenure)
	RecoveryBegan()
	RecoveryEnded(lasted time.Duration)
}

// A membership is the part of a Member that all its rolls share.
type membership struct {
	store  *store.Store
	leases Leases
	name   string
	grace  time.Duration

	ctx     context.Context // ends at Close
	running sync.WaitGroup

	fence    atomic.Int64              // the greatest that it has been granted
	caughtUp atomic.Pointer[time.Time] // when it last began to reclaim

	mu      sync.Mutex
	term    time.Duration // the longest TTL since it last left; 0 while it is not to be on the rolls
	ready   bool          // some roll has given a pass for that term
	used    bool          // since the last look
	usedAt  time.Time
	closing bool
}

// currentTerm lets an idle member leave. The caller holds mu.
func (m *membership) currentTerm(now time.Time) time.Duration {
	switch {
	case m.term == 0:
	case m.used || m.leases.Any():
		m.used, m.usedAt = false, now
	case now.Sub(m.usedAt) >= linger:
		m.term, m.ready = 0, false
	}
	return m.term
}
