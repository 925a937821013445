package store

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

// A result is a pointer to a struct that begins with an Outcome.
type result[R any] interface {
	*R
	outcome() *Outcome
}

// run applies v to each part. If goOn is set, and false of a result, the parts that
// have not left by then are withdrawn.
func run[R any, P result[R], V verb[R]](c call, v V, parts []Part, goOn func(*R) bool) []R {
	if len(parts) != 1 {
		return runMany[R, P](c, v, parts, goOn)
	}
	r, queued, err := runOne(&c, v, parts[0])
	results := []R{r}
	outcome := P(&results[0]).outcome()
	outcome.Part, outcome.Err, outcome.Queued = parts[0], err, queued
	return results
}

// runOne is runJobs for one job, with none of the bookkeeping.
func runOne[R any, V verb[R]](c *call, v V, p Part) (r R, queued time.Duration, err error) {
	for round := 0; ; round++ {
		t := taskFor(c, v, p)
		switch o := c.store.conn.RunOne(c.ctx, c.by, &t); {
		case o.Err != nil && c.tooManyKeys(o.Err):
			r, err = detour(*c, v, p, o.Err)
			return r, 0, err
		case o.Reply != unverified:
			r, err = resultOf(*c, v, decoder{part: p}, o)
			return r, o.Queued, err
		}
		if err := c.verify([]Part{p}, round)[0]; err != nil {
			return r, 0, err
		}
	}
}

// taskFor returns the task that applies r to p, with the helper keys of its slot.
func taskFor[R any, Q request[R]](c *call, r Q, p Part) transport.Task {
	names := c.store.layout.Load().names(p.Slot)
	t := r.task(p, names.client)
	if t.LeadKeys == nil {
		t.LeadKeys = names.helperKeys
	}
	t.LeadArgs, t.Caller = c.store.leadArgs(), c.caller
	return t
}

func runMany[R any, P result[R]](c call, v verb[R], parts []Part, goOn func(*R) bool) []R {
	results := make([]R, len(parts))
	jobs := make([]job[R], len(parts))
	for i, p := range parts {
		jobs[i] = job[R]{call: c, verb: v, part: p}
	}
	runJobs(c, jobs, func(i int, r R, err error) bool {
		results[i] = r
		outcome := P(&results[i]).outcome()
		outcome.Part, outcome.Err = parts[i], err
		return goOn == nil || goOn(&results[i])
	})
	return results
}

// A job is one verb on one part.
type job[R any] struct {
	call call
	verb verb[R]
	part Part
	sent func() // if set, called as it leaves

	index int // among the jobs that were given to runJobs
}

// verifications bounds how often a job is sent again after a look at the roll. It may
// have to stake its slot, and then meet a primary that the client has not joined.
const verifications = 4

// runJobs sends jobs together, and calls ended once for each before it returns. Those that
// the server refuses for want of a pass are sent again, once the guard has looked at the roll.
func runJobs[R any](c call, jobs []job[R], ended func(i int, r R, err error) (goOn bool)) {
	for i := range jobs {
		jobs[i].index = i
	}
	for round := 0; len(jobs) > 0; round++ {
		refused, goOn := sendJobs(c, jobs, ended)
		var errs []error
		switch {
		case len(refused) == 0:
		case !goOn:
			errs = slices.Repeat([]error{ErrWithdrawn}, len(refused))
		default:
			errs = c.verify(partsOf(refused), round)
		}

		jobs = nil
		for i, j := range refused {
			if errs[i] == nil {
				jobs = append(jobs, j)
			} else {
				ended(j.index, *new(R), errs[i])
			}
		}
	}
}

// verify follows the refusal of parts for want of a pass. Those that have no error may be sent again.
func (c call) verify(parts []Part, round int) []error {
	if c.guard == nil || round == verifications {
		return slices.Repeat([]error{errUnverified}, len(parts))
	}
	if round > 0 { // they may have been redirected
		c.store.refreshMap(c.ctx)
	}
	return c.guard.Verify(c.ctx, c.by, parts, c.grants)
}

func partsOf[R any](jobs []job[R]) (parts []Part) {
	for _, j := range jobs {
		parts = append(parts, j.part)
	}
	return parts
}

// sendJobs ends all but the jobs that were refused for want of a pass. One that must go
// key by key has a goroutine of its own, so that it holds up no other.
func sendJobs[R any](c call, jobs []job[R], ended func(i int, r R, err error) (goOn bool)) (refused []job[R], goOn bool) {
	tasks := make([]transport.Task, len(jobs))
	for i := range jobs {
		j := &jobs[i]
		tasks[i] = taskFor(&j.call, j.verb, j.part)
		tasks[i].Sent = j.sent
	}

	var detours sync.WaitGroup
	var stop atomic.Bool
	end := func(j *job[R], r R, err error) {
		if !ended(j.index, r, err) {
			stop.Store(true)
		}
	}
	c.store.conn.Run(c.ctx, c.by, tasks, func(i int, o transport.Outcome) bool {
		switch j, refusal := &jobs[i], o.Err; {
		case c.tooManyKeys(refusal):
			detours.Go(func() {
				r, err := detour(j.call, j.verb, j.part, refusal)
				end(j, r, err)
			})
		case o.Reply == unverified:
			refused = append(refused, *j)
		default:
			r, err := resultOf(c, j.verb, decoder{part: j.part}, o)
			end(j, r, err)
		}
		return !stop.Load()
	})
	detours.Wait()
	return refused, !stop.Load()
}

// tooManyKeys reports whether the server refused a script that it might run on one key.
func (c call) tooManyKeys(err error) bool {
	code := errorCode(err)
	return code == "CROSSSLOT" || code == "TRYAGAIN" || code == "ASK" && c.store.conn.Clustered()
}

func detour[R any](c call, v verb[R], p Part, refusal error) (r R, err error) {
	if errorCode(refusal) == "CROSSSLOT" && !c.store.conn.Clustered() {
		if err := c.learnSlots(); err != nil {
			return r, err
		}
	}
	if c.grants && c.guard != nil { // a script that runs alone cannot see the seal
		if err := c.guard.Verify(c.ctx, c.by, []Part{p}, true)[0]; err != nil {
			return r, err
		}
	}
	return v.keyByKey(c, p)
}
