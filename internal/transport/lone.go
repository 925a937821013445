package transport

import (
	"context"
	"sync"
	"time"
)

// A loneJob is a job of one task, as nearly all are.
type loneJob struct {
	job
	task  Task
	entry [1]entry
	alarm *time.Timer // calls abandon; it runs only during collect
}

// loneJobs are reused, since making them would be a fifth of a busy client's garbage.
type loneJobs struct{ spare sync.Pool }

func (p *loneJobs) get(conn, caller context.Context, deadline time.Time, task *Task) *loneJob {
	j, _ := p.spare.Get().(*loneJob)
	if j == nil {
		j = &loneJob{job: job{conn: conn, endings: make(chan int, 1)}}
		j.entries = j.entry[:]
	}
	j.caller, j.deadline, j.task = caller, deadline, *task
	j.entry[0] = entry{Task: &j.task, job: &j.job}
	return j
}

// collect waits for j's outcome. It keeps j for another task only if its round trip has let
// go of it, and its alarm has not rung. After any other end, some goroutine may still have it.
func (p *loneJobs) collect(j *loneJob) Outcome {
	timed := !j.deadline.IsZero() && len(j.endings) == 0
	if timed {
		j.setAlarm()
	}
	j.nextEnding()
	rang := timed && !j.alarm.Stop()

	outcome := j.entry[0].outcome
	if j.entry[0].letGo && !rang {
		j.caller, j.task, j.entry[0] = nil, Task{}, entry{}
		p.spare.Put(j)
	}
	return outcome
}

func (j *loneJob) setAlarm() {
	if left := time.Until(j.deadline); j.alarm == nil {
		j.alarm = time.AfterFunc(left, j.abandon)
	} else {
		j.alarm.Reset(left)
	}
}
