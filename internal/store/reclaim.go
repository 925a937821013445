package store

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

var reclaimScript = newScript("reclaim", keeping)

// A Reclamation is one part of one lease.
type Reclamation struct {
	Part
	Value Value
	Fence int64
	TTL   time.Duration // the lease's
	For   time.Duration // how long the keys must stay locked
}

// A ReclaimResult is zero for a part that is on another primary.
type ReclaimResult struct {
	Err     error
	Lost    []string // it counts even with an Err
	PutBack int      // how many keys Redis had forgotten
}

// Reclaim extends those parts that are on h's primary. It puts back the keys that
// Redis has forgotten there, if the pass allows it.
func (s *Store) Reclaim(ctx context.Context, h Home, parts []Reclamation) ([]ReclaimResult, error) {
	c, l := s.call(ctx, time.Time{}), s.layout.Load()
	c.guard = nil     // it is waiting for this
	s.refreshMap(ctx) // a slot may have moved there unseen
	home := l.keyAt(h)
	primary, err := s.conn.PrimaryOf(ctx, home)
	if err != nil {
		return nil, c.failureOf(err)
	}
	var jobs []job[ReclaimResult]
	var indexes []int
	for i, r := range parts {
		if has, _ := s.conn.PrimaryOf(ctx, r.Keys[0]); has == primary { // an error is of a shard that is down
			jobs = append(jobs, job[ReclaimResult]{call: c, verb: reclaimRequest{&parts[i], l}, part: r.Part})
			indexes = append(indexes, i)
		} else if still, _ := s.conn.PrimaryOf(ctx, home); still != primary {
			return nil, errUnverified // the map has changed, so that may have been one of its keys
		}
	}
	results := make([]ReclaimResult, len(parts))
	runJobs(c, jobs, func(i int, r ReclaimResult, err error) bool {
		r.Err = err
		results[indexes[i]] = r
		return true
	})
	return results, nil
}

type reclaimRequest struct {
	*Reclamation
	layout *layout
}

func (r reclaimRequest) task(p Part, _ string) transport.Task {
	t := newTask(reclaimScript, p, string(r.Value), millis(r.For), r.Fence, millis(r.TTL))
	t.LeadKeys, t.Urgency = r.layout.names(p.Slot).reclaimKeys, urgencyOf(r.TTL)
	return t
}

func (reclaimRequest) decode(d *decoder, reply any) (ReclaimResult, bool) {
	fields := d.list(reply)
	return ReclaimResult{Lost: d.keys(at(fields, 0)), PutBack: int(d.number(at(fields, 1)))}, false
}

// keyByKey can put nothing back, since it cannot see whether the slot has had a grant since.
func (r reclaimRequest) keyByKey(c call, p Part) (ReclaimResult, error) {
	lost, err := renewRequest{Claim{Value: r.Value, TTL: r.For}}.keyByKey(c, p)
	return ReclaimResult{Lost: lost}, err
}
