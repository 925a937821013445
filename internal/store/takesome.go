package store

import (
	"context"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

var takeSomeScript = newScript("takesome", taking)

// A TakeSomeRequest asks for the first keys of a part that are available.
type TakeSomeRequest struct {
	Claim
	Place Place
	Limit int // for each part; with 0 it only asks whether it could take one
	Leave int // how many of the keys that waiters for any key have reserved it leaves to them
}

// A TakeSomeResult has a fence and keys, or else a few of the holders.
type TakeSomeResult struct {
	Outcome
	Fence   int64
	Taken   []string
	Vacant  bool // in place of those two, if the limit was 0
	Holders []Holder
}

func (r *TakeSomeResult) fence() *int64 { return &r.Fence }

// TakeSome takes what it can of each part. It joins no line.
func (s *Store) TakeSome(ctx context.Context, by time.Time, r TakeSomeRequest, parts []Part) []TakeSomeResult {
	c := s.grantingCall(ctx, by)
	return settleFences(c, r.Claim, run(c, r, parts, nil))
}

func (r TakeSomeRequest) task(p Part, client string) transport.Task {
	return r.replicated(newTask(takeSomeScript, p, string(r.Value), millis(r.TTL), int64(r.Limit), int64(r.Leave), r.Place.arg(client)))
}

func (r TakeSomeRequest) decode(d *decoder, reply any) (result TakeSomeResult, wrote bool) {
	fields := d.list(reply)
	available, holders := d.keys(at(fields, 1)), d.holders(at(fields, 2))
	d.require((available != nil) != (holders != nil))
	if available == nil || r.Limit == 0 {
		return TakeSomeResult{Vacant: available != nil, Holders: holders}, false
	}
	result.Taken = available
	if !d.alone {
		result.Fence = d.fence(at(fields, 0))
	}
	return result, true
}

func (r TakeSomeRequest) keyByKey(c call, p Part) (TakeSomeResult, error) {
	if c.mustSplitAgain(p) {
		return TakeSomeResult{}, ErrSplitAgain
	}
	seen, err := LookRequest{Value: r.Value}.keyByKey(c, p)
	if err != nil || KeysHeld(seen.Holders) == len(p.Keys) {
		return TakeSomeResult{Holders: seen.Holders}, err
	}
	if r.Limit == 0 {
		return TakeSomeResult{Vacant: true}, nil
	}
	free := slices.DeleteFunc(slices.Clone(p.Keys), func(key string) bool {
		return slices.ContainsFunc(seen.Holders, func(h Holder) bool { return h.Key == key })
	})
	taken, holders, err := takeEachKey(c, r.Claim, Part{Keys: free[:min(len(free), r.Limit)], Slot: p.Slot})
	if err != nil || taken == nil {
		return TakeSomeResult{Holders: holders}, err
	}
	fence, err := c.drawSlotsFence(r.Claim, p.Slot, 0)
	return TakeSomeResult{Outcome: fencedLater(), Fence: fence, Taken: taken}, err
}

// takeEachKey takes those of p's keys that it can, with no fence.
func takeEachKey(c call, claim Claim, p Part) (taken []string, holders []Holder, err error) {
	results, err := eachKey(c, TakeSomeRequest{Claim: claim, Limit: 1}, p)
	if err != nil {
		return nil, nil, afterWriting(err)
	}
	for _, r := range results {
		taken = append(taken, r.Taken...)
		holders = append(holders, r.Holders...)
	}
	return taken, holders, nil
}
