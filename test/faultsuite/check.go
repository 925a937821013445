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
	oneHolder     rule = "no live lease beside an exclusive one"
	withinPermits rule = "no more live leases on a key than any of them allows"
	resumedOnce   rule = "a voucher works once"
	keptLocked    rule = "nobody gets the keys during a hand-off"
	noDeadlock    rule = "leases nested in a fixed order never get ErrDeadlock"
	toldFirst     rule = "a holder is told before its successor enters"
	fencesGrow    rule = "fences grow"
	staleRefused  rule = "the store refuses a stale holder"
	nothingLeft   rule = "nothing is left behind"
	progress      rule = "every caller makes progress once the faults stop"
	nothingAmiss  rule = "no crash, and no error that faults do not explain"
)

// A feature is something that a history must show, or the rules about it were not tested.
type feature string

const (
	sharedKey   feature = "entered beside a Shared holder"
	lastPermit  feature = "took the last permit"
	freedKey    feature = "took a key from ReleaseKeys while its lease went on"
	racedResume feature = "resumed in another process, and beat a rival"
	nestedWait  feature = "waited inside a lease long enough to look for a ring"
	reclaimed   feature = "kept its lease through an emptied server's recovery"
)

var features = []feature{sharedKey, lastPermit, freedKey, racedResume, nestedWait, reclaimed}

const examplesShown = 3

// A verdict is the checker's reading of a history.
type verdict struct {
	broken   map[rule]int
	examples map[rule][]string
	shown    map[feature]int
	excused  map[pardon]int

	refused     int // writes that the store refused
	refusedLive int // those of them whose holder knew of no loss
}

// A pardon is a breach of a rule that a limit explains.
type pardon struct {
	limit limit
	rule  rule
}

func (v *verdict) report(r rule, format string, args ...any) {
	if v.broken[r]++; v.broken[r] <= examplesShown {
		v.examples[r] = append(v.examples[r], fmt.Sprintf(format, args...))
	}
}

func (v *verdict) brokenRules() []rule { return slices.Sorted(maps.Keys(v.broken)) }

func (v *verdict) unshown(among []feature) []feature {
	return slices.DeleteFunc(slices.Clone(among), func(f feature) bool { return v.shown[f] > 0 })
}

type checker struct {
	verdict
	faults   faults
	resumers map[handoffID][]*hold // in order of entry
	rivalled map[place]limit       // those who were in an excused crowd: a reclaim may have displaced any
}

type place struct {
	hold *hold
	key  int
}

func check(h *history) verdict {
	c := checker{faults: h.faults, rivalled: map[place]limit{}}
	c.broken, c.examples, c.excused = map[rule]int{}, map[rule][]string{}, map[pardon]int{}
	c.shown = map[feature]int{nestedWait: h.longWaits}

	c.checkResumes(h)
	byKey := map[int][]*hold{}
	for _, held := range h.holds {
		for _, key := range held.Keys {
			byKey[key] = append(byKey[key], held.of(key))
		}
		c.countRefusals(held)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		holds := byKey[key]
		slices.SortFunc(holds, byEntry)
		c.checkHandovers(key, holds)
		c.checkFences(key, holds)
		c.checkStore(key, holds)
	}
	c.countFreedKeys(h, byKey)
	c.countReclaims(h)
	c.checkProgress(h)
	for _, deadlock := range h.deadlocks {
		c.report(noDeadlock, "%s", deadlock)
	}
	for _, leftover := range h.leftovers {
		c.report(nothingLeft, "%s", leftover)
	}
	for _, surprise := range h.surprises {
		c.report(nothingAmiss, "%s", surprise)
	}
	return c.verdict
}

func byEntry(a, b *hold) int { return cmp.Compare(a.Entered, b.Entered) }

// excuse returns the limit, if any, by which one of holds could have lost its place on key at the given instant.
func (c *checker) excuse(key int, at instant, holds ...*hold) (found limit) {
	for _, h := range holds {
		found = cmp.Or(found, c.rivalled[place{h, key}], c.faults.excuse(h, key, at))
	}
	return found
}

// excuseResume allows a second winner only if every key may have forgotten the first.
func (c *checker) excuseResume(first, next *hold) (found limit) {
	for _, key := range next.Keys {
		switch {
		case c.excuse(key, next.Entered, first, next) == replacedPrimary:
			found = replacedPrimary
		case c.faults.revivedVoucher(first, next, key):
			found = cmp.Or(found, noLiveHolder)
		default:
			return ""
		}
	}
	return found
}

func (c *checker) checkResumes(h *history) {
	c.resumers = map[handoffID][]*hold{}
	for _, next := range slices.SortedFunc(slices.Values(h.holds), byEntry) {
		if next.Resumes == 0 {
			continue
		}
		for _, first := range c.resumers[next.Resumes] {
			if l := c.excuseResume(first, next); l != "" {
				c.excused[pardon{l, resumedOnce}]++
			} else {
				c.report(resumedOnce, "%v and %v", first, next)
			}
		}
		c.resumers[next.Resumes] = append(c.resumers[next.Resumes], next)
	}
	beaten := slices.Sorted(slices.Values(h.beaten))
	for _, giver := range h.holds {
		_, raced := slices.BinarySearch(beaten, giver.gave.ID)
		if won := c.resumers[giver.gave.ID]; raced && len(won) == 1 && won[0].Caller.Worker != giver.Caller.Worker {
			c.shown[racedResume]++
		}
	}
}

