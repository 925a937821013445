package deadlock

import (
	"encoding/json"
	"slices"

	"github.com/leasehold/leasehold/internal/store"
)

// A Search builds the graph of what some calls lead to, a level at a time.
//
// At first it follows no wait that is younger than all of them: a ring through that is
// for its own client to find. So of a long ring's members few go far.
type Search struct {
	graph    *graph
	calls    []Call
	last     Findings
	youngest string             // of calls; empty once every wait is followed
	younger  []store.PostedNote // not yet followed
	asked    map[node]bool
	next     []string
}

// NewSearch starts from calls. It asks at once for all the keys of the rings in the
// last findings, if any, so that it takes only one level to see those again.
func NewSearch(calls []Call, last Findings) *Search {
	s := &Search{graph: newGraph(), calls: calls, last: last, asked: map[node]bool{}}
	for _, c := range calls {
		s.youngest = max(s.youngest, c.ID)
		s.follow(c.Wait)
	}
	for n := range last.inLine {
		if n.kind == keyNode {
			s.ask(n.name)
		}
	}
	return s
}

func (s *Search) follow(w Wait) {
	for _, key := range w.Keys {
		s.ask(string(key))
	}
}

func (s *Search) ask(key string) {
	if n := (node{keyNode, key}); !s.asked[n] {
		s.asked[n] = true
		s.next = append(s.next, key)
	}
}

// Next returns the keys whose holders must be given to [Search.FoundHolders].
// With none, the search is complete.
func (s *Search) Next() []string {
	if len(s.next) == 0 && len(s.younger) > 0 && s.needsWholeGraph() {
		younger := s.younger
		s.youngest, s.younger = "", nil
		s.FoundWaits(younger)
	}
	keys := s.next
	s.next = nil
	return keys
}

// needsWholeGraph reports whether one of the calls may have to give way, or to jump.
func (s *Search) needsWholeGraph() bool {
	f := s.graph.findings()
	return slices.ContainsFunc(s.calls, func(c Call) bool { return f.OnRing(c.Wait) || s.graph.behind(c.Wait) })
}

// FoundHolders returns the request whose answer must be given to [Search.FoundWaits].
func (s *Search) FoundHolders(holders []store.Holder) (r store.ReadBoardRequest) {
	s.graph.addHolders(holders)
	for _, h := range holders {
		if n := (node{leaseNode, h.Token}); h.Token != "" && !s.asked[n] {
			s.asked[n] = true
			r.Topics = append(r.Topics, h.Token)
		}
	}
	return r
}

// FoundWaits takes in the waits inside those holders.
func (s *Search) FoundWaits(notes []store.PostedNote) {
	for _, n := range notes {
		if s.youngest != "" && n.Name > s.youngest {
			s.younger = append(s.younger, n)
			continue
		}
		w := Wait{ID: n.Name}
		if json.Unmarshal([]byte(n.Text), &w) == nil && len(w.Keys) > 0 {
			s.graph.addWait(w, pulse{n.Poster, n.Beat}, n.Topic)
			s.follow(w)
		}
	}
}

// Findings works out, once the search is complete, which waits can never end.
func (s *Search) Findings() Findings {
	f := s.graph.findings()
	for _, c := range s.calls {
		f.sight(c.Wait, s.last)
	}
	return f
}
