package sim

import (
	"slices"
	"strconv"
	"strings"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

// This is the only file that knows the scripts' arguments.

const (
	leadKeys, leadArgs = 6, 3
	tokenLength        = 36
	unverified         = "unverified" // a reply that answers nothing
)

// A form describes a verb's tasks, each of which has a number of keys and then arguments.
type form struct {
	about   topic
	args    int
	subject int // the argument that begins with the token in question
}

var forms = map[string]form{
	"renew":   {about: renewal, args: 2},
	"confirm": {about: renewal, args: 3},
	"release": {about: release, args: 5},
	"retire":  {about: release, args: 5},
	"handoff": {about: release, args: 3, subject: 2},
	"swap":    {about: release, args: 3, subject: 2},
}

// The verbs whose writes the rules tell apart from a grant's.
const (
	reclaimVerb = "reclaim"
	breakVerb   = "break"
)

// admits reports whether a token that verb writes is a new holder's.
func admits(verb string) bool {
	return slices.Contains([]string{"take", "takesome", "checkin", "heartbeat", "swap", "release", breakVerb}, verb)
}

// recoveryIn reads the value of an era key.
func recoveryIn(value string) (era string, underWay bool) {
	words := strings.Fields(value)
	return words[2], words[7] != "0"
}

// verbOf reads a script's first line.
func verbOf(script string) string {
	line, _, _ := strings.Cut(script, "\n")
	return strings.TrimPrefix(line, "-- ")
}

// tasksOf returns the keys and the arguments of all a run's tasks.
func tasksOf(run simnet.Exchange) (keys, args []string) {
	keys, args = cut(run.Args[3:], run.Args[2])
	return keys[min(leadKeys, len(keys)):], args[min(leadArgs, len(args)):]
}

// questionsIn returns what a run of a script asked, if Redis answered it.
func questionsIn(run simnet.Exchange) (asked []question) {
	f, asks := forms[verbOf(run.Script)]
	replies, answered := run.Reply.([]any)
	if number, bare := run.Reply.(int64); bare {
		replies, answered = []any{number}, true
	}
	if !asks || !answered {
		return nil
	}
	for keys, args := tasksOf(run); len(args) > 0; args, replies = args[1+f.args:], replies[1:] {
		q := question{about: f.about, token: args[1+f.subject][:tokenLength]}
		q.keys, keys = cut(keys, args[0])
		if replies[0] != unverified {
			asked = append(asked, q)
		}
	}
	return asked
}

func cut(words []string, count string) (first, rest []string) {
	n, err := strconv.Atoi(count)
	if err != nil {
		panic("make scripts.go fit the scripts again: " + err.Error())
	}
	return words[:n], words[n:]
}
