package sim

import (
	"strconv"
	"strings"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

// This is the only file that knows the scripts' arguments.

const (
	leadKeys, leadArgs = 6, 3
	tokenLength        = 36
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

// verbOf reads a script's first line.
func verbOf(run simnet.Exchange) string {
	line, _, _ := strings.Cut(run.Script, "\n")
	return strings.TrimPrefix(line, "-- ")
}

// tasksOf returns the keys and the arguments of all a run's tasks.
func tasksOf(run simnet.Exchange) (keys, args []string) {
	keys, args = cut(run.Args[3:], run.Args[2])
	return keys[min(leadKeys, len(keys)):], args[min(leadArgs, len(args)):]
}

// questionsIn returns what a run of a script asked, if Redis answered it.
func questionsIn(run simnet.Exchange) (asked []question) {
	f, asks := forms[verbOf(run)]
	if _, answered := run.Reply.([]any); !asks || !answered {
		return nil
	}
	for keys, args := tasksOf(run); len(args) > 0; args = args[1+f.args:] {
		q := question{about: f.about, token: args[1+f.subject][:tokenLength]}
		q.keys, keys = cut(keys, args[0])
		asked = append(asked, q)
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
