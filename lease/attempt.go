package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
	"github.com/leasehold/leasehold/internal/store"
)

var (
	errInterrupted = errors.New("the context ended")
	errTooSlow     = errors.New("no reply in time for the TTL")
)

// A refusal says who is in the way.
type refusal struct {
	holders  []store.Holder // a waiter stands behind the first
	standing store.Standing
}

func (*refusal) Error() string { return "refused" }

// An attempt is one token's claim on keys. Its grant counts only if every request
// was answered in time.
type attempt struct {
	grant
	request    *request
	place      store.Place
	outageEnds time.Time

	touched  []store.Outcome // where it may have left a lock
	bypassed bool            // it was granted in a half-moved slot, with no regard to the lines
}

func newAttempt(r *request, t turn, value store.Value, place store.Place) *attempt {
	return &attempt{grant: grant{value: value, sent: time.Now()}, request: r, place: place, outageEnds: t.outageEnds}
}

// deadline is when to stop waiting for a reply.
func (a *attempt) deadline() time.Time {
	return earlier(lifetime.Deadline(a.sent, a.request.ttl), a.outageEnds)
}

// tooLate comes before each request, and before the grant is used.
func (a *attempt) tooLate(ctx context.Context) error {
	switch {
	case ctx.Err() != nil:
		return errInterrupted
	case passed(lifetime.Deadline(a.sent, a.request.ttl)):
		return errTooSlow
	}
	return nil
}

// explain returns why a request that had until deadline failed, if it did.
func explain(ctx context.Context, deadline time.Time, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errInterrupted
	case passed(deadline):
		return errTooSlow
	}
	return err
}

// record notes the outcome of a write to one part.
func (a *attempt) record(o store.Outcome, fence int64, holders []store.Holder) {
	// A waiter is refused by its own token if it was handed keys that its take could not
	// claim: one of them has since been deleted, or their slot is moving.
	own := func(h store.Holder) bool { return h.Token == a.value.Token() }
	unknown := o.Err != nil && store.MayHaveRun(o.Err)
	if unknown || fence > 0 || slices.ContainsFunc(holders, own) {
		a.touched = append(a.touched, o)
	}
	a.fence = max(a.fence, fence)
}

// atomic reports whether one script has both written the keys and drawn the fence.
func (a *attempt) atomic() bool { return len(a.touched) == 1 && !a.touched[0].FencedLater }

// complete is the last step before a grant is used. One that took several scripts has the
// greatest of their fences. So it must check that it still had every key once that was
// drawn, and raise each slot's counter to it, or a later holder could have a lesser one.
func (a *attempt) complete(ctx context.Context) error {
	if err := a.tooLate(ctx); err != nil {
		return err
	}
	if a.atomic() {
		a.sent = a.sent.Add(a.touched[0].Queued) // or a long queue would leave it no time to renew
		return nil
	}
	sent := time.Now()
	var err error
	request := store.ConfirmRequest{Claim: a.request.claim(a.value), Fence: a.fence}
	for _, r := range a.request.core.server.Confirm(ctx, a.deadline(), request, a.parts) {
		if r.Err == nil && r.Gone != "" {
			r.Err = fmt.Errorf("%q vanished as it was being granted", r.Gone)
		}
		err = worse(err, r.Err)
	}
	if err != nil {
		return explain(ctx, a.deadline(), err)
	}
	if err := a.tooLate(ctx); err != nil {
		return err
	}
	a.sent = sent // every key has its whole TTL again
	return nil
}
