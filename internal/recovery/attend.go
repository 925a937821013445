package recovery

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// mostVisits bounds the visits that wait on a silent server, each with a connection.
const mostVisits = 4

// attend visits the roll until that has moved, or the Member closes.
func (r *roll) attend() {
	for {
		v := r.visitUntilAnswered()
		if v == nil || errors.Is(v.err, store.ErrNotHome) {
			return
		}
		if pause, more := r.takeIn(v); !more || !r.poked.wait(r.member.ctx, pause) {
			return
		}
	}
}

// visitUntilAnswered returns the first visit to succeed, or the first that it sent if that
// fails. It returns nil at Close. The first is never given up, since the server may only be slow.
func (r *roll) visitUntilAnswered() *visit {
	m := r.member
	ctx, cancel := context.WithCancel(m.ctx)
	defer cancel()
	ended := make(chan *visit)
	r.poked.clear()
	first, patience := r.send(ctx, ended)
	var later []*visit
	silence := time.NewTicker(patience)
	defer silence.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case v := <-ended:
			if v.err == nil || v == first {
				return v
			}
		case <-silence.C:
			if len(later) == mostVisits-1 {
				later[0].cancel()
				later = slices.Delete(later, 0, 1)
			}
			r.noteSilence()
			m.store.Doubt(r.home)
			v, _ := r.send(ctx, ended)
			later = append(later, v)
		}
	}
}

// send begins a visit, whose goroutine ends with ctx. It says how long a reply may take.
func (r *roll) send(ctx context.Context, ended chan<- *visit) (v *visit, patience time.Duration) {
	m := r.member
	m.mu.Lock()
	defer m.mu.Unlock()
	r.sent++
	v = &visit{VisitRequest: r.nextRequest(time.Now()), serial: r.sent}
	ctx, v.cancel = context.WithCancel(ctx)
	go func() {
		v.found, v.err = m.store.Visit(ctx, r.home, v.VisitRequest)
		select {
		case ended <- v:
		case <-ctx.Done():
		}
	}()
	if r.seen.Era == 0 {
		return v, firstPatience
	}
	return v, max(beat, redialTrips*r.roundTrip)
}
