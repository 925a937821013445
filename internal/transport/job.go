package transport

import (
	"context"
	"sync"
	"time"
)

// A job is one call of Run.
type job struct {
	conn     context.Context // ends at Close
	caller   context.Context
	deadline time.Time // may be zero
	entries  []entry
	endings  chan int // indexes of entries; it has room for them all

	mu sync.Mutex // guards the entries' changing fields
}

// An entry is a task and how far it has got.
type entry struct {
	*Task
	job   *job
	index int
	next  *entry // of the same job, in the same lane

	// These are the lane's.
	queuedAt time.Time
	resumed  bool // the tasks before it in its chain have left

	queued  time.Duration // for how long, once it has left
	stage   stage
	outcome Outcome
	over    context.CancelFunc // set if it ended unanswered
	copied  bool               // it was late, and copies of it are being sent
	failed  bool               // its own round trip has failed since then
	letGo   bool               // it was ended by its own round trip, and nothing else has it
}

type stage uint8

const (
	queued stage = iota
	onItsWay
	ended
)

func newJob(conn, caller context.Context, deadline time.Time, tasks []Task) *job {
	j := &job{conn: conn, caller: caller, deadline: deadline, entries: make([]entry, len(tasks)), endings: make(chan int, len(tasks))}
	for i := range tasks {
		j.entries[i] = entry{Task: &tasks[i], job: j, index: i}
	}
	return j
}

// collect passes each outcome to report, and returns after the last.
func (j *job) collect(report func(int, Outcome) bool) {
	if !j.deadline.IsZero() && len(j.endings) < len(j.entries) {
		defer time.AfterFunc(time.Until(j.deadline), j.abandon).Stop()
	}
	withdrawn := false
	for range j.entries {
		i := j.nextEnding()
		if !report(i, j.entries[i].outcome) && !withdrawn {
			withdrawn = true
			j.refuse(ErrWithdrawn)
		}
	}
}

func (j *job) nextEnding() int {
	if len(j.endings) == 0 && j.caller.Done() != nil {
		select {
		case i := <-j.endings:
			return i
		case <-j.caller.Done():
			j.abandon()
		}
	}
	return <-j.endings
}

// refuse ends the tasks that have not left.
func (j *job) refuse(why error) {
	for i := range j.entries {
		j.entries[i].refuse(why)
	}
}

// abandon ends every task that is left.
func (j *job) abandon() {
	j.refuse(ErrWithdrawn)
	for i := range j.entries {
		j.entries[i].giveUp(errNoReply)
	}
}

// depart reports whether e is still wanted. If so, answer must follow.
func (e *entry) depart(now time.Time) bool {
	e.job.mu.Lock()
	defer e.job.mu.Unlock()
	if e.stage != queued {
		return false
	}
	e.stage, e.queued = onItsWay, now.Sub(e.queuedAt)
	if e.Sent != nil {
		e.Sent()
	}
	return true
}

// refuse ends e if it has not left.
func (e *entry) refuse(why error) {
	e.job.mu.Lock()
	defer e.job.mu.Unlock()
	if e.stage == queued {
		e.end(Outcome{Err: NotSent{why}})
	}
}

// refuseAll refuses e and the rest of its chain.
func (e *entry) refuseAll(why error) {
	for ; e != nil; e = e.next {
		e.refuse(why)
	}
}

// anyQueued reports whether e, or another of its chain, has yet to leave.
func (e *entry) anyQueued() bool {
	e.job.mu.Lock()
	defer e.job.mu.Unlock()
	for next := e; next != nil; next = next.next {
		if next.stage == queued {
			return true
		}
	}
	return false
}

// awaited reports whether e is on its way, and its caller still waits.
func (e *entry) awaited() bool {
	e.job.mu.Lock()
	defer e.job.mu.Unlock()
	return e.stage == onItsWay
}

// giveUp ends e if it is on its way.
func (e *entry) giveUp(why error) {
	e.job.mu.Lock()
	defer e.job.mu.Unlock()
	if e.stage == onItsWay {
		var over context.Context
		over, e.over = context.WithCancel(e.job.conn)
		e.end(Outcome{Err: &Unanswered{Err: why, Over: over.Done()}})
		if e.failed {
			e.over()
		}
	}
}

// answer says that e's last round trip is over. Its caller must not use e again: see loneJobs.
func (e *entry) answer(o Outcome) {
	e.job.mu.Lock()
	defer e.job.mu.Unlock()
	switch {
	case e.over != nil:
		e.over()
	case e.stage == ended: // a copy was answered first
	case e.copied && o.Err != nil:
		e.failed = true
	default:
		e.letGo = !e.copied
		e.end(o)
	}
}

// beginCopies leaves it to copyEnded to end e, unless its own reply comes first.
func (e *entry) beginCopies() {
	e.job.mu.Lock()
	defer e.job.mu.Unlock()
	e.copied = true
}

// copyEnded reports whether another copy should be sent. A copy's error is never
// e's outcome, since it says nothing of whether e has run.
func (e *entry) copyEnded(o Outcome) (again bool) {
	e.job.mu.Lock()
	if e.stage == onItsWay && o.Err == nil {
		e.end(o)
	}
	again = e.stage == onItsWay && !e.failed && !isReply(o.Err)
	e.job.mu.Unlock()
	if !again {
		e.giveUp(ErrLate)
	}
	return again
}

func (e *entry) end(o Outcome) {
	o.Queued = e.queued
	e.stage, e.outcome = ended, o
	e.job.endings <- e.index
}

// values returns the context whose values hooks should see.
func (e *entry) values() *context.Context {
	if e.Caller != nil {
		return e.Caller
	}
	return &e.job.caller
}
