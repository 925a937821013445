package store

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

var swapScript = newScript("swap", keeping)

// A SwapRequest grants the claim the place of Former, a voucher's, if it is not there yet.
type SwapRequest struct {
	Claim
	Former Value

	// Repeatable lets a late swap be sent again within the call. OnItsWay does not cover the copies.
	Repeatable bool
}

// A SwapResult has a fence, or names a key that has neither value. The others were swapped all the same.
type SwapResult struct {
	Outcome
	Fence int64
	Gone  string
}

func (r *SwapResult) fence() *int64 { return &r.Fence }

// Swap passes keys from one token to another, without freeing them. It is safe to send twice.
func (s *Store) Swap(ctx context.Context, by time.Time, r SwapRequest, parts []Part) []SwapResult {
	c := s.grantingCall(ctx, by)
	return settleFences(c, r.Claim, run(c, r, parts, nil))
}

func (r SwapRequest) task(p Part, _ string) transport.Task {
	t := r.replicated(newTask(swapScript, p, string(r.Value), millis(r.TTL), string(r.Former)))
	t.Repeatable = r.Repeatable
	return t
}

func (SwapRequest) decode(d *decoder, reply any) (r SwapResult, wrote bool) {
	fields := d.list(reply)
	r.Gone = d.keyOrNone(at(fields, 1))
	if r.Gone == "" && !d.alone {
		r.Fence = d.fence(at(fields, 0))
	}
	return r, r.Gone == ""
}

func (r SwapRequest) keyByKey(c call, p Part) (SwapResult, error) {
	results, err := writeEachKey(c, r, p)
	for _, result := range results {
		if result.Gone != "" {
			return result, err
		}
	}
	if err != nil {
		return SwapResult{}, err
	}
	fence, err := c.drawSlotsFence(r.Claim, p.Slot, 0)
	return SwapResult{Outcome: fencedLater(), Fence: fence}, err
}
