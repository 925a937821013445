package lease

import (
	"context"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
	"github.com/leasehold/leasehold/internal/store"
)

// strayPause is how often releaseStrays looks whether it is its turn.
const strayPause = 10 * time.Millisecond

// A reclaim puts one lease's keys back as they would be if Redis had forgotten nothing.
type reclaim struct {
	lease *Lease
	parts []store.Reclamation
}

// toReclaim includes keys that are being released, so that the release finds them, and those
// of a lease that was not renewed, which protect its holder while it stops.
func (l *Lease) toReclaim() reclaim {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := reclaim{lease: l}
	if l.state == acquiring || l.state > releasing || l.robbed {
		return r
	}
	l.checkClockLocked()
	ttl := l.settings.ttl
	add := func(part store.Part, left time.Duration) {
		if left > 0 {
			r.parts = append(r.parts, store.Reclamation{Part: part, Value: l.value, Fence: l.fence, TTL: ttl, For: left})
		}
	}
	for i := range l.parts {
		switch p := &l.parts[i]; {
		case p.emptied():
		case l.state == held:
			add(p.currentLocked(), ttl)
		default:
			add(p.currentLocked(), time.Until(lifetime.RunsOut(p.item.Deadline(), ttl)))
		}
	}
	if index := l.index.Load(); index != nil {
		for parts := range index.freeing {
			for _, part := range *parts {
				add(part, ttl)
			}
		}
	}
	return r
}

// ended takes in a result for each part, and returns the error of any that must be sent again.
func (r reclaim) ended(results []store.ReclaimResult) (err error) {
	l := r.lease
	var putBack bool
	var written []store.Part
	for i, result := range results {
		err, putBack = worse(err, result.Err), putBack || result.PutBack > 0
		if result.PutBack > 0 || result.Err != nil && store.MayHaveRun(result.Err) {
			written = append(written, r.parts[i].Part)
		}
		if at := slices.IndexFunc(result.Lost, func(key string) bool { return !l.hasFreed(key) }); at >= 0 {
			l.loseKey(result.Lost[at])
		}
	}
	if strays := l.afterReclaim(written, putBack); strays != nil {
		l.core.pending.inBackground(func(ctx context.Context) { l.releaseStrays(ctx, strays) })
	}
	return err
}

// afterReclaim returns those of the written keys whose release may have overtaken their reclaim.
func (l *Lease) afterReclaim(written []store.Part, putBack bool) (strays []store.Part) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state >= releasing {
		return written
	}
	if putBack && l.state == held {
		l.observe(Reclaimed, nil)
	}
	index := l.index.Load()
	if index == nil {
		return nil
	}
	for _, part := range written {
		part.Keys = slices.DeleteFunc(slices.Clone(part.Keys), func(key string) bool { return !index.freed[key] })
		if len(part.Keys) > 0 {
			strays = append(strays, part)
		}
	}
	return strays
}

// releaseStrays lets the lease's own releases go first, since they must find the keys.
func (l *Lease) releaseStrays(ctx context.Context, strays []store.Part) {
	for l.awaitsVerdict() {
		if !sleepUntil(ctx, time.Now().Add(strayPause)) {
			return
		}
	}
	newResender(l.core.pending, l.releaseUnder(store.Receipt{}), strays, l.settings.ttl).finish(ctx, nil)
}

func (l *Lease) awaitsVerdict() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	index := l.index.Load()
	return l.state == releasing || index != nil && len(index.freeing) > 0
}
