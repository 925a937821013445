package transport

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

const (
	runKeys = 1000
	runArgs = 3500 // some hosted services refuse a command of 4,000

	scriptHead = 3 // the arguments of EVAL that come before the keys
)

// A run is one run of a script, for tasks of one slot.
type run struct {
	tasks      []*entry
	withSource bool
	redirects  int

	cmd            *redis.Cmd // of its latest trip
	pass           []any      // the place in cmd for its pass, if it takes one
	reply          any
	err, shortfall error
}

func (r *run) script() *Script { return r.tasks[0].Script }
func (r *run) awaited() bool   { return slices.ContainsFunc(r.tasks, (*entry).awaited) }

// pack groups tasks into runs, and keeps their order within a script and slot.
func pack(tasks []*entry) []*run {
	slices.SortStableFunc(tasks, func(a, b *entry) int {
		if a.Script == b.Script {
			return cmp.Compare(a.Slot, b.Slot)
		}
		return cmp.Or(cmp.Compare(a.Script.Order, b.Script.Order), cmp.Compare(a.Script.SHA, b.Script.SHA))
	})
	var runs []*run
	for len(tasks) > 0 {
		first := tasks[0]
		n, keys, args := 1, len(first.Keys), len(first.Args)
		for ; n < len(tasks) && mayShare(first.Task, tasks[n].Task); n++ {
			keys, args = keys+len(tasks[n].Keys), args+len(tasks[n].Args)
			if keys > runKeys || keys+args > runArgs {
				break
			}
		}
		runs, tasks = append(runs, &run{tasks: tasks[:n]}), tasks[n:]
	}
	return runs
}

func mayShare(a, b *Task) bool {
	return a.Script == b.Script && a.Slot == b.Slot && !a.Alone && !b.Alone && slices.Equal(a.LeadArgs, b.LeadArgs)
}

// args returns the EVALSHA or EVAL for r.
func (r *run) args(prefix string) []any {
	lead := r.tasks[0]
	keys, others, nameBytes := len(lead.LeadKeys), len(lead.LeadArgs), 0
	for _, t := range r.tasks {
		keys, others = keys+len(t.Keys), others+len(t.Args)
		for _, key := range t.Keys {
			nameBytes += len(prefix) + len(key)
		}
	}

	args := make([]any, scriptHead, scriptHead+keys+others+len(PassArgs{}))
	args[0], args[1], args[2] = "evalsha", lead.Script.SHA, int64(keys)
	if r.withSource {
		args[0], args[1] = "eval", lead.Script.Source
	}
	args = append(args, lead.LeadKeys...)
	var names strings.Builder // all are cut from one allocation
	names.Grow(nameBytes)
	for _, t := range r.tasks {
		for _, key := range t.Keys {
			start := names.Len()
			names.WriteString(prefix)
			names.WriteString(key)
			args = append(args, names.String()[start:])
		}
	}
	args = append(args, lead.LeadArgs...)
	if lead.Script.TakesPass {
		r.pass = args[len(args) : len(args)+len(PassArgs{})]
		args = append(args, "", "")
	}
	for _, t := range r.tasks {
		args = append(args, t.Args...)
	}
	return args
}

// deliver ends each of r's tasks with its share of the reply, or with the error.
func (r *run) deliver() {
	replies, _ := r.reply.([]any)
	if _, bare := r.reply.(int64); bare { // which spares Redis a buffer
		replies = []any{r.reply}
	}
	if r.err == nil && len(replies) != len(r.tasks) {
		r.err = errors.New("the script's reply is malformed")
	}
	for i, t := range r.tasks {
		if r.err != nil {
			t.answer(Outcome{Err: r.err})
		} else {
			t.answer(Outcome{Reply: replies[i], Shortfall: r.shortfall})
		}
	}
}
