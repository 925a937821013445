package sim

import (
	"slices"
	"time"
)

// everyoneFinishes: no caller is stuck, as nested ones could be, and each is granted by when it is due.
func everyoneFinishes(h *history, report reporter) {
	for _, c := range h.calls {
		switch {
		case c.began < h.gaveUp && min(c.granted, c.returned) >= h.gaveUp:
			report(c.began+10*time.Second, c.keys[0], "%v waited for ever", c)
		case c.due != 0 && c.granted > c.due && c.began < h.gaveUp:
			report(min(c.due, c.returned), c.keys[0], "%v was not granted when it was due: %v", c, c.err)
		}
	}
}

// somebodyWins: of callers that ask at once for free keys, one is granted.
func somebodyWins(h *history, report reporter) {
	won := map[int]bool{0: true}
	for _, c := range h.calls {
		won[c.round] = won[c.round] || c.wasGranted()
	}
	for _, c := range h.calls {
		if !won[c.round] {
			won[c.round] = true
			report(c.returned+h.slack(), "", "%v and all its rivals were refused", c)
		}
	}
}

// overtakers returns the leases on key whose callers came well after c, and were granted while c still waited.
func (h *history) overtakers(c *call, key string) (later []*call) {
	for _, other := range h.leases[key] {
		margin := h.slack() + h.waitedForReplica(c.began, other.began)
		if len(c.keys) > 1 || len(other.keys) > 1 { // its rank may come from another node's clock
			margin += atMost(h.skew(other.began))
		}
		lead := h.trip()
		if !c.excludes(other) { // one release may admit both, and either may hear of it first
			lead = h.slack()
		}
		if other.began > c.began+margin && other.granted < c.waitEnded()-lead && other.resumes == nil && !h.mayJump(other) {
			later = append(later, other)
		}
	}
	return later
}

// mayJump reports whether a nested call had to pass a line, since someone in it wanted a key that its
// caller holds. After a second, that goes for a key whose holder is waiting for one of those, and so on.
func (h *history) mayJump(c *call) bool {
	if c.outer == nil {
		return false
	}
	waiting := slices.DeleteFunc(slices.Clone(h.calls), func(rival *call) bool {
		// A dead waiter stays in line for a while.
		return rival == c || rival == c.outer || rival.began >= c.granted || rival.waitEnded()+atMost(presenceLife) <= c.began
	})
	var wanted []string
	for _, rival := range waiting {
		if overlap(rival.keys, c.keys) {
			wanted = append(wanted, rival.keys...)
		}
	}
	for before := 0; c.granted >= c.began+time.Second && before != len(waiting); {
		before = len(waiting)
		waiting = slices.DeleteFunc(waiting, func(w *call) bool {
			follows := w.insideLeaseOn(wanted)
			if follows {
				wanted = append(wanted, w.keys...)
			}
			return follows
		})
	}
	return c.insideLeaseOn(wanted)
}

// Over a longer round trip, a waiter's presence can lapse between its check-ins.
const longestOrderlyTrip = 400 * time.Millisecond

// arrivalOrder: nobody overtakes a caller that waits for one key, and few overtake a batch.
func arrivalOrder(h *history, report reporter) {
	if h.trip() > longestOrderlyTrip {
		return
	}
	for _, c := range h.calls {
		if !c.waits() || len(c.keys) > 1 && h.limits.overtakes == 0 {
			continue
		}
		allowed := 0
		if len(c.keys) > 1 {
			allowed = h.limits.overtakes
		}
		for _, key := range c.keys {
			later := h.overtakers(c, key)
			if len(later) <= allowed {
				continue
			}
			if last := later[allowed]; h.calm(c.client, c.began, last.granted) && !h.missedTurn(c, key) {
				report(last.granted, key, "%v was overtaken %d times, as by %v", c, len(later), last)
			}
		}
	}
}

// missedTurn reports whether key was handed to c, and was deleted or, with the
// wake-up lost, ran out before c's next check-in.
func (h *history) missedTurn(c *call, key string) bool {
	return slices.ContainsFunc(h.tenures[key], func(t *tenure) bool {
		return t.call == c.id && t.to < c.waitEnded() && (t.robbed || t.ranOut && h.limits.deaf && c.ttl <= checkInEvery)
	})
}

// idlePeriods returns when no lease or outsider had key, though a living caller waited for it alone.
func (h *history) idlePeriods(key string) (idle []period) {
	var free []period
	from := moment(0)
	for _, t := range h.tenures[key] {
		if t.call == outsider || h.tenureOf(h.calls[t.call], key) == t {
			// A key that is set aside for a caller who does not know of it is idle too.
			used := t.from
			if t.call != outsider {
				used = h.calls[t.call].granted
			}
			free, from = append(free, period{from, used}), t.to
		}
	}
	for _, p := range append(free, period{from, never}) {
		var longest period
		for _, c := range h.calls {
			wait := period{max(p.from, c.began), min(p.to, c.waitEnded())}
			if wait.to-wait.from > longest.to-longest.from && c.waits() && slices.Equal(c.keys, []string{key}) && h.calm(c.client, c.began, wait.to) {
				longest = wait
			}
		}
		if longest.to > longest.from {
			idle = append(idle, longest)
		}
	}
	return idle
}

// keysAreNotIdle: dead waiters, stuck batches and lost wake-ups keep a caller from a free key only for so long.
func keysAreNotIdle(h *history, report reporter) {
	if h.limits.idleAtOnce == 0 && h.limits.idleInAll == 0 {
		return
	}
	for key := range h.tenures {
		var sum time.Duration
		for _, p := range h.idlePeriods(key) {
			d := p.to - p.from
			if h.limits.idleAtOnce > 0 && d > h.limits.idleAtOnce {
				report(p.to, key, "the key was idle for %v while a caller waited; the limit is %v", d, h.limits.idleAtOnce)
			}
			if d <= h.slack() {
				continue // as long as any key takes to change hands
			}
			if sum += d; h.limits.idleInAll > 0 && sum > h.limits.idleInAll {
				report(p.to, key, "the key had been idle for %v in all while callers waited", sum)
				break
			}
		}
	}
}

// waitingIsCheap: callers that only wait send little.
func waitingIsCheap(h *history, report reporter) {
	if h.quietCalls > h.limits.quietCalls {
		report(never, "", "waiters made %d requests while nothing changed; the limit is %d", h.quietCalls, h.limits.quietCalls)
	}
}

// outsidersGetATurn: another library that polls wins a key that is always in demand.
func outsidersGetATurn(h *history, report reporter) {
	if h.outsiderGaveUp != 0 {
		report(h.outsiderGaveUp, "", "an outsider did not get a key that was always in demand")
	}
}
