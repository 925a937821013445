package store

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

var takeScript = newScript("take", taking)

// A TakeRequest asks for every key of a part. If it is refused, and its Place can be
// handed keys, it is that waiter's check-in.
type TakeRequest struct {
	Claim
	Place Place

	// Unfinished marks the take, for that long, as one part of an attempt that may
	// yet be rolled back. Confirm ends the mark.
	Unfinished time.Duration
}

// A TakeResult has a fence or holders.
type TakeResult struct {
	Outcome
	Fence    int64    // above 0 if granted
	Holders  []Holder // what is in the way; a waiter stands behind the first
	Standing Standing

	withoutMSETEX bool
}

func (r *TakeResult) fence() *int64 { return &r.Fence }

// Take takes every key of each part, or none. Once one part is refused or fails,
// those that have not left are withdrawn, since they would only have to be rolled back.
func (s *Store) Take(ctx context.Context, by time.Time, r TakeRequest, parts []Part) []TakeResult {
	c := s.grantingCall(ctx, by)
	results := run(c, r, parts, func(result *TakeResult) bool { return result.Err == nil && result.Fence > 0 })
	for i := range results {
		if results[i].withoutMSETEX {
			s.lacksMSETEX.Store(true)
		}
	}
	return settleFences(c, r.Claim, results)
}

func (r TakeRequest) task(p Part, client string) transport.Task {
	return r.replicated(newTask(takeScript, p, string(r.Value), millis(r.TTL), millis(r.Unfinished), r.Place.arg(client)))
}

func (TakeRequest) decode(d *decoder, reply any) (r TakeResult, wrote bool) {
	fields, isList := reply.([]any)
	if !isList {
		return TakeResult{Fence: d.fence(reply)}, true
	}
	switch d.text(at(fields, 0)) {
	case "granted without MSETEX":
		r.Fence, r.withoutMSETEX = d.fence(at(fields, 1)), true
	case "handed over":
		r.Fence, r.Standing.Handed = d.fence(at(fields, 1)), true
	case "refused":
		r.Holders, r.Standing = d.holders(at(fields, 1)), d.standing(at(fields, 2))
	}
	d.require(r.Fence > 0 || r.Holders != nil)
	return r, r.Fence > 0
}

// keyByKey looks first, so that it seldom has to give keys back.
func (r TakeRequest) keyByKey(c call, p Part) (TakeResult, error) {
	if c.mustSplitAgain(p) {
		return TakeResult{}, ErrSplitAgain
	}
	seen, err := LookRequest{Value: r.Value}.keyByKey(c, p)
	if err != nil || seen.Holders != nil {
		return TakeResult{Holders: seen.Holders}, err
	}
	taken, holders, err := takeEachKey(c, r.Claim, p)
	if err != nil {
		return TakeResult{}, err
	}
	if holders != nil {
		if _, err := eachKey(c, ReleaseRequest{Value: r.Value}, Part{Keys: taken, Slot: p.Slot}); err != nil {
			return TakeResult{}, afterWriting(err)
		}
		return TakeResult{Holders: holders}, nil
	}
	fence, err := c.drawSlotsFence(r.Claim, p.Slot, 0)
	return TakeResult{Outcome: fencedLater(), Fence: fence, Standing: Standing{Bypassed: true}}, err
}
