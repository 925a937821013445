package lease

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
	"github.com/leasehold/leasehold/internal/store"
)

// resuming is the method of a caller with a voucher. Whoever wins the least key wins
// them all. Every attempt uses one token, and so carries on from the last.
type resuming struct {
	request *request
	swap    store.SwapRequest // puts the call's token in the voucher's place
	last    *attempt
	touched []store.Outcome // by all attempts

	// What is known of the least of several keys.
	wonLeast, mayHaveWonLeast bool
}

// newResuming checks the call's voucher, and takes the call's permits from it.
func newResuming(r *request) (*resuming, error) {
	token, permits, err := parseVoucher(r.voucher, r.keys)
	switch {
	case r.limit > 0:
		return nil, invalid("DoSome cannot resume a hand-off, which is of all its keys")
	case err != nil:
		return nil, err
	case r.permits > 0 && r.permits != max(permits, 1):
		return nil, invalid("the keys were handed off with other permits")
	}
	r.permits = permits
	return &resuming{request: r, swap: store.SwapRequest{Claim: r.claim(r.newValue()), Former: store.ValueOf(token, "")}}, nil
}

func (m *resuming) attempt(ctx context.Context, t turn) (*grant, error) {
	server, keys := m.request.core.server, m.request.keys
	a := newAttempt(m.request, t, m.swap.Value, store.Place{})
	m.last = a
	if len(keys) > 1 {
		results, err := m.send(ctx, m.swapAlone(), m.leastKey())
		for _, r := range results {
			m.wonLeast = m.wonLeast || err == nil
			m.mayHaveWonLeast = m.mayHaveWonLeast || r.Err != nil && store.MayHaveRun(r.Err)
		}
		if err != nil {
			return nil, err
		}
		a.sent = time.Now() // the next swap gives every key its whole TTL
	}

	a.keys, a.parts = keys, server.Split(keys) // only now, since the store may learn of slots from its first request
	results, err := m.send(ctx, m.swap, a.parts)
	if err != nil {
		return nil, err
	}
	if len(keys) == 1 && server.Split(keys)[0].Slot != a.parts[0].Slot {
		return m.attempt(ctx, t) // that was its first request, so the fence missed the slot's counter
	}
	for _, r := range results {
		a.record(r.Outcome, r.Fence, nil)
	}
	if err := a.complete(ctx); err != nil {
		return nil, err
	}
	return &a.grant, nil
}

// swapAlone is for the least key. Replicas need confirm only the next step, which writes that key again.
func (m *resuming) swapAlone() store.SwapRequest {
	swap := m.swap
	swap.Replicas = 0
	return swap
}

func (m *resuming) leastKey() []store.Part {
	return m.request.core.server.Split([]string{slices.Min(m.request.keys)})
}

func (m *resuming) send(ctx context.Context, swap store.SwapRequest, parts []store.Part) ([]store.SwapResult, error) {
	if err := m.last.tooLate(ctx); err != nil {
		return nil, err
	}
	var err error
	var gone string
	results := m.request.core.server.Swap(ctx, m.last.deadline(), swap, parts)
	for _, r := range results {
		m.touched = append(m.touched, r.Outcome)
		err = worse(err, r.Err)
		gone = cmp.Or(gone, r.Gone)
	}
	switch {
	case err != nil:
		return results, explain(ctx, m.last.deadline(), err)
	case gone != "":
		spent := fmt.Errorf("%w: the hand-off of %q has run out, or was resumed by another", ErrLost, gone)
		return results, &store.Failure{Err: spent, Class: store.Permanent}
	}
	return results, nil
}

func (*resuming) covered(bool) bool                          { return false }
func (*resuming) pause(ctx context.Context, limit time.Time) { sleepUntil(ctx, limit) }

// finish frees what a failed call has taken over.
func (m *resuming) finish(ctx context.Context, granted bool) {
	if granted || m.last == nil {
		return
	}
	deadline := m.last.rollbackDeadline(m.last.sent)
	switch {
	case len(m.request.keys) == 1:
		m.last.touched = m.touched
		_ = m.last.rollBack().wait(ctx, deadline, releaseFailures) // it carries on regardless
	case m.wonLeast || m.mayHaveWonLeast:
		freed := make(chan struct{})
		m.request.core.pending.inBackground(func(ctx context.Context) {
			defer close(freed)
			m.forfeit(ctx)
		})
		await(ctx, deadline, freed)
	}
}

// forfeit frees the keys that have the call's token. If that includes the least
// key, nobody can resume the others any more, so it frees them too.
func (m *resuming) forfeit(ctx context.Context) {
	c := m.request.core
	parts := c.server.Split(m.request.keys)
	own, vouchers := store.ReleaseRequest{Value: m.swap.Value}, store.ReleaseRequest{Value: m.swap.Former}
	if m.wonLeast { // at once, since the voucher's release may have to wait for a shard
		c.newRelease(own, parts, m.swap.TTL).inBackground()
	}
	if m.wonLeast || m.winsLeastKey(ctx) {
		c.newRelease(vouchers, parts, maxTTL).finish(ctx, nil)
	}
	c.newRelease(own, parts, m.swap.TTL).finish(ctx, nil) // last, since until now a late swap could still work
}

// winsLeastKey settles a swap whose outcome is unknown, by sending it again for
// as long as a hand-off can last. Only looking would not do: the first request
// may still be on its way. A key that has gone may also have been won, and run out.
func (m *resuming) winsLeastKey(ctx context.Context) bool {
	c := m.request.core
	swap := newResender(c.pending, swaps(c.server, m.swapAlone()), m.leastKey(), maxTTL)
	swap.finish(ctx, nil)
	switch {
	case !swap.confirmed():
		return false
	case swap.gone == "":
		return true
	}
	return passed(lifetime.Deadline(m.request.began, m.swap.TTL)) && m.outwaitRival(ctx)
}

// outwaitRival returns true once nobody can be in the middle of resuming: the
// least key is free, or whoever has it has had a TTL to finish.
func (m *resuming) outwaitRival(ctx context.Context) bool {
	c := m.request.core
	for finished := time.Now().Add(m.swap.TTL); !passed(finished); {
		next := time.Now().Add(maxResendPause)
		if seen := c.server.Look(ctx, next, store.LookRequest{}, m.leastKey())[0]; seen.Err == nil && seen.Holders == nil {
			return true
		}
		if !sleepUntil(c.pending.closing, next) {
			return false
		}
	}
	return true
}
