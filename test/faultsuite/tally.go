//go:build unix

package faultsuite

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// A tally counts what runs went through. They may add to it side by side.
type tally struct {
	adding sync.Mutex

	grants, outlastedTTL int
	refused, refusedLive int
	excused              map[pardon]int
	faults               map[string]int // by kind
	shown                map[feature]int
}

func (t *tally) add(h *history, v verdict) {
	t.adding.Lock()
	defer t.adding.Unlock()
	t.grants += len(h.holds)
	for _, held := range h.holds {
		if held.live > held.Entered.add(held.TTL) {
			t.outlastedTTL++
		}
	}
	t.refused, t.refusedLive = t.refused+v.refused, t.refusedLive+v.refusedLive
	if t.faults == nil {
		t.faults, t.shown, t.excused = map[string]int{}, map[feature]int{}, map[pardon]int{}
	}
	for p, n := range v.excused {
		t.excused[p] += n
	}
	for f, n := range v.shown {
		t.shown[f] += n
	}
	for _, f := range h.faults {
		t.faults[f.kind]++
	}
}

func (t *tally) summary() string {
	faults := 0
	for _, n := range t.faults {
		faults += n
	}
	var excuses []string
	for _, l := range limits {
		total, _ := t.excusedBy(l)
		excuses = append(excuses, fmt.Sprint(l, " ", total))
	}
	return fmt.Sprintf("%d grants (%d outlasted their TTL), %d faults, %d stale writes refused (%d before the holder knew); excused: %s",
		t.grants, t.outlastedTTL, faults, t.refused, t.refusedLive, strings.Join(excuses, ", "))
}

func (t *tally) excusedBy(l limit) (total int, byRule map[rule]int) {
	byRule = map[rule]int{}
	for p, n := range t.excused {
		if p.limit == l {
			total, byRule[p.rule] = total+n, n
		}
	}
	return total, byRule
}

func (t *tally) String() string {
	lines := []string{t.summary()}
	for _, l := range limits {
		_, byRule := t.excusedBy(l)
		for _, r := range slices.Sorted(maps.Keys(byRule)) {
			lines = append(lines, fmt.Sprintf("%6d  excused as %s: %s", byRule[r], l, r))
		}
	}
	for _, f := range features {
		lines = append(lines, fmt.Sprintf("%6d  %s", t.shown[f], f))
	}
	for _, kind := range slices.Sorted(maps.Keys(t.faults)) {
		lines = append(lines, fmt.Sprintf("%6d  %s", t.faults[kind], kind))
	}
	return strings.Join(lines, "\n")
}
