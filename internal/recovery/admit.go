package recovery

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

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

// Verify implements [store.Guard]. With grants, an error may hold a [*Pause] or an [*Evicting].
func (m *Member) Verify(ctx context.Context, by time.Time, parts []store.Part, grants bool) []error {
	if !by.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, by)
		defer cancel()
	}
	errs, inquiries := make([]error, len(parts)), make([]inquiry, len(parts))
	begun := map[store.Home]inquiry{}
	for i, p := range parts {
		inquiries[i], errs[i] = m.inquire(ctx, p.Keys[0], grants, begun)
	}
	for i, p := range parts {
		for moved := errs[i] == nil; moved; {
			if moved, errs[i] = inquiries[i].await(ctx, grants); moved {
				inquiries[i], errs[i] = m.inquire(ctx, p.Keys[0], grants, map[store.Home]inquiry{})
				moved = errs[i] == nil
			}
		}
	}
	return errs
}

// inquire asks for a visit to the roll of key's primary, unless begun has that already.
func (m *Member) inquire(ctx context.Context, key string, grants bool, begun map[store.Home]inquiry) (inquiry, error) {
	h, err := m.store.HomeOf(ctx, key)
	switch {
	case ctx.Err() != nil:
		return inquiry{}, errNoReply
	case err != nil:
		return inquiry{}, err
	case begun[h].roll != nil:
		return begun[h], nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.rollAt(h)
	if m.closing {
		return inquiry{}, store.ErrClosed
	}
	q := inquiry{roll: r, serial: r.sent + 1}
	if grants && r.err == nil && !r.silent && r.seen.Recovery != nil {
		q.serial = r.ended // it will hear of the end anyway
	} else {
		r.poked.raise()
	}
	begun[h] = q
	return q, nil
}
