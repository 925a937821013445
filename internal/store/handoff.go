package store

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

var handOffScript = newScript("handoff", keeping)

// A HandOffRequest puts a voucher's claim in Former's place, if it is not there yet.
type HandOffRequest struct {
	Claim
	Former Value
}

// HandOff is safe to send twice. It grants nothing, so it need not wait for the end of a recovery.
func (s *Store) HandOff(ctx context.Context, by time.Time, r HandOffRequest, parts []Part) []ReleaseResult {
	return run(s.call(ctx, by), r, parts, nil)
}

func (r HandOffRequest) task(p Part, _ string) transport.Task {
	t := r.replicated(newTask(handOffScript, p, string(r.Value), millis(r.TTL), string(r.Former)))
	t.Repeatable = true
	return t
}

func (HandOffRequest) decode(d *decoder, reply any) (r ReleaseResult, wrote bool) {
	r.Gone = d.keyOrNone(reply)
	return r, r.Gone == ""
}

func (r HandOffRequest) keyByKey(c call, p Part) (ReleaseResult, error) {
	return releaseEachKey(c, r, r.Former, Receipt{}, p)
}
