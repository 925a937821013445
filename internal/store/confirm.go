package store

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

var confirmScript = newScript("confirm", keeping)

// A ConfirmRequest finishes an attempt that has all its parts.
type ConfirmRequest struct {
	Claim
	Fence int64 // the attempt's
}

// A ConfirmResult says whether the part is still whole.
type ConfirmResult struct {
	Outcome
	Gone string // a key that was no longer ours
}

// Confirm extends the keys, ends the unfinished mark, and raises each slot's counter to the fence.
func (s *Store) Confirm(ctx context.Context, by time.Time, r ConfirmRequest, parts []Part) []ConfirmResult {
	return run(s.grantingCall(ctx, by), r, parts, nil)
}

func (r ConfirmRequest) task(p Part, _ string) transport.Task {
	return r.replicated(newTask(confirmScript, p, string(r.Value), millis(r.TTL), r.Fence))
}

func (ConfirmRequest) decode(d *decoder, reply any) (ConfirmResult, bool) {
	return ConfirmResult{Gone: d.keyOrNone(reply)}, true
}

func (r ConfirmRequest) keyByKey(c call, p Part) (ConfirmResult, error) {
	missing, err := renewRequest{r.Claim}.keyByKey(c, p)
	if missing != nil {
		return ConfirmResult{Gone: missing[0]}, err
	}
	if err == nil {
		_, err = c.drawSlotsFence(r.Claim, p.Slot, r.Fence)
	}
	return ConfirmResult{}, err
}
