package deadlock

import (
	"slices"

	"github.com/leasehold/leasehold/internal/store"
)

// A graph is who holds keys, and what those holders wait for.
type graph struct {
	holders map[string][]store.Holder // by key, those who allow the fewest first
	waits   map[string]*postedWait    // by ID
}

// A postedWait is a wait as it was read. Inside has only the leases that the search has met.
type postedWait struct {
	Wait
	pulse pulse
}

// A pulse is how far a wait's poster had got.
type pulse struct {
	poster string
	beat   int64
}

func newGraph() *graph {
	return &graph{holders: map[string][]store.Holder{}, waits: map[string]*postedWait{}}
}

// addHolders needs all of a key's holders at once.
func (g *graph) addHolders(holders []store.Holder) {
	byPermits := func(a, b store.Holder) int { return a.Permits - b.Permits }
	for _, h := range slices.SortedStableFunc(slices.Values(holders), byPermits) {
		g.holders[h.Key] = append(g.holders[h.Key], h)
	}
}

// addWait notes that w is inside a lease. A client that has changed its poster may be on
// the board twice for a moment, and a pulse speaks only for its own poster's notes.
func (g *graph) addWait(w Wait, p pulse, token string) {
	if g.waits[w.ID] == nil {
		g.waits[w.ID] = &postedWait{w, p}
	}
	if known := g.waits[w.ID]; known.pulse.poster == p.poster {
		known.Inside = append(known.Inside, token)
	}
}

// fits reports whether one more holder is allowed, both by it and by the strictest of the others.
func fits(others, strictest, permits int) bool { return others < min(strictest, permits) }

// behind reports whether w could share its keys with their holders, so that only
// an earlier waiter can be keeping it out.
func (g *graph) behind(w Wait) bool {
	open := 0
	for _, key := range w.Keys {
		if holders := g.holders[string(key)]; len(holders) == 0 || fits(len(holders), holders[0].Permits, w.Permits) {
			open++
		}
	}
	return w.Permits > 1 && open >= w.needs()
}
