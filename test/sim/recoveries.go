package sim

import (
	"slices"
	"time"
)

// The rules for what follows a loss of data.

const resumesWithin = 3 * time.Second

// noGrantBeforeTheReclaims: a node that may have lost data lets no new holder in for the shortest recovery.
// So a mistake shows even if the key that it granted was free.
func noGrantBeforeTheReclaims(h *history, report reporter) {
	for key, tenures := range h.tenures {
		for _, t := range tenures {
			if t.call != outsider && admits(t.verb) && !t.revived && h.dropped(key, t.from-atLeast(shortestRecovery), t.from-1) {
				report(t.from, key, "%v was let in just after a loss of data", h.calls[t.call])
			}
		}
	}
}

// reclaimsHideNoLoss: a lease does not get back a key that another has had since, unless Redis has forgotten that
// too. A key that was removed may also come back if its holder was kept from the node for long enough.
func reclaimsHideNoLoss(h *history, report reporter) {
	for key, leases := range h.leases {
		for _, c := range leases {
			stays := h.stays[claim{key, c.token}]
			for i := 1; i < len(stays); i++ {
				before, back := stays[i-1], stays[i]
				if back.verb != reclaimVerb || back.from > c.heldUntil(key) || before.removed && h.keptAway(c, key, period{before.to, back.from}) {
					continue
				}
				for _, other := range leases {
					t := h.tenureOf(other, key)
					if t != nil && other != c && other.excludes(c) && before.to <= t.from && t.from < back.from && !h.dropped(key, t.from, back.from) {
						report(back.from, key, "%v got back a key that %v had had since", c, other)
					}
				}
			}
		}
	}
}

// keptAway reports whether faults silenced a lease for so much of a period that its key might have run out unseen.
func (h *history) keptAway(c *call, key string, during period) bool {
	silent := beat + h.slack() // since its last visit
	for _, p := range h.silences(c, key, during.from-beat, during.to) {
		silent += p.to - p.from + beat
	}
	return silent >= atLeast(max(c.ttl/5, leastSilence))
}

// breaksAreHeardAtOnce: on a sound network.
func breaksAreHeardAtOnce(h *history, report reporter) {
	for key, leases := range h.leases {
		for _, c := range leases {
			t := h.tenureOf(c, key)
			if t == nil || !t.broken || t.to < c.granted+h.slack() {
				continue
			}
			if by := t.to + h.slack(); c.heldUntil(key) > by && h.calm(c.client, c.began, by) {
				report(by, key, "%v was broken at %v, and had not heard", c, t.to)
			}
		}
	}
}

// recoveriesHaveACause: grants pause only once for each sign of a loss.
func recoveriesHaveACause(h *history, report reporter) {
	eras := map[int][]string{}
	for _, r := range h.recoveries {
		if !slices.Contains(eras[r.node], r.era) { // a loss may bring one back
			eras[r.node] = append(eras[r.node], r.era)
		}
		signs := 0
		for _, f := range h.faults {
			if f.sign && f.node == r.node && f.from <= r.from {
				signs++
			}
		}
		if len(eras[r.node]) > signs {
			report(r.from, "", "node %d began %d recoveries, after %d signs of loss", r.node, len(eras[r.node]), signs)
		}
	}
}

// grantsResume: free keys are granted soon after Redis is back. A client that has died, or is
// cut off, adds its TTL or the grace, whichever is less.
func grantsResume(h *history, report reporter) {
	for _, c := range h.calls {
		if !c.probes || c.client.closing <= c.returned {
			continue
		}
		outage := func(f fault) bool {
			since := c.began + 1
			if f.hangs || f.client != nil { // its last visit may hang
				since -= beat
			}
			return f.silences && f.touches(c.client) && f.during(since, c.returned)
		}
		if !c.wasGranted() && slices.ContainsFunc(h.faults, outage) {
			continue
		}
		from, within := c.began, resumesWithin+3*redialTrips*h.trip()
		var someoneAbsent bool
		for _, f := range h.faults {
			switch {
			case f.from > c.granted:
			case f.client == c.client:
				from, someoneAbsent = max(from, f.to+aftermath), true
			case f.client != nil:
				someoneAbsent = true
			case f.sign || !f.harmless:
				from, someoneAbsent = max(from, f.to), someoneAbsent || h.missedALeave(f)
			}
		}
		if someoneAbsent {
			within += atMost(min(h.longestTTL(), h.grace))
		}
		if c.granted > from+within {
			report(min(c.granted, c.returned), c.keys[0], "%v was not granted free keys within %v of %v: %v", c, within, from, c.err)
		}
	}
}

// missedALeave reports whether a fault may have kept a node, or the other members, from hearing that a client has closed.
func (h *history) missedALeave(f fault) bool {
	since := f.from - h.slack()
	if f.drops && f.kept != nothing {
		since = min(since, f.kept)
	}
	return slices.ContainsFunc(h.clients, func(c *clientLife) bool { return c.closed >= since && c.closing <= f.to+h.slack() })
}
