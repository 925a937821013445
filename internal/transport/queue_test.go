package transport_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/leasehold/leasehold/internal/transport"
)

const (
	runTime   = 5 * time.Millisecond // of the server, which has one thread, for a full run
	floodTime = 600 * time.Millisecond
)

// flood offers three times the runs that the server can serve, each through offer.
// It returns once all have ended.
func (r *rig) flood(offer func(Task)) {
	thread := make(chan struct{}, 1)
	r.onScripts(func(_ string, c command) string {
		thread <- struct{}{}
		time.Sleep(runTime * time.Duration(len(c.keys())) / 1000)
		<-thread
		return asUsual
	})
	var callers sync.WaitGroup
	full := task(names("k", 1000)...)
	for range 3 * floodTime / runTime {
		callers.Go(func() { offer(full) })
		time.Sleep(runTime / 3)
	}
	callers.Wait()
}

func TestOverloadedLaneServesCallersWhoAreStillThere(t *testing.T) {
	const patience = 200 * time.Millisecond
	for name, run := range map[string]func(*rig, *Task) Outcome{
		"deadline": func(r *rig, t *Task) Outcome { return r.conn.RunOne(r.Context(), time.Now().Add(patience), t) },
		"context": func(r *rig, t *Task) Outcome {
			ctx, cancel := context.WithTimeout(r.Context(), patience)
			defer cancel()
			return r.conn.RunOne(ctx, time.Time{}, t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				var served atomic.Int64
				r.flood(func(t Task) {
					if run(r, &t).Err == nil {
						served.Add(1)
					}
				})
				if capacity := int64(floodTime / runTime); served.Load() < capacity*9/10 {
					r.Errorf("%d were served in time, of the %d that could be", served.Load(), capacity)
				}
			})
		})
	}
}

func TestTaskThatGoesAheadPassesABacklogAndLeavesItRoom(t *testing.T) {
	ahead := &Script{Source: "ahead", SHA: "ahead", Ahead: true}
	for _, c := range []struct{ flooding, single *Script }{{script, ahead}, {ahead, script}} {
		withRig(t, func(r *rig) {
			single := task("single")
			single.Script = c.single
			var took time.Duration
			done := make(chan struct{})
			time.AfterFunc(floodTime, func() {
				defer close(done)
				began := time.Now()
				if o := r.conn.RunOne(r.Context(), time.Time{}, &single); o.Err != nil {
					r.Error(o.Err)
				}
				took = time.Since(began)
			})
			r.flood(func(t Task) {
				t.Script = c.flooding
				r.conn.RunOne(r.Context(), time.Time{}, &t)
			})
			if <-done; took > floodTime/4 {
				r.Errorf("behind a backlog of %q, a task of %q took %v", c.flooding.SHA, c.single.SHA, took)
			}
		})
	}
}

func TestOutcomeSaysHowLongItsTaskWasQueued(t *testing.T) {
	withRig(t, func(r *rig) {
		r.wantOwnReplies(r.fillLane()...)
		first, queued := r.fillLane()[0], r.send(task("k"))[0]
		if first.wait().Queued != 0 || queued.wait().Queued != first.took {
			r.Errorf("queued for %v and %v, want 0 and %v", first.Queued, queued.Queued, first.took)
		}
	})
}

// Jobs are reused, so one caller's deadline or reply must never reach the next.
func TestCallersWhoGiveUpDisturbNoOthers(t *testing.T) {
	withRig(t, func(r *rig) {
		var callers sync.WaitGroup
		for caller := range 20 {
			callers.Go(func() {
				for i := range 30 {
					t, hurried := task(fmt.Sprint(caller, "/", i)), (caller+i)%3 == 0
					patience := time.Minute
					if hurried {
						patience = time.Duration(i%5) * latency / 2
					}
					o := r.conn.RunOne(r.Context(), time.Now().Add(patience), &t)
					if o.Reply != t.Keys[0] && (o.Err == nil || !hurried) {
						r.Errorf("task %s ended with %v, %v", t.Keys[0], o.Reply, o.Err)
					}
				}
			})
		}
		callers.Wait()
	})
}
