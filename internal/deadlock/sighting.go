package deadlock

import "maps"

// A sighting is a ring as it was seen. What is read in several steps need never have
// been true at one time, until it is confirmed.
type sighting struct {
	links     map[link]bool
	pulses    map[string]pulse // by wait
	confirmed bool
}

type link struct{ from, to node }

func sightingOf(r *ring, all ways, g *graph) sighting {
	s := sighting{links: map[link]bool{}, pulses: map[string]pulse{}}
	for _, n := range r.nodes {
		for _, next := range all[n] {
			s.links[link{n, next}] = true
		}
		if n.kind == waitNode {
			s.pulses[n.name] = g.waits[n.name].pulse
		}
	}
	return s
}

// followedBy returns what to remember after another search. The whole ring existed as the first
// search ended if the same holders are still there, and each wait's poster has said since then that
// it is waiting. So beats count from the second search, and it takes two, since one may have been on its way.
func (s sighting) followedBy(now sighting) sighting {
	samePoster := func(a, b pulse) bool { return a.poster == b.poster }
	switch {
	case !maps.Equal(s.links, now.links):
		return sighting{links: now.links}
	case !maps.EqualFunc(s.pulses, now.pulses, samePoster):
		return now
	}
	s.confirmed = maps.EqualFunc(s.pulses, now.pulses, func(then, now pulse) bool { return now.beat >= then.beat+2 })
	return s
}
