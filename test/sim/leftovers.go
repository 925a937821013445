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
			free := h.recovered(c.client, over)
			switch {
			case c.cancelAfter < 0:
				report(t.from, key, "%v took a key though its context had ended", c)
			case t.to == never:
				report(t.from, key, "%v stored a key with no TTL", c)
			case t.to <= free:
			case !h.outOfReach(c, t, free):
				report(free, key, "%v was over at %v, and kept the key until %v", c, over, t.to)
			case t.to > max(free, t.from)+atMost(max(c.ttl, c.within, firstTTL)):
				report(t.to, key, "%v was over at %v, and kept the key for more than a TTL", c, over)
			}
		}
	}
	if len(h.leftBehind) > 0 {
		report(never, "", "left in Redis: %q", h.leftBehind)
	}
}

// overAt is when a call had no more right to a tenure.
func (h *history) overAt(c *call, t *tenure) moment {
	over := c.returned
	if c.verb == acquire && !lost(c.cause) && c.within == 0 {
		over = min(over, c.ended)
	}
	if c.wasGranted() && c.minHold > 0 {
		over += atMost(c.minHold)
	}
	if c.handedOff != never && t.token != c.token {
		over = max(over, c.handedOff+atMost(c.within))
	}
	return over
}

// outOfReach reports whether a call's client may have been unable to end a tenure by a moment:
// it closed under a fault, a failover undid its release, or a late request came after that release.
func (h *history) outOfReach(c *call, t *tenure, by moment) bool {
	return c.client.closing <= by && !h.calm(c.client, c.began, c.client.closed) ||
		h.dropped(t.key, c.began, t.to) ||
		t.token != c.token && h.delayed(c.client, c.began, t.from)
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
		if c.client.closing <= free || spent.robbed || spent.ranOut && h.silences(c, spent.key, spent.from, spent.to) != nil {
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
