package deadlock

import (
	"maps"
	"slices"

	"github.com/leasehold/leasehold/internal/store"
)

// A node is a wait, a key or a lease.
type node struct {
	kind kind
	name string // an ID, a key or a token
}

type kind int

const (
	waitNode kind = iota
	keyNode
	leaseNode
)

// ways lead from each wait that can never end to the keys that keep it out, from those to
// the leases that will never leave them, and on to such waits inside those. So two crowds
// cost their sum and not their product.
type ways map[node][]node

// A door is one key, while the holders that can leave it do.
type door struct {
	holders []store.Holder // the strictest first; some may have left
	staying int
	outside []visitor // those who allow the most first
}

type visitor struct {
	wait    *postedWait
	permits int
}

// An unwinding supposes that every wait is stuck, and then lets go each that would
// fit once the holders with no stuck wait inside them have left.
type unwinding struct {
	doors  map[string]*door    // by key
	needs  map[*postedWait]int // how many more doors must open; above 0 while it is stuck
	inside map[string]int      // stuck waits, by token
	holds  map[string][]*door  // by token
}

// stuck finds the waits that can never end. With inLine, a wait that is behind
// another is taken to wait for all the holders.
func (g *graph) stuck(inLine bool) ways {
	u := newUnwinding(g, inLine)
	for changed := slices.Collect(maps.Values(u.doors)); len(changed) > 0; changed = changed[1:] {
		for _, v := range u.admit(changed[0]) {
			if u.needs[v.wait]--; u.needs[v.wait] == 0 {
				changed = append(changed, u.end(v.wait)...)
			}
		}
	}
	return u.remains()
}

func newUnwinding(g *graph, inLine bool) unwinding {
	u := unwinding{map[string]*door{}, map[*postedWait]int{}, map[string]int{}, map[string][]*door{}}
	for _, w := range g.waits {
		u.needs[w] = w.needs()
		for _, token := range w.Inside {
			u.inside[token]++
		}
		v := visitor{w, w.Permits}
		if inLine && g.behind(w.Wait) {
			v.permits = 1
		}
		for _, name := range w.Keys {
			key := string(name)
			if u.doors[key] == nil {
				u.doors[key] = &door{holders: g.holders[key]}
			}
			u.doors[key].outside = append(u.doors[key].outside, v)
		}
	}
	for _, d := range u.doors {
		slices.SortFunc(d.outside, func(a, b visitor) int { return b.permits - a.permits })
		for _, h := range d.holders {
			if u.inside[h.Token] > 0 {
				d.staying++
				u.holds[h.Token] = append(u.holds[h.Token], d)
			}
		}
	}
	return u
}

// admit returns those who now fit, and did not before.
func (u unwinding) admit(d *door) (admitted []visitor) {
	for len(d.holders) > 0 && u.inside[d.holders[0].Token] == 0 {
		d.holders = d.holders[1:]
	}
	n := 0
	for n < len(d.outside) && (d.staying == 0 || fits(d.staying, d.holders[0].Permits, d.outside[n].permits)) {
		n++
	}
	admitted, d.outside = d.outside[:n], d.outside[n:]
	return admitted
}

// end lets w go, and returns the doors that a holder has left as a result.
func (u unwinding) end(w *postedWait) (left []*door) {
	for _, token := range w.Inside {
		if u.inside[token]--; u.inside[token] == 0 {
			left = append(left, u.holds[token]...)
		}
	}
	for _, d := range left {
		d.staying--
	}
	return left
}

func (u unwinding) remains() ways {
	all := ways{}
	add := func(from, to node) { all[from] = append(all[from], to) }
	for key, d := range u.doors {
		for _, v := range d.outside {
			if u.needs[v.wait] > 0 {
				add(node{waitNode, v.wait.ID}, node{keyNode, key})
			}
		}
		for _, h := range d.holders {
			if u.inside[h.Token] > 0 {
				add(node{keyNode, key}, node{leaseNode, h.Token})
			}
		}
	}
	for w, needs := range u.needs {
		for _, token := range w.Inside {
			if needs > 0 {
				add(node{leaseNode, token}, node{waitNode, w.ID})
			}
		}
	}
	return all
}