// lockedUntil is the end of h's place on its keys, with its hand-off. If the
// resumer was ever live, the place was kept until it entered.
func (c *checker) lockedUntil(h *hold) instant {
	if won := c.resumers[h.gave.ID]; len(won) > 0 && won[0].live > 0 {
		return max(h.lastClaim(), won[0].Entered)
	}
	return max(h.lastClaim(), h.gave.Kept)
}

// strictest returns the fewest holders that any of crowd allows.
func strictest(crowd []*hold) int {
	fewest := anyNumber
	for _, h := range crowd {
		fewest = min(fewest, h.limit())
	}
	return fewest
}

func tooMany(crowd []*hold) bool { return len(crowd) > strictest(crowd) }

func those(crowd []*hold, keep func(*hold) bool) []*hold {
	return slices.DeleteFunc(slices.Clone(crowd), func(h *hold) bool { return !keep(h) })
}

// checkHandovers looks at who still had a place on key as each holder entered. A
// holder that was never live is no successor: it may have been paused between
// its grant and its entry.
func (c *checker) checkHandovers(key int, holds []*hold) {
	var inside []*hold
	for _, next := range holds {
		if next.live == 0 {
			continue
		}
		inside = slices.DeleteFunc(inside, func(h *hold) bool { return c.lockedUntil(h) <= next.Entered })
		inside = append(inside, next)
		switch {
		case tooMany(inside):
			c.judgeCrowd(key, next, inside)
		case len(inside) == 1:
		case len(inside) == strictest(inside):
			c.shown[lastPermit]++
		case strictest(inside) == anyNumber:
			c.shown[sharedKey]++
		}
	}
}

// judgeCrowd excuses only those whom a limit may have robbed: the rest must still fit.
func (c *checker) judgeCrowd(key int, next *hold, crowd []*hold) {
	rest := those(crowd, func(h *hold) bool { return c.excuse(key, next.Entered, h) == "" })
	if tooMany(rest) && slices.Contains(rest, next) {
		c.report(brokenBy(next, rest), "key %d: the last entered too soon: %v, resumed by %v", key, rest, c.resumers[rest[0].gave.ID])
		return
	}
	l := c.excuse(key, next.Entered, crowd...)
	c.excused[pardon{l, brokenBy(next, crowd)}]++
	if l == replacedPrimary {
		for _, h := range crowd {
			c.rivalled[place{h, key}] = l
		}
	}
}

// brokenBy names the rule that next broke by making the crowd too many.
func brokenBy(next *hold, crowd []*hold) rule {
	claiming := those(crowd, func(h *hold) bool { return h == next || h.lastClaim() > next.Entered })
	live := those(crowd, func(h *hold) bool { return h == next || h.live > next.Entered })
	switch {
	case !tooMany(claiming):
		return keptLocked
	case !tooMany(live):
		return toldFirst
	case strictest(live) == 1:
		return oneHolder
	}
	return withinPermits
}

// countReclaims goes by leases that ended well, since only their release shows that Redis had the keys again.
func (c *checker) countReclaims(h *history) {
	for _, f := range h.faults {
		for _, held := range h.holds {
			outlasted := held.Entered < f.start && held.live > max(f.end, f.start.add(shortestRecovery))
			if f.empties && outlasted && held.clean && slices.Contains(f.forgets, held.Keys[len(held.Keys)-1]) { // which it never frees early
				c.shown[reclaimed]++
			}
		}
	}
}

// countFreedKeys needs each key's holds in order of entry.
func (c *checker) countFreedKeys(h *history, byKey map[int][]*hold) {
	for _, held := range h.holds {
		for _, key := range held.freed.Keys {
			holds := byKey[key]
			next := sort.Search(len(holds), func(i int) bool { return holds[i].Entered > held.freed.Began })
			if held.limit() == 1 && next < len(holds) && holds[next].Entered < held.live {
				c.shown[freedKey]++
			}
		}
	}
}

// checkFences compares each lease with all that provably came before it: those
// that had entered when it was asked for or, unless the two may share the key,
// while it was still live. A limit can upset only the second kind. Servers
// share this machine's clock, so nothing excuses the first, nor two equal fences.
func (c *checker) checkFences(key int, holds []*hold) {
	highest := runningMax(holds, func(h *hold) int64 { return h.Fence })
	for _, later := range holds {
		before := sort.Search(len(holds), func(i int) bool { return holds[i].Entered >= max(later.Asked, later.live) })
		for i := before - 1; i >= 0 && highest[i] >= later.Fence; i-- {
			earlier := holds[i]
			mayShare := min(earlier.limit(), later.limit()) > 1
			if earlier == later || earlier.Fence < later.Fence || mayShare && earlier.Entered >= later.Asked {
				continue
			}
			l := c.excuse(key, max(earlier.Entered, later.Entered), earlier, later)
			if earlier.Entered < later.Asked || earlier.Fence == later.Fence || l == "" || l == noLiveHolder {
				c.report(fencesGrow, "key %d: %v came before %v", key, earlier, later)
				break
			}
			c.excused[pardon{l, fencesGrow}]++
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
