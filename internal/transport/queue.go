package transport

import (
	"slices"
	"time"
)

// callKeys is how many keys fill a call.
const callKeys = 4 * runKeys

// A queue is a lane's tasks that have yet to leave. While one call can take them all, it
// does. Beyond that, the queue sees that the server's time goes to those that will count.
type queue struct {
	ahead chains // of scripts that go Ahead
	usual chains

	// A stale task has waited half its time, and leaves only in room that no other wants. Were
	// all served in order, each would leave just as its caller gave up, and none would succeed.
	stale chains
}

// chains has one for each job. They are served in turn, so that a huge job delays no small one.
type chains []*entry

func (q *queue) empty() bool { return len(q.ahead)+len(q.usual)+len(q.stale) == 0 }

func (q *queue) add(chain *entry, now time.Time) {
	for e := chain; e != nil; e = e.next {
		e.queuedAt = now
	}
	if chain.Script.Ahead {
		q.ahead = append(q.ahead, chain)
	} else {
		q.usual = append(q.usual, chain)
	}
}

// depart takes out the tasks for one call. Those that go ahead always leave some room for the rest.
func (q *queue) depart(now time.Time) []*entry {
	q.setAsideStale(now)
	tasks := make([]*entry, 0, min(len(q.ahead)+len(q.usual), callKeys))
	tasks, room := q.ahead.depart(tasks, callKeys, now)
	tasks, room = q.usual.depart(tasks, max(room, runKeys), now)
	tasks, _ = q.stale.depart(tasks, room, now)
	return tasks
}

// setAsideStale also forgets the stale tasks whose callers have gone.
func (q *queue) setAsideStale(now time.Time) {
	q.stale = slices.DeleteFunc(q.stale, func(chain *entry) bool { return !chain.anyQueued() })
	q.usual = slices.DeleteFunc(q.usual, func(chain *entry) bool {
		if !chain.isStale(now) {
			return false
		}
		q.stale = append(q.stale, chain)
		return true
	})
}

// isStale is for the head of a chain. Once part of a job has left, the rest is worth finishing.
func (e *entry) isStale(now time.Time) bool {
	waited := now.Sub(e.queuedAt)
	if waited < leastLate || e.resumed {
		return false
	}
	if deadline, ok := e.job.caller.Deadline(); ok && deadline.Sub(now) < waited {
		return true
	}
	return !e.job.deadline.IsZero() && e.job.deadline.Sub(now) < waited
}

// depart adds tasks while there is room for keys, and returns the room that is left.
func (c *chains) depart(tasks []*entry, room int, now time.Time) ([]*entry, int) {
	served := 0
	for ; served < len(*c) && room > 0; served++ {
		e := (*c)[served]
		for ; e != nil && room > 0; e = e.next {
			if e.depart(now) {
				tasks, room = append(tasks, e), room-len(e.Keys)
			}
		}
		if e != nil {
			e.resumed = true
			*c = append(*c, e)
		}
	}
	*c = slices.Delete(*c, 0, served)
	return tasks, room
}

// refuse ends every task.
func (q *queue) refuse(why error) {
	for _, chain := range slices.Concat(q.ahead, q.usual, q.stale) {
		chain.refuseAll(why)
	}
	*q = queue{}
}
