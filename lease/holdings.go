package lease

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/leasehold/leasehold/internal/mailbox"
	"github.com/leasehold/leasehold/internal/store"
)

var errRecovering = errors.New("grants wait until holders have reclaimed their keys")

// holdings are a Client's leases, as [recovery.Leases].
type holdings struct {
	core  *core
	calls *openCalls

	// Leases are not indexed by token, so one pass over them serves all the news since the last.
	searches mailbox.Mailbox
	mu       sync.Mutex
	broken   map[string][]string // keys, by token
}

func newHoldings(c *core, calls *openCalls) *holdings {
	return &holdings{core: c, calls: calls, searches: mailbox.Mailbox{Workers: 1}}
}

func (h *holdings) Any() bool {
	count, _ := h.core.pending.left()
	return count > 0
}

// RepeatReleases tries each once, and briefly, so as to hold up no other release.
func (h *holdings) RepeatReleases() {
	c, by := h.core, time.Now().Add(time.Second)
	for _, past := range c.recent.stillMatter() {
		c.releases.Post(func() {
			c.server.Release(c.pending.closing, by, store.ReleaseRequest{Value: past.value}, past.parts)
		})
	}
}

func (h *holdings) Reclaim(ctx context.Context, home store.Home) error {
	var parts []store.Reclamation
	var reclaims []reclaim
	for _, l := range h.calls.all() {
		if r := l.toReclaim(); r.parts != nil {
			reclaims, parts = append(reclaims, r), append(parts, r.parts...)
		}
	}
	if parts == nil {
		return nil
	}
	results, err := h.core.server.Reclaim(ctx, home, parts)
	if err != nil {
		return err
	}
	for _, r := range reclaims {
		err = worse(err, r.ended(results[:len(r.parts)]))
		results = results[len(r.parts):]
	}
	return err
}

func (h *holdings) Broken(t store.Tenure) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.broken == nil {
		h.broken = map[string][]string{}
		h.searches.Post(h.loseBroken)
	}
	h.broken[t.Token] = append(h.broken[t.Token], t.Key)
}

func (h *holdings) loseBroken() {
	h.mu.Lock()
	broken := h.broken
	h.broken = nil
	h.mu.Unlock()
	for _, l := range h.calls.all() {
		if l.currentState() == acquiring {
			continue
		}
		for _, key := range broken[l.value.Token()] {
			l.loseBroken(l.value.Token(), key)
		}
	}
}

func (h *holdings) RecoveryBegan() {
	report := h.core.report
	report.warn("Redis is new or may have lost data", "", errRecovering)
	report.tell(report.ofRecoveries, Event{Kind: RecoveryBegan})
}

func (h *holdings) RecoveryEnded(lasted time.Duration) {
	report := h.core.report
	report.tell(report.ofRecoveries, Event{Kind: RecoveryEnded, Waited: lasted})
}
