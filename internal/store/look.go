package store

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

var lookScript = newScript("look", reading)

// A LookRequest with a Value asks only for the holders who keep it out, and gets only a few of each key.
type LookRequest struct{ Value Value }

// A LookResult has the holders in the order of the part's keys.
type LookResult struct {
	Outcome
	Holders []Holder
}

// Look lists who holds each key.
func (s *Store) Look(ctx context.Context, by time.Time, r LookRequest, parts []Part) []LookResult {
	return run(s.call(ctx, by), r, parts, nil)
}

func (r LookRequest) task(p Part, _ string) transport.Task {
	return newTask(lookScript, p, string(r.Value))
}

func (LookRequest) decode(d *decoder, reply any) (LookResult, bool) {
	return LookResult{Holders: d.holders(reply)}, false
}

func (r LookRequest) keyByKey(c call, p Part) (all LookResult, err error) {
	results, err := eachKey(c, r, p)
	if err != nil {
		return LookResult{}, err
	}
	for _, result := range results {
		all.Holders = append(all.Holders, result.Holders...)
	}
	return all, nil
}
