package deadlock

// Findings are what a Search has shown.
type Findings struct {
	graph        *graph
	stuck        ways
	held, inLine map[node]*ring // rings of holders alone, and those that places in line may close

	sightings map[string]sighting // by the ID of the call that is to give way
}

func (g *graph) findings() Findings {
	stuck := g.stuck(false)
	return Findings{graph: g, stuck: stuck, held: stuck.rings(), inLine: g.stuck(true).rings(), sightings: map[string]sighting{}}
}

// sight notes w's ring if it is for w to give way: it is the youngest there, and the
// ring waits for no other, whose end might end it too.
func (f Findings) sight(w Wait, last Findings) {
	if r := f.held[node{waitNode, w.ID}]; r != nil && r.youngest == w.ID && !r.leadsOut {
		f.sightings[w.ID] = last.sightings[w.ID].followedBy(sightingOf(r, f.stuck, f.graph))
	}
}

// OnRing reports whether w is on a ring that only an error can end.
func (f Findings) OnRing(w Wait) bool { return f.held[node{waitNode, w.ID}] != nil }

// MustGiveWay reports whether w must end with an error, and describes its ring.
// It takes three searches at least to be sure.
func (f Findings) MustGiveWay(w Wait) (description string, must bool) {
	if !f.sightings[w.ID].confirmed {
		return "", false
	}
	return f.stuck.describe(node{waitNode, w.ID}, f.graph.holders), true
}

// MayJump reports whether w is on a ring that only its place in line closes.
// That needs no error: the caller goes first.
func (f Findings) MayJump(w Wait) bool {
	return f.inLine[node{waitNode, w.ID}] != nil && f.graph.behind(w)
}
