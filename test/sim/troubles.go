package sim

import (
	"slices"
	"time"
)

// What each fault can explain: for whom, on which keys, and when.

// A fault is something done to one client, or with a nil client to one node.
type fault struct {
	name     string
	client   *clientLife
	node     int
	from, to moment

	harmless bool // it excuses nothing
	silences bool // requests may fail, or go unanswered
	delays   bool // a request may run after its sender has given it up
	drops    bool // as it began, the node may have lost writes
	forgets  bool // even writes that a client counted on
	hangs    bool // old connections stay silent
	stalls   bool // the replica gets no writes
	evicts   bool
	sign     bool // clients may take it for a loss of data, and begin a recovery

	kept moment        // if it drops: the node still has the writes up to then
	skew time.Duration // by which it put the node's clock ahead
}

// touches reports whether a client, or with nil any client, may have met the fault.
func (f fault) touches(client *clientLife) bool {
	return !f.harmless && (client == nil || f.client == nil || f.client == client)
}

func (f fault) during(from, to moment) bool { return f.from <= to && f.to >= from }

// aftermath is how long a client may take to get over a fault: a read has to time out, and a retry to come.
const aftermath = readTimeout + 2*time.Second

// troubled reports whether a fault touched a client, or with nil any client, in a period.
func (h *history) troubled(client *clientLife, from, to moment) bool {
	return slices.ContainsFunc(h.faults, func(f fault) bool { return f.touches(client) && f.during(from, to) }) ||
		slices.ContainsFunc(h.recoveries, func(r *recovery) bool { return r.from <= to && r.to >= from })
}

// setBack is by how much faults made keys last longer in all.
func (h *history) setBack() (sum time.Duration) {
	for _, f := range h.faults {
		sum += max(-f.skew, 0)
	}
	return sum
}

// calm reports whether it had no fault to deal with then, not even an earlier one.
func (h *history) calm(client *clientLife, from, to moment) bool {
	return !h.troubled(client, from-aftermath, to)
}

// recovered returns the first moment, from a given one on, at which a client has had the time for a few calm round trips.
func (h *history) recovered(client *clientLife, from moment) moment {
	for _, f := range h.faults { // which are in the order that they began
		if f.touches(client) && f.during(from-aftermath, from+h.slack()) {
			from = f.to + aftermath
		}
	}
	return from + h.slack()
}

// dropped reports whether the node that has key may have lost any write in a period.
func (h *history) dropped(key string, from, to moment) bool {
	return slices.ContainsFunc(h.faults, func(f fault) bool { return f.drops && f.node == h.nodeOf(key) && from <= f.from && f.from <= to })
}

// forgot is dropped, for writes that a client counted on.
func (h *history) forgot(key string, from, to moment) bool {
	return slices.ContainsFunc(h.faults, func(f fault) bool { return f.forgets && f.node == h.nodeOf(key) && from <= f.from && f.from <= to })
}

// evicted reports whether the node that has key may have evicted anything in a period.
func (h *history) evicted(key string, from, to moment) bool {
	return slices.ContainsFunc(h.faults, func(f fault) bool { return f.evicts && f.node == h.nodeOf(key) && f.during(from, to) })
}

// delayed reports whether a request that a client sent in a period may have run late.
func (h *history) delayed(client *clientLife, from, to moment) bool {
	return slices.ContainsFunc(h.faults, func(f fault) bool { return f.delays && f.client == client && f.during(from, to) })
}

// timeToCatchUp is how long after a fault a lease may be unable to renew key. If Redis has lost that, the
// client must first visit the roll and reclaim it, and its last visit may hang.
func (h *history) timeToCatchUp(c *call, key string, f fault) time.Duration {
	switch {
	case !h.dropped(key, c.began, f.to):
		return 0
	case f.hangs || f.client != nil:
		return beat + h.slack()
	}
	return h.slack()
}

// silences returns the parts of a period in which a lease's requests about key may have gone
// unanswered, in the order that they began.
func (h *history) silences(c *call, key string, from, to moment) (found []period) {
	for _, f := range h.faults {
		if !f.silences && !f.drops || !f.touches(c.client) {
			continue
		}
		meets := func(key string) bool { return f.client != nil || f.node == h.nodeOf(key) }
		end := moment(-1)
		if meets(key) {
			end = f.to + h.timeToCatchUp(c, key, f)
		}
		// A grant waits for every key's node, and behind requests that an earlier fault left unanswered.
		if f.during(c.asked()-aftermath, c.granted) && slices.ContainsFunc(c.keys, meets) {
			end = max(end, c.granted)
		}
		if p := (period{max(f.from, from), min(end, to)}); p.from <= p.to {
			found = append(found, p)
		}
	}
	return found
}
