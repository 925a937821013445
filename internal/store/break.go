package store

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

var breakScript = newScript("break", freeing)

// A BreakRequest takes a key from whoever has the value's token.
type BreakRequest struct {
	Value   Value
	Receipt Receipt
}

// Break is Release for a part of one key, whose holder is told by [News].
func (s *Store) Break(ctx context.Context, by time.Time, r BreakRequest, p Part) ReleaseResult {
	return run(s.call(ctx, by), r, []Part{p}, nil)[0]
}

func (r BreakRequest) task(p Part, _ string) transport.Task {
	box, serial := r.Receipt.args(p)
	return r.Receipt.guard(newTask(breakScript, p, string(r.Value), box, serial))
}

func (BreakRequest) decode(d *decoder, reply any) (ReleaseResult, bool) {
	return ReleaseResult{Gone: d.keyOrNone(reply)}, false
}

// keyByKey tells nobody, so the holder finds out at its next renewal.
func (r BreakRequest) keyByKey(c call, p Part) (ReleaseResult, error) {
	return ReleaseRequest{Value: r.Value, Receipt: r.Receipt}.keyByKey(c, p)
}
