package sim

import (
	"slices"
	"strconv"
	"strings"
)

// The rules for keys that leave a lease early: freed, or handed off.

// freedKeysAreLetGo: a freed key leaves Keys and Redis at once, and never turns into a loss.
func freedKeysAreLetGo(h *history, report reporter) {
	for _, c := range h.calls {
		for key, freed := range c.freed {
			t := h.tenureOf(c, key)
			switch {
			case slices.Contains(c.kept, key) || len(c.kept)+len(c.freed) != len(c.held):
				report(freed.to, key, "%v freed a key, and then listed %s", c, brief(c.kept))
			case t == nil || t.robbed:
			case t.to > freed.to && h.calm(c.client, c.began, freed.to):
				report(freed.to, key, "%v freed a key, which Redis kept until %v", c, t.to)
			case !t.ranOut && lost(c.err) && strings.Contains(c.err.Error(), strconv.Quote(key)):
				report(c.ended, key, "%v was lost for a key that it had freed: %v", c, c.err)
			}
		}
	}
}

// voucherTenures returns the times for which key held the token that took the place of c's in a hand-off.
func (h *history) voucherTenures(c *call, key string) (found []*tenure) {
	if c.within == 0 {
		return nil
	}
	var ends []moment
	token := ""
	for _, t := range h.tenures[key] {
		switch {
		case t.call != c.id:
		case t.token == c.token:
			ends = append(ends, t.to)
		case t.token == token || token == "" && t.from >= c.workEnded && slices.Contains(ends, t.from):
			token, found = t.token, append(found, t)
		}
	}
	return found
}

// handOffsKeepTheirKeys: the keys pass from the lease to its voucher, and stay
// there until it lapses or an heir takes its place. So no third party comes between.
func handOffsKeepTheirKeys(h *history, report reporter) {
	for _, c := range h.calls {
		if c.handedOff == never {
			continue
		}
		for _, key := range c.held {
			if _, freed := c.freed[key]; freed {
				continue
			}
			vouched := slices.DeleteFunc(h.voucherTenures(c, key), func(t *tenure) bool { return t.from > c.handedOff })
			if len(vouched) == 0 {
				report(c.handedOff, key, "%v handed off a key that did not pass to its voucher", c)
				continue
			}
			last := vouched[len(vouched)-1]
			inherited := slices.ContainsFunc(h.tenures[key], func(t *tenure) bool {
				return t.from == last.to && t.call != outsider && h.calls[t.call].resumes == c
			})
			if !inherited && !h.forfeited(c, last) && !last.robbed && last.to < c.workEnded+atLeast(c.within) {
				report(last.to, key, "the hand-off of %v lost a key before it lapsed", c)
			}
		}
	}
}

// forfeited reports whether a failed heir of c could free a key: its voucher had already lost the least key, so nobody could use it.
func (h *history) forfeited(c *call, freed *tenure) bool {
	return slices.ContainsFunc(h.calls, func(heir *call) bool {
		return heir.resumes == c && !heir.wasGranted() && heir.began <= freed.to &&
			slices.ContainsFunc(h.voucherTenures(c, slices.Min(heir.keys)), func(t *tenure) bool { return t != freed && t.to <= freed.to })
	})
}

// erased reports whether a fault removed key in a period.
func (h *history) erased(key string, from, to moment) bool {
	return slices.ContainsFunc(h.tenures[key], func(t *tenure) bool { return t.robbed && from <= t.to && t.to <= to })
}

// vouchersWorkOnce: at most one heir wins, and only in the voucher's place. If they come in time, one does.
func vouchersWorkOnce(h *history, report reporter) {
	heirs := map[*call][]*call{}
	for _, c := range h.calls {
		if c.resumes != nil {
			heirs[c.resumes] = append(heirs[c.resumes], c)
		}
	}
	for giver, all := range heirs {
		first := all[0]
		winners := slices.DeleteFunc(slices.Clone(all), func(c *call) bool { return !c.wasGranted() })
		for i, c := range winners {
			forgot := func(key string) bool { return h.forgot(key, giver.began, max(c.granted, winners[0].granted)) }
			if slices.ContainsFunc(c.keys, forgot) {
				continue
			}
			if i > 0 {
				report(max(c.granted, winners[0].granted), c.keys[0], "%v and %v both resumed %v", winners[0], c, giver)
			}
			for _, key := range c.held {
				own := h.tenureOf(c, key)
				if own != nil && !slices.ContainsFunc(h.voucherTenures(giver, key), func(t *tenure) bool { return t.to == own.from && !t.ranOut }) {
					report(c.granted, key, "%v resumed %v, whose voucher no longer had the key", c, giver)
				}
			}
		}
		by := first.began + h.slack()
		interrupted := func(c *call) bool { return min(c.cancelled, c.client.closing) <= by }
		erased := func(key string) bool { return h.erased(key, giver.began, by) }
		if len(winners) == 0 && by < giver.workEnded+atLeast(giver.within) && h.calm(nil, giver.began, by) &&
			!slices.ContainsFunc(all, interrupted) && !slices.ContainsFunc(first.keys, erased) {
			report(first.returned, first.keys[0], "%v came in time to resume %v, and nobody did: %v", first, giver, first.err)
		}
	}
}
