//go:build unix

package compat

import (
	"cmp"
	"slices"
	"testing"
)

// meetings counts how often turns of the two sides met on a key.
type meetings struct {
	passed int // one followed the other
	shared int // both were inside
}

// checkTurns fails the test if a key had more holders than one of them allows,
// or if its fences did not grow. Those of two shared turns may come in any order.
func checkTurns(t *testing.T, turns []turn) (met meetings) {
	t.Helper()
	slices.SortFunc(turns, func(a, b turn) int { return cmp.Compare(a.Entered, b.Entered) })
	type history struct {
		inside         []turn
		last           turn
		highest, alone turn // by fence: of all, and of those that held it alone
	}
	keys := map[string]history{}
	for _, next := range turns {
		for _, key := range next.Keys {
			h := keys[key]
			h.inside = append(slices.DeleteFunc(h.inside, func(other turn) bool { return other.Left <= next.Entered }), next)
			for _, holder := range h.inside {
				if len(h.inside) > holder.Permits {
					t.Fatalf("too many holders of %s: %+v", key, h.inside)
				}
				if holder.By != next.By {
					met.shared++
				}
			}
			if len(h.inside) == 1 && h.last.By != "" && h.last.By != next.By {
				met.passed++
			}

			before := h.alone
			if next.Permits == 1 {
				before, h.alone = h.highest, next
			}
			if next.Fence <= before.Fence {
				t.Fatalf("the fence of %s did not grow:\n%+v\n%+v", key, before, next)
			}
			if h.last = next; next.Fence > h.highest.Fence {
				h.highest = next
			}
			keys[key] = h
		}
	}
	return met
}
