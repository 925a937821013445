//go:build unix

package faultsuite

import (
	"maps"
	"slices"
	"testing"
	"time"
)

const ms = instant(time.Millisecond)

// lasting is held in milliseconds, with the failoverTTL, by a worker that joined long ago.
func lasting(worker int, fence int64, entered, live instant, changes ...func(*hold)) *hold {
	h := held(fence, entered*ms, live*ms, changes...)
	h.Caller.Worker, h.TTL = worker, failoverTTL
	return h
}

func (h history) after(faults ...fault) history {
	h.faults = faults
	return h
}

// lagged is a failover from 1,000 to 1,100 ms that may lose key 1, but keeps the roll.
func lagged() fault {
	return fault{start: 1000 * ms, end: 1100 * ms, forgets: []int{1}, heir: "heir"}
}

func wiped() fault {
	f := lagged()
	f.empties = true
	return f
}

// servedOn is a failover after which worker 0 used the old primary until the given time.
func servedOn(from, until instant) fault {
	f := lagged()
	f.end, f.replaced = 9000*ms, replacement{promoted: f.start, from: from * ms, lastUsed: map[int]instant{0: until * ms}}
	return f
}

func away(worker int, server string, start, end instant) fault {
	return fault{start: start * ms, end: end * ms, absence: &absence{worker, server}}
}

func moved(start instant, keys ...int) fault {
	return fault{start: start * ms, end: (start + 500) * ms, moves: keys}
}

