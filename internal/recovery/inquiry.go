package recovery

import (
	"context"
	"errors"

	"github.com/leasehold/leasehold/internal/store"
)

var errNoReply error = &store.Failure{Err: errors.New("no reply"), Effect: store.NotRun}

// An inquiry waits for a visit that began after it did.
type inquiry struct {
	roll   *roll
	serial int
}

// await reports moved if the roll is no longer that primary's.
func (q inquiry) await(ctx context.Context, grants bool) (moved bool, err error) {
	r, m := q.roll, q.roll.member
	for {
		m.mu.Lock()
		moved = r.retired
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
