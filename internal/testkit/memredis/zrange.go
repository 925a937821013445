package memredis

import (
	"cmp"
	"sort"
	"strconv"
	"strings"
)

type rangeOptions struct {
	by            string // BYSCORE, BYLEX, or empty for indexes
	withScores    bool
	offset, count int // a negative count is no limit
}

func parseRangeOptions(args []string) (o rangeOptions, err error) {
	o.count = -1
	for i := 0; i < len(args); i++ {
		switch word := strings.ToUpper(args[i]); {
		case word == "WITHSCORES":
			o.withScores = true
		case word == "BYSCORE" || word == "BYLEX":
			o.by = word
		case word == "LIMIT" && o.by != "" && i+2 < len(args):
			var countErr error
			o.offset, err = strconv.Atoi(args[i+1])
			if o.count, countErr = strconv.Atoi(args[i+2]); err != nil || countErr != nil {
				return o, errInteger
			}
			i += 2
		default:
			return o, errSyntax
		}
	}
	return o, nil
}

func zrange(z *sortedSet, args []string) any {
	o, err := parseRangeOptions(args[2:])
	if err != nil {
		return err
	}
	var from, to int
	if o.by == "" {
		from, to, err = indexRange(args[0], args[1], len(z.members))
	} else if from, err = z.bound(o.by, args[0], false); err == nil {
		to, err = z.bound(o.by, args[1], true)
	}
	if err != nil {
		return err
	}
	from = min(from+o.offset, to)
	if o.count >= 0 {
		to = min(to, from+o.count)
	}
	return list(z.members[from:to], o.withScores)
}

// bound returns the index at which a range begins, or the one after its end.
func (z *sortedSet) bound(by, text string, upper bool) (int, error) {
	var compare func(member) int // with the bound
	limit, exclusive := strings.CutPrefix(text, "(")
	switch {
	case by == "BYSCORE":
		score, err := strconv.ParseFloat(limit, 64)
		if err != nil {
			return 0, errFloat
		}
		compare = func(m member) int { return cmp.Compare(m.score, score) }
	case text == "-":
		return 0, nil
	case text == "+":
		return len(z.members), nil
	case exclusive || strings.HasPrefix(text, "["):
		compare = func(m member) int { return strings.Compare(m.name, text[1:]) }
	default:
		return 0, errSyntax
	}
	return sort.Search(len(z.members), func(i int) bool {
		order := compare(z.members[i])
		return order > 0 || order == 0 && exclusive == upper
	}), nil
}
