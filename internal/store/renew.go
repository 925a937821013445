package store

import (
	"context"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

var renewScript = newScript("renew", keeping)

// A Renewal extends one part of one lease.
type Renewal struct {
	Claim
	Part
	Caller *context.Context  // for hooks
	Sent   func()            // if set, called as it leaves, and never after Done
	Done   func(RenewResult) // called once; it must not block
}

// A RenewResult says which keys were not extended.
type RenewResult struct {
	Err     error
	Missing []string // keys that are no longer ours; it counts even with an Err
}

// Renew sends renewals ahead of other requests, and returns when all have ended or
// ctx has. One that is slow does not delay the Done of another.
func (s *Store) Renew(ctx context.Context, renewals []Renewal) {
	c := s.call(ctx, time.Time{})
	jobs := make([]job[[]string], len(renewals))
	for i, r := range renewals {
		jobs[i] = job[[]string]{call: c, verb: renewRequest{r.Claim}, part: r.Part, sent: r.Sent}
		jobs[i].call.caller = r.Caller
	}
	runJobs(c, jobs, func(i int, missing []string, err error) bool {
		renewals[i].Done(RenewResult{Err: err, Missing: missing})
		return true
	})
}

// The result of a renewRequest is the missing keys.
type renewRequest struct{ Claim }

func (r renewRequest) task(p Part, _ string) transport.Task {
	t := r.replicated(newTask(renewScript, p, string(r.Value), millis(r.TTL)))
	t.Urgency = urgencyOf(r.TTL)
	return t
}

func urgencyOf(ttl time.Duration) time.Duration { return min(ttl/50, time.Second) }

func (renewRequest) decode(d *decoder, reply any) ([]string, bool) { return d.keys(reply), true }

func (r renewRequest) keyByKey(c call, p Part) ([]string, error) {
	missing, err := writeEachKey(c, r, p)
	if all := slices.Concat(missing...); len(all) > 0 {
		return all, err
	}
	return nil, err
}
