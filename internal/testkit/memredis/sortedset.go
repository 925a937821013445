package memredis

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
)

type member struct {
	score float64
	name  string
}

type sortedSet struct {
	members []member // by score, then by name
	scores  map[string]float64
	changed bool
}

func (z *sortedSet) position(m member) int {
	i, _ := slices.BinarySearchFunc(z.members, m, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.score, b.score), strings.Compare(a.name, b.name))
	})
	return i
}

func (z *sortedSet) add(m member) {
	if z.scores == nil {
		z.scores = map[string]float64{}
	}
	z.members = slices.Insert(z.members, z.position(m), m)
	z.scores[m.name], z.changed = m.score, true
}

func (z *sortedSet) remove(name string) bool {
	score, found := z.scores[name]
	if found {
		i := z.position(member{score, name})
		z.members, z.changed = slices.Delete(z.members, i, i+1), true
		delete(z.scores, name)
	}
	return found
}

// onSet runs a command on the set that its first argument names. An empty set is a missing key.
func onSet(run func(*sortedSet, []string) any) func(*Server, []string) any {
	return func(s *Server, args []string) any {
		e := s.find(args[0])
		if e == nil {
			e = &entry{set: &sortedSet{}}
		}
		if e.set == nil {
			return errWrongType
		}
		e.set.changed = false
		reply := run(e.set, args[1:])
		switch {
		case !e.set.changed:
		case len(e.set.members) == 0:
			s.remove(args[0])
		default:
			s.put(args[0], e)
		}
		return reply
	}
}

func zadd(z *sortedSet, args []string) any {
	onlyNew, onlyOld, onlyUp := strings.EqualFold(args[0], "NX"), strings.EqualFold(args[0], "XX"), strings.EqualFold(args[0], "GT")
	if onlyNew || onlyOld || onlyUp {
		args = args[1:]
	}
	if len(args)%2 != 0 {
		return errSyntax
	}
	given := make([]member, len(args)/2)
	for i := range given {
		score, err := strconv.ParseFloat(args[2*i], 64)
		if err != nil || math.IsNaN(score) {
			return errFloat
		}
		given[i] = member{score, args[2*i+1]}
	}
	before := len(z.members)
	for _, m := range given {
		score, old := z.scores[m.name]
		if old && onlyUp && m.score <= score {
			continue
		}
		if old && !onlyNew || !old && !onlyOld {
			z.remove(m.name)
			z.add(m)
		}
	}
	return int64(len(z.members) - before)
}

func zcard(z *sortedSet, _ []string) any { return int64(len(z.members)) }

func zscore(z *sortedSet, args []string) any {
	if score, found := z.scores[args[0]]; found {
		return formatNumber(score)
	}
	return nil
}

func zrem(z *sortedSet, names []string) any {
	var n int64
	for _, name := range names {
		if z.remove(name) {
			n++
		}
	}
	return n
}

func list(members []member, withScores bool) []any {
	reply := make([]any, 0, len(members))
	for _, m := range members {
		reply = append(reply, m.name)
		if withScores {
			reply = append(reply, formatNumber(m.score))
		}
	}
	return reply
}

// formatNumber is C's %.17g.
func formatNumber(n float64) string {
	if n == math.Trunc(n) && math.Abs(n) < 1e17 {
		return strconv.FormatInt(int64(n), 10)
	}
	return strconv.FormatFloat(n, 'g', 17, 64)
}
