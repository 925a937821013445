package store

import (
	"context"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

var heartbeatScript = newScript("heartbeat", keeping)

// A Heartbeat keeps all of the client's waiters in one slot alive.
type Heartbeat struct {
	Part                // any one key of the slot
	Stamp time.Duration // as in a Place
	Gone  []string      // tokens that wait no more, and may still be in line
}

// A HeartbeatResult says which waiters have a reason to check in.
type HeartbeatResult struct {
	Outcome
	Presence  Presence // zero where there are no lines
	Noticed   []string // tokens that have been sent a notice since the last heartbeat or their own check-in
	Vanished  []string // keys that no longer have a line
	Reserved  []string // keys that have room, but are promised to a waiter
	Reservers []string // the client's own tokens among those waiters

	next string // the key at which to go on, if one run was not enough
}

// Beat sends heartbeats ahead of other requests.
func (s *Store) Beat(ctx context.Context, by time.Time, beats []Heartbeat) []HeartbeatResult {
	c, prefix := s.call(ctx, by), s.layout.Load().prefix
	results := make([]HeartbeatResult, len(beats))
	var jobs []job[HeartbeatResult]
	var indexes []int
	ask := func(i int, r heartbeatRequest) {
		r.prefix = prefix
		jobs, indexes = append(jobs, job[HeartbeatResult]{call: c, verb: r, part: beats[i].Part}), append(indexes, i)
	}
	for i, beat := range beats {
		ask(i, heartbeatRequest{stamp: beat.Stamp, gone: beat.Gone})
	}
	for len(jobs) > 0 {
		sent, asked := jobs, indexes
		runJobs(c, sent, func(n int, page HeartbeatResult, err error) bool {
			page.Part, page.Err = sent[n].part, err
			results[asked[n]].add(page)
			return true
		})
		jobs, indexes = nil, nil
		for _, i := range asked {
			if next := results[i].next; next != "" {
				ask(i, heartbeatRequest{stamp: beats[i].Stamp, from: next})
			}
		}
	}
	return results
}

func (r *HeartbeatResult) add(page HeartbeatResult) {
	r.Outcome, r.Presence, r.next = page.Outcome, page.Presence, page.next
	r.Noticed = append(r.Noticed, page.Noticed...)
	r.Vanished = append(r.Vanished, page.Vanished...)
	r.Reserved = append(r.Reserved, page.Reserved...)
	r.Reservers = append(r.Reservers, page.Reservers...)
}

// A heartbeatRequest covers as many lines as one run may take.
type heartbeatRequest struct {
	stamp        time.Duration
	gone         []string
	from, prefix string
}

func (r heartbeatRequest) task(p Part, client string) transport.Task {
	t := newTask(heartbeatScript, p, client, int64(r.stamp), r.from, strings.Join(r.gone, " "))
	t.Urgency = urgencyOf(PresenceLife)
	return t
}

func (r heartbeatRequest) decode(d *decoder, reply any) (HeartbeatResult, bool) {
	fields := d.list(reply)
	texts := func(list any, prefix string) (all []string) {
		for _, element := range d.list(list) {
			all = append(all, strings.TrimPrefix(d.text(element), prefix))
		}
		return all
	}
	return HeartbeatResult{
		Presence:  Presence(d.number(at(fields, 0))),
		Noticed:   texts(at(fields, 1), ""),
		Vanished:  texts(at(fields, 2), r.prefix),
		Reserved:  texts(at(fields, 3), r.prefix),
		Reservers: texts(at(fields, 4), ""),
		next:      d.text(at(fields, 5)),
	}, false
}

// keyByKey can reach no line.
func (heartbeatRequest) keyByKey(call, Part) (HeartbeatResult, error) { return HeartbeatResult{}, nil }
