package store

import (
	"cmp"
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

var releaseScript = newScript("release", freeing)

// A ReleaseRequest gives up keys, a place in line, or both.
type ReleaseRequest struct {
	Value   Value
	Place   Place
	Gap     time.Duration // how long freed keys are left to outsiders before their lines are served
	Receipt Receipt
}

// A ReleaseResult is the verdict on a part.
type ReleaseResult struct {
	Outcome
	Gone string // a key that was no longer ours; it counts even with an Err
}

// Release frees the keys that have the value's token, takes the place out of their
// lines, and serves those.
func (s *Store) Release(ctx context.Context, by time.Time, r ReleaseRequest, parts []Part) []ReleaseResult {
	return run(s.call(ctx, by), r, parts, nil)
}

func (r ReleaseRequest) task(p Part, client string) transport.Task {
	box, serial := r.Receipt.args(p)
	return r.Receipt.guard(newTask(releaseScript, p, string(r.Value), millis(r.Gap), r.Place.arg(client), box, serial))
}

func (ReleaseRequest) decode(d *decoder, reply any) (ReleaseResult, bool) {
	return ReleaseResult{Gone: d.keyOrNone(reply)}, false
}

func (r ReleaseRequest) keyByKey(c call, p Part) (ReleaseResult, error) {
	return releaseEachKey(c, ReleaseRequest{Value: r.Value}, r.Value, r.Receipt, p)
}

// releaseEachKey sends r, which has no receipt, for each key. No script can then both
// free a key and keep the verdict, so the verdict comes first.
func releaseEachKey(c call, r request[ReleaseResult], value Value, receipt Receipt, p Part) (ReleaseResult, error) {
	c.unlist(value, p)
	if receipt != (Receipt{}) {
		gone, err := c.keepVerdict(receipt, value, p)
		if err == nil {
			_, err = writeEachKey(c, r, p)
		}
		return ReleaseResult{Gone: gone}, err
	}
	results, err := writeEachKey(c, r, p)
	var gone string
	for _, result := range results {
		gone = cmp.Or(gone, result.Gone)
	}
	return ReleaseResult{Gone: gone}, err
}
