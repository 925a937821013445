package sim

import (
	"cmp"
	"slices"
	"time"
)

// noMoreHoldersThanAllowed: a key's live leases never number more than one of them
// allows. Nor do the tokens that Redis has for it, which include hand-offs.
func noMoreHoldersThanAllowed(h *history, report reporter) {
	for key, leases := range h.leases {
		var live []*call
		for _, c := range leases {
			live = slices.DeleteFunc(append(live, c), func(other *call) bool { return other.heldUntil(key) <= c.granted })
			holders := slices.DeleteFunc(slices.Clone(live), func(other *call) bool { return h.robbedAt(other, key, c.granted) || h.sharesAVoucher(other, key) })
			if tooMany(holders) {
				report(c.granted, key, "%v was granted while %v was live, which made %v", c, holders[0], holders)
			}
		}
	}
	for key, tenures := range h.tenures {
		var open []*tenure
		for _, t := range tenures {
			if t.call == outsider || t.to == t.from {
				continue
			}
			open = append(slices.DeleteFunc(open, func(other *tenure) bool { return other.to <= t.from }), t)
			holders := make([]*call, len(open))
			for i, other := range open {
				holders[i] = h.calls[other.call]
			}
			// After a loss Redis may list holders that have left, beside those that reclaim.
			if added := admits(t.verb) && !t.revived && holders[len(holders)-1].resumes == nil; tooMany(holders) && (added || !h.dropped(key, 0, t.from)) {
				report(t.from, key, "Redis admitted %v, which made %v", h.calls[t.call], holders)
			}
		}
	}
}

// holderHearsFirst: Redis holds a lease's token on every key while the lease is
// live, and keys that run out leave the holder its time to stop. So a mistake
// shows even if no second caller happens to come.
func holderHearsFirst(h *history, report reporter) {
	for key, leases := range h.leases {
		for _, c := range leases {
			until := c.heldUntil(key)
			switch t := h.tenureAt(c, key, until); {
			case h.tenureOf(c, key) == nil:
				report(c.granted, key, "%v was granted a key that did not hold its token", c)
			case t.robbed || until == c.granted:
			case t.to < until:
				report(t.to, key, "%v was live until %v, after Redis had let the key go", c, until)
			case t.ranOut && t.to-until < timeToStop(c.ttl):
				report(t.to, key, "%v had %v to stop, of a TTL of %v", c, t.to-until, c.ttl)
			case t.ranOut && t.to < c.validUntil:
				report(t.to, key, "%v was told that it was valid until %v", c, c.validUntil)
			}
		}
	}
}

// timeToStop is the last fifth of a TTL, less what drift may take.
func timeToStop(ttl time.Duration) time.Duration { return atLeast(ttl) - scale(ttl, 0.8) }

// tokensServeOnce: no two leases have one token. Nor does a lease's token come
// back to a key after a release, which may be repeated, or after the grant.
func tokensServeOnce(h *history, report reporter) {
	owners := map[string]*call{}
	for _, c := range h.calls {
		if !c.wasGranted() {
			continue
		}
		if earlier := owners[c.token]; earlier != nil {
			report(c.granted, c.held[0], "%v has the token of %v", c, earlier)
		}
		owners[c.token] = c
	}
	for key, tenures := range h.tenures {
		seen := map[string]*tenure{}
		for _, t := range tenures {
			before, c := seen[t.token], owners[t.token]
			seen[t.token] = t
			if before == nil || c == nil || t.revived || t.verb == reclaimVerb || h.dropped(key, before.from, t.from) { // a replica may not know of the first
				continue
			}
			if t.from > c.granted || !before.ranOut && !before.robbed {
				report(t.from, key, "the token of %v came back", c)
			}
		}
	}
}

// fencesGrow: on each key, in the order in which Redis granted it, except
// between two that share it and were being acquired at one time. Where a
// counter was lost, the earlier holder's client or else the clock must make up for it.
func fencesGrow(h *history, report reporter) {
	clockSuffices := !h.fenceAhead && len(h.clocks) == 1 && !slices.ContainsFunc(h.faults, func(f fault) bool { return f.skew < 0 })
	for key, leases := range h.leases {
		stored := make(map[*call]moment, len(leases))
		for _, c := range leases {
			if t := h.tenureOf(c, key); t != nil {
				stored[c] = t.from
			}
		}
		leases = slices.SortedStableFunc(slices.Values(leases), func(a, b *call) int { return cmp.Compare(stored[a], stored[b]) })
		for i, b := range leases {
			for _, a := range slices.Backward(leases[:i]) {
				ordered := a.excludes(b) || a.granted <= b.began
				if ordered && b.fence <= a.fence && (clockSuffices || !h.fenceDiedWith(a, key, b.granted)) {
					report(b.granted, key, "%v has fence %d, after %v had %d", b, b.fence, a, a.fence)
				}
				if a.allows() == 1 {
					break // it has been compared with those before it
				}
			}
		}
	}
}

// holdsAreBounded: WithMaxHold ends a lease, and WithMinHold keeps its keys, whatever the network does.
func holdsAreBounded(h *history, report reporter) {
	for key, leases := range h.leases {
		for _, c := range leases {
			if c.maxHold > 0 && c.ended > c.granted+c.maxHold {
				report(c.ended, key, "%v outlasted its maximum hold", c)
			}
			if c.minHold == 0 {
				continue
			}
			switch t := h.lastOfHold(c, key); {
			case t == nil || t.to >= c.granted+atLeast(c.minHold):
			case t.robbed || t.forgotten != 0 || t.revived && t.ranOut || h.dropped(key, t.to, t.to):
			case t.ranOut && t.token == c.token && h.couldNotRelease(c, t):
			default:
				report(t.to, key, "%v lost a key within its minimum hold", c)
			}
		}
	}
}

// couldNotRelease reports whether faults may have kept every release from a key until it ran out.
func (h *history) couldNotRelease(c *call, t *tenure) bool {
	began := min(c.letGo(t.key).from, t.to)
	return h.silences(c, t.key, began, t.to) != nil && (t.to < h.recovered(c.client, began) || c.client.closing <= t.to)
}

// lastOfHold follows key from a lease's token to those that took its place under the same label.
func (h *history) lastOfHold(c *call, key string) *tenure {
	last := h.tenureOf(c, key)
	for _, t := range h.tenures[key] {
		if last != nil && t.call == c.id && t.from == last.to && t.to > last.to {
			last = t
		}
	}
	return last
}
