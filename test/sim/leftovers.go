package sim

import "slices"

// nothingLeft: a call that is over holds no key, once its client has had a few calm round trips.
// Where the client cannot know of the key or free it, the key lasts one TTL, unrenewed.
func nothingLeft(h *history, report reporter) {
	for key, tenures := range h.tenures {
		for _, t := range tenures {
			if t.call == outsider {
				continue
			}
			c := h.calls[t.call]
			over := h.overAt(c, t)
			free := h.recovered(c.client, max(over, t.from))
			switch {
			case c.cancelAfter < 0:
				report(t.from, key, "%v took a key though its context had ended", c)
			case t.to == never:
				report(t.from, key, "%v stored a key with no TTL", c)
			case t.to <= free:
			case !h.outOfReach(c, t, free):
				report(free, key, "%v was over at %v, and kept the key until %v", c, over, t.to)
			case t.to > free+atMost(max(c.ttl, c.within)+h.setBack()):
				report(t.to, key, "%v was over at %v, and kept the key for more than a TTL", c, over)
			}
		}
	}
	if len(h.leftBehind) > 0 {
		report(never, "", "left in Redis: %q", h.leftBehind)
	}
}

// recordsStaySmall: in the end a roll has nobody, living or dead, unless its clock went back. A ledger has only
// locks that nobody released, or whose release was lost.
func recordsStaySmall(h *history, report reporter) {
	if len(h.onRolls) > 0 && h.setBack() == 0 {
		report(never, "", "left on a roll: %q", h.onRolls)
	}
	unreleased := 0
	for key, tenures := range h.tenures {
		if slices.ContainsFunc(tenures, func(t *tenure) bool { return t.ranOut }) || h.dropped(key, 0, never) {
			unreleased++
		}
	}
	if h.inLedgers > unreleased {
		report(never, "", "the ledgers have %d locks, and only %d may not have been released", h.inLedgers, unreleased)
	}
}

// overAt is when a call had no more right to a tenure.
func (h *history) overAt(c *call, t *tenure) moment {
	over := c.returned
	if c.verb == acquire && !lost(c.cause) && c.within == 0 {
		over = min(over, c.ended)
	}
	if c.wasGranted() && c.minHold > 0 {
		over += atMost(c.minHold + h.setBack())
	}
	if c.handedOff != never && t.token != c.token {
		over = max(over, c.handedOff+atMost(c.within+h.setBack()))
	}
	return over
}

// outOfReach reports whether a call's client may have been unable to end a tenure by a moment. It
// closed under a fault, or a failover undid its release, or a clock that went back kept the key for longer than
// the release was tried. Or the key was taken or handed over after that release, for a late request or an entry
// that came back, and a fault kept the news from it.
func (h *history) outOfReach(c *call, t *tenure, by moment) bool {
	if t.revived || c.client.closing <= by && !h.calm(c.client, c.began, c.client.closed) {
		return true
	}
	if asked := c.letGo(t.key); h.setBack() > 0 && h.silences(c, t.key, asked.from, asked.to) != nil {
		return true
	}
	outlivedRelease := h.delayed(c.client, c.began, t.from) || h.dropped(t.key, c.began, t.from)
	return t != h.tenureOf(c, t.key) && outlivedRelease && (h.troubled(c.client, t.from, t.from+h.slack()) || c.client.closing <= by)
}

// failedResumesKeepNothing: a Resume that fails leaves the voucher good, or else frees all its keys.
func failedResumesKeepNothing(h *history, report reporter) {
	for _, c := range h.calls {
		if c.resumes == nil || c.wasGranted() {
			continue
		}
		spent := h.spending(c)
		if spent == nil {
			continue
		}
		free := h.recovered(c.client, max(c.returned, spent.from))
		if c.client.closing <= free || spent.robbed {
			continue // it could not learn that it had won
		}
		for _, key := range c.keys {
			for _, t := range h.voucherTenures(c.resumes, key) {
				if t.to > free && !h.dropped(key, c.began, t.to) {
					report(free, key, "%v spent the voucher of %v and failed, and a key stayed locked until %v", c, c.resumes, t.to)
				}
			}
		}
	}
}

// spending returns the tenure by which an heir spent its voucher, or nil.
func (h *history) spending(heir *call) *tenure {
	for _, t := range h.tenures[slices.Min(heir.keys)] {
		if t.call == heir.id {
			return t
		}
	}
	return nil
}
