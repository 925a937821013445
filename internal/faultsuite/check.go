//go:build unix

package faultsuite

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
)

// A rule is something that every history must keep.
type rule string

const (
	oneHolder    rule = "no two live leases on a key"
	toldFirst    rule = "a holder is told before its successor enters"
	fencesGrow   rule = "fences grow"
	staleRefused rule = "the store refuses a stale holder"
	nothingLeft  rule = "nothing is left behind"
	progress     rule = "every caller makes progress once the faults stop"
	nothingAmiss rule = "no crash, and no error that faults do not explain"
)

const examplesShown = 3

// A verdict is the checker's reading of a history.
type verdict struct {
	broken   map[rule]int
	examples map[rule][]string

	excused     int // conflicts on a key that a loss of acknowledged writes explains
	refused     int // writes that the store refused
	refusedLive int // those of them whose holder knew of no loss
}

func (v *verdict) report(r rule, format string, args ...any) {
	if v.broken[r]++; v.broken[r] <= examplesShown {
		v.examples[r] = append(v.examples[r], fmt.Sprintf(format, args...))
	}
}

func (v *verdict) brokenRules() []rule { return slices.Sorted(maps.Keys(v.broken)) }

type checker struct {
	verdict
	lossy []fault
}

func check(h *history) verdict {
	c := checker{verdict: verdict{broken: map[rule]int{}, examples: map[rule][]string{}}}
	c.lossy = slices.DeleteFunc(slices.Clone(h.faults), func(f fault) bool { return len(f.forgets) == 0 })

	byKey := map[int][]*hold{}
	for _, held := range h.holds {
		for _, key := range held.Keys {
			byKey[key] = append(byKey[key], held)
		}
		c.countRefusals(held)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		holds := byKey[key]
		slices.SortFunc(holds, func(a, b *hold) int { return cmp.Compare(a.Entered, b.Entered) })
		c.checkHandovers(key, holds)
		c.checkFences(key, holds)
		c.checkStore(key, holds)
	}
	c.checkProgress(h)
	for _, leftover := range h.leftovers {
		c.report(nothingLeft, "%s", leftover)
	}
	for _, surprise := range h.surprises {
		c.report(nothingAmiss, "%s", surprise)
	}
	return c.verdict
}

func (c *checker) explained(key int, entered instant, a, b *hold) bool {
	return slices.ContainsFunc(c.lossy, func(f fault) bool { return f.explains(key, entered, a, b) })
}

// checkHandovers looks at who still claimed key as each holder entered. A
// holder that was never live is no successor: it may have been paused between
// its grant and its entry.
func (c *checker) checkHandovers(key int, holds []*hold) {
	var inside []*hold
	for _, next := range holds {
		if next.live == 0 {
			continue
		}
		inside = slices.DeleteFunc(inside, func(h *hold) bool { return h.lastClaim() <= next.Entered })
		for _, earlier := range inside {
			switch {
			case c.explained(key, next.Entered, earlier, next):
				c.excused++
			case earlier.live > next.Entered:
				c.report(oneHolder, "key %d: %v and %v", key, earlier, next)
			default:
				c.report(toldFirst, "key %d: %v had not been told when %v entered", key, earlier, next)
			}
		}
		inside = append(inside, next)
	}
}

// checkFences compares each lease with all that provably came before it: those
// that had entered when it was asked for, or while it was still live. Lost
// writes can upset only the second kind. Servers share this machine's clock, so
// nothing excuses the first, nor two equal fences.
func (c *checker) checkFences(key int, holds []*hold) {
	highest := runningMax(holds, func(h *hold) int64 { return h.Fence })
	for _, later := range holds {
		before := sort.Search(len(holds), func(i int) bool { return holds[i].Entered >= max(later.Asked, later.live) })
		for i := before - 1; i >= 0 && highest[i] >= later.Fence; i-- {
			earlier := holds[i]
			if earlier == later || earlier.Fence < later.Fence {
				continue
			}
			if earlier.Entered < later.Asked || earlier.Fence == later.Fence || !c.explained(key, earlier.Entered, earlier, later) {
				c.report(fencesGrow, "key %d: %v came before %v", key, earlier, later)
				break
			}
		}
	}
}

// checkStore finds writes that were accepted after a later lease had written.
// No fault excuses one.
func (c *checker) checkStore(key int, holds []*hold) {
	type accepted struct {
		began, ended instant
		by           *hold
	}
	var writes []accepted
	for _, h := range holds {
		for _, w := range h.writes {
			if !slices.Contains(w.Refused, key) {
				writes = append(writes, accepted{w.Began, w.Ended, h})
			}
		}
	}
	slices.SortFunc(writes, func(a, b accepted) int { return cmp.Compare(a.ended, b.ended) })
	highest := runningMax(writes, func(w accepted) int64 { return w.by.Fence })
	for _, w := range writes {
		before := sort.Search(len(writes), func(i int) bool { return writes[i].ended >= w.began })
		if before > 0 && highest[before-1] > w.by.Fence {
			c.report(staleRefused, "key %d: %v wrote at %v, after fence %d had", key, w.by, w.began, highest[before-1])
		}
	}
}

func runningMax[T any](items []T, value func(T) int64) []int64 {
	maxima := make([]int64, len(items))
	var highest int64
	for i, item := range items {
		highest = max(highest, value(item))
		maxima[i] = highest
	}
	return maxima
}

func (c *checker) countRefusals(h *hold) {
	for _, w := range h.writes {
		if len(w.Refused) > 0 {
			c.refused++
			if w.Ended <= h.lastClaim() {
				c.refusedLive++
			}
		}
	}
}

func (c *checker) checkProgress(h *history) {
	recovered := map[caller]bool{}
	for _, held := range h.holds {
		if held.Asked >= h.calm && held.Entered < h.calmUntil && held.showsRecovery() {
			recovered[held.Caller] = true
		}
	}
	for _, who := range h.callers {
		if !recovered[who] {
			c.report(progress, "%v saw no lease through after %v", who, h.calm)
		}
	}
	for _, stuck := range h.stuck {
		c.report(progress, "%s", stuck)
	}
}

// showsRecovery reports whether all went well and, for a slow caller, renewals too.
func (h *hold) showsRecovery() bool {
	return h.clean && (!h.Caller.Slow || h.live > h.Entered.add(h.TTL))
}
