package deadlock

import (
	"fmt"
	"slices"
	"strings"

	"github.com/leasehold/leasehold/internal/excerpt"
	"github.com/leasehold/leasehold/internal/store"
)

// A ring is all the nodes that lead to each other, so rings that overlap count as one.
type ring struct {
	nodes    []node
	youngest string // the ID of a wait
	leadsOut bool   // it also waits for another ring
}

// rings returns the ring of each node that is on one. This is Tarjan's search for
// strongly connected components.
func (all ways) rings() map[node]*ring {
	var (
		rings = map[node]*ring{}
		stack []node
		depth = map[node]int{} // in stack, from 1
		visit func(node) int
	)
	finished := len(all) + 1 // deeper than any

	// visit returns the least depth that n leads to.
	visit = func(n node) int {
		if depth[n] > 0 {
			return depth[n]
		}
		stack = append(stack, n)
		own := len(stack)
		depth[n] = own
		least := own
		for _, next := range all[n] {
			least = min(least, visit(next))
		}
		if least < own {
			return least
		}
		members := stack[own-1:]
		stack = stack[:own-1]
		for _, member := range members {
			depth[member] = finished
		}
		if len(members) > 1 {
			all.addRing(rings, slices.Clone(members))
		}
		return finished
	}
	for n := range all {
		visit(n)
	}
	return rings
}

func (all ways) addRing(rings map[node]*ring, members []node) {
	r := &ring{nodes: members}
	for _, n := range members {
		rings[n] = r
	}
	for _, n := range members {
		if n.kind == waitNode {
			r.youngest = max(r.youngest, n.name)
		}
		if slices.ContainsFunc(all[n], func(next node) bool { return rings[next] != r }) {
			r.leadsOut = true
		}
	}
}

// maxSteps is the most that a description names.
const maxSteps = 6

// describe follows a shortest way from a wait on a ring back to itself.
func (all ways) describe(start node, holders map[string][]store.Holder) string {
	previous := map[node]node{}
	for queue := []node{start}; len(queue) > 0; queue = queue[1:] {
		for _, next := range all[queue[0]] {
			if _, seen := previous[next]; !seen {
				previous[next] = queue[0]
				queue = append(queue, next)
			}
		}
	}
	var steps []string
	for wait := start; wait != start || steps == nil; {
		lease := previous[wait]
		key := previous[lease]
		wait = previous[key]
		i := slices.IndexFunc(holders[key.name], func(h store.Holder) bool { return h.Token == lease.name })
		steps = append(steps, fmt.Sprintf("waits for %q, held by %s", excerpt.Of(key.name), store.Printable(holders[key.name][i].Owner)))
	}
	slices.Reverse(steps)
	if n := len(steps); n > maxSteps {
		steps = append(steps[:maxSteps-2], fmt.Sprintf("leads by %d more steps to a caller", n-maxSteps+1), steps[n-1])
	}
	return "this caller " + strings.Join(steps, ", which ") + ", which is this caller"
}
