package recovery

import (
	"context"
	"errors"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

var errNoReply error = &store.Failure{Err: errors.New("no reply"), Effect: store.NotRun}

// An inquiry waits for a visit that began after it did.
type inquiry struct {
	roll   *roll
	serial int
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
	if grants && r.err == nil && r.seen.Recovery != nil {
		q.serial = r.ended // it will hear of the end anyway
	} else {
		r.poked.raise()
	}
	begun[h] = q
	return q, nil
}

// await reports moved if the roll is no longer that primary's.
func (q inquiry) await(ctx context.Context, grants bool) (moved bool, err error) {
	r, m := q.roll, q.roll.member
	for {
		m.mu.Lock()
		moved = m.rolls[r.home] != r
		settled, err := q.verdict(grants)
		changed := r.changed
		m.mu.Unlock()
		switch {
		case moved:
			return true, nil
		case settled:
			return false, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false, errNoReply
		}
	}
}

// verdict needs the Member's mutex.
func (q inquiry) verdict(grants bool) (settled bool, err error) {
	switch r := q.roll; {
	case r.ended < q.serial:
		return false, nil
	case errors.Is(r.err, store.ErrHalfMoved): // the keys are handled one by one then, which needs no pass
		return true, nil
	case r.err != nil:
		return true, r.err
	case !grants:
		return !r.behind(), nil
	case r.seen.Eviction.Unsafe():
		return true, &store.Failure{Err: &Evicting{Policy: r.seen.Eviction.Policy}, Class: store.Permanent, Effect: store.NotRun}
	case r.seen.Recovery != nil:
		return true, &store.Failure{Err: r.pause(), Effect: store.NotRun}
	default:
		return r.permission() == store.MayGrant || r.member.term == 0, nil
	}
}