func TestOnlyALimitExcusesABreach(t *testing.T) {
	var (
		overlap  = []rule{fencesGrow, oneHolder}
		robbed   = of(lasting(0, 1, 500, 4000), lasting(1, 2, 3000, 3500))
		toldLate = of(lasting(0, 1, 500, 501, untold(4000*ms)), lasting(1, 2, 3000, 3500))
		newcomer = of(lasting(0, 1, 1050, 4000, func(h *hold) { h.joined = h.Entered }), lasting(1, 2, 3000, 3500))
		intruder = of(lasting(1, 1, 500, 4000), lasting(0, 2, 1500, 1600))
		voucher  = of(lasting(0, 1, 500, 600, gave(4000*ms)), lasting(1, 2, 3000, 3500))
		resumed  = of(lasting(1, 1, 1020, 1030, resumes), lasting(0, 2, 3000, 3500, resumes))
		paused   = away(0, "", 900, 2600)
		eviction = fault{start: 1000 * ms, end: 1100 * ms, evicts: []int{1}}
	)
	for _, c := range []struct {
		name    string
		history history
		breaks  []rule
		excuse  limit // of all that it breaks
	}{
		{"an emptied server", robbed.after(wiped()), overlap, ""},
		{"an emptied server, and a holder told late", toldLate.after(wiped()), []rule{toldFirst}, ""},
		{"a lagging replica", robbed.after(lagged()), overlap, ""},
		{"eviction", robbed.after(eviction), overlap, ""},

		{"away from the recovery", robbed.after(wiped(), paused), overlap, absentHolder},
		{"away, and told late", toldLate.after(wiped(), paused), []rule{toldFirst}, absentHolder},
		{"cut off from that server", robbed.after(wiped(), away(0, "heir", 900, 2600)), overlap, absentHolder},
		{"cut off from another", robbed.after(wiped(), away(0, "other", 900, 2600)), overlap, ""},
		{"the successor was away", robbed.after(wiped(), away(1, "", 900, 2600)), overlap, ""},
		{"back in time", robbed.after(wiped(), away(0, "", 900, 2000)), overlap, ""},
		{"away only after it could have reclaimed", robbed.after(wiped(), away(0, "", 1501, 3900)), overlap, ""},
		{"away, with nothing lost", robbed.after(paused), overlap, ""},
		{"away, but on the roll", robbed.after(lagged(), paused), overlap, ""},
		{"away, and its join was lost", newcomer.after(lagged(), paused), overlap, absentHolder},
		{"away, from a recovery that was too short", of(lasting(0, 1, 500, 4000), lasting(1, 2, 2400, 3500)).after(wiped(), paused), overlap, ""},
		{"away, with another shard's key", of(lasting(0, 1, 500, 4000, on(2)), lasting(1, 2, 3000, 3500, on(2))).after(wiped(), paused), overlap, ""},
		{"one permit's holder away", of(lasting(0, 1, 500, 4000, allows(2)), lasting(1, 2, 3000, 4000, allows(2)), lasting(1, 3, 3100, 4000, allows(2))).after(wiped(), paused), []rule{withinPermits}, absentHolder},

		{"granted by the old primary", intruder.after(servedOn(1000, 1550)), overlap, replacedPrimary},
		{"asked after its worker had left that", intruder.after(servedOn(1000, 1400)), overlap, ""},
		{"granted while that was frozen", intruder.after(servedOn(2000, 1550)), overlap, ""},
		{"renewed by the old primary", robbed.after(servedOn(1000, 2900)), overlap, replacedPrimary},
		{"renewed only before the promotion", robbed.after(servedOn(1000, 900)), overlap, ""},
		{"renewed, and robbed within the recovery", of(lasting(0, 1, 500, 4000), lasting(1, 2, 2400, 3500)).after(servedOn(1000, 2900)), overlap, ""},
		{"a TTL after the old primary", of(lasting(0, 1, 1100, 8000), lasting(1, 2, 7000, 7500)).after(servedOn(1000, 1550)), overlap, ""},
		{"displaced by the old primary's grant", of(lasting(1, 1, 500, 4000), lasting(0, 2, 1500, 1600), lasting(2, 3, 3000, 3100)).after(servedOn(1000, 1550)), overlap, replacedPrimary},

		{"moved in the recovery", robbed.after(wiped(), moved(1500, 1)), overlap, halfMovedSlot},
		{"moved after the recovery", robbed.after(wiped(), moved(2700, 1)), overlap, ""},
		{"another slot moved", robbed.after(wiped(), moved(1500, 2)), overlap, ""},
		{"moved, with nothing lost", robbed.after(moved(1500, 1)), overlap, ""},

		{"voucher lost", voucher.after(wiped()), []rule{keptLocked}, noLiveHolder},
		{"voucher evicted", voucher.after(eviction), []rule{keptLocked}, noLiveHolder},
		{"shared voucher evicted", of(lasting(0, 1, 500, 600, shared, gave(4000*ms)), lasting(1, 2, 3000, 3500)).after(eviction), []rule{keptLocked}, ""},
		{"voucher made after the loss", of(lasting(0, 1, 500, 1200, gave(4000*ms)), lasting(1, 2, 3000, 3500)).after(wiped()), []rule{keptLocked}, ""},
		{"voucher brought back", resumed.after(lagged()), []rule{resumedOnce}, noLiveHolder},
		{"voucher resumed on both primaries", resumed.after(servedOn(1000, 3200)), []rule{resumedOnce}, replacedPrimary},
		{"voucher resumed again on an emptied server", resumed.after(wiped()), []rule{resumedOnce}, ""},
		{"voucher brought back on one key of two", of(lasting(1, 1, 1020, 1030, on(1, 2), resumes), lasting(0, 2, 3000, 3500, on(1, 2), resumes)).after(lagged()), []rule{resumedOnce}, ""},
	} {
		wantBroken, wantExcused := c.breaks, []pardon(nil)
		if c.excuse != "" {
			wantBroken = nil
			for _, r := range c.breaks {
				wantExcused = append(wantExcused, pardon{c.excuse, r})
			}
		}
		v := check(&c.history)
		missing := slices.ContainsFunc(wantExcused, func(p pardon) bool { return v.excused[p] == 0 })
		if !slices.Equal(v.brokenRules(), wantBroken) || missing || len(v.excused) != len(wantExcused) {
			t.Errorf("%s: broke %q and was excused %q, want %q and %q", c.name, v.brokenRules(), slices.Collect(maps.Keys(v.excused)), wantBroken, wantExcused)
		}
	}
}

func TestLimitLeavesTheOtherRulesInForce(t *testing.T) {
	absent := []fault{wiped(), away(0, "", 900, 2600)}
	permit := func(worker int, fence int64, entered instant) *hold {
		return lasting(worker, fence, entered, 4000, allows(2))
	}
	for _, c := range []struct {
		name    string
		history history
		want    rule
	}{
		{"the rest do not fit", of(permit(0, 1, 500), permit(1, 2, 3000), permit(1, 3, 3100), permit(1, 4, 3200)).after(absent...), withinPermits},
		{"fence restarts with the server", of(lasting(0, 2, 500, 600), lasting(1, 1, 3000, 3500)).after(absent...), fencesGrow},
		{"two primaries, one fence", of(lasting(1, 1, 500, 4000), lasting(0, 1, 1500, 1600)).after(servedOn(1000, 1550)), fencesGrow},
		{"stale write accepted", of(lasting(0, 1, 500, 4000, wrote(3200*ms, 3201*ms)), lasting(1, 2, 3000, 3500, wrote(3100*ms, 3101*ms))).after(absent...), staleRefused},
	} {
		if v := check(&c.history); !slices.Equal(v.brokenRules(), []rule{c.want}) {
			t.Errorf("%s: broken rules are %q, want %q", c.name, v.brokenRules(), c.want)
		}
	}
}
