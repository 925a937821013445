package store

import (
	"context"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

// A request is what one script is asked to do with a part. R is its result.
type request[R any] interface {
	// task has the script and its arguments. client is the Store's name in the part's slot.
	task(p Part, client string) transport.Task
	// decode reads the script's reply. It reports whether the script wrote
	// something that counts only if the replicas have it.
	decode(d *decoder, reply any) (result R, wrote bool)
}

// A verb is a request that can also be served where no one script reaches a whole part.
type verb[R any] interface {
	request[R]
	// keyByKey does the script's work in steps, with tasks that run alone.
	keyByKey(c call, p Part) (R, error)
}

// A call is one use of a verb.
type call struct {
	store  *Store
	ctx    context.Context
	by     time.Time
	caller *context.Context // for hooks, in place of ctx
	guard  Guard            // nil if a request that lacks a pass just fails
	grants bool             // its verb needs a pass that allows grants
}

func (s *Store) call(ctx context.Context, by time.Time) call {
	return call{store: s, ctx: ctx, by: by, guard: s.guard}
}

func (s *Store) grantingCall(ctx context.Context, by time.Time) call {
	c := s.call(ctx, by)
	c.grants = true
	return c
}

// failureOf classifies an error from the transport.
func (c call) failureOf(err error) error {
	if code := errorCode(err); !c.store.conn.Clustered() && (code == "MOVED" || code == "ASK") {
		return ErrClusterNode
	}
	return apartFromContexts(Classify(err))
}

// runAlone sends tasks of one key each, with no helper keys, and returns how each ended.
func (c call) runAlone(tasks []transport.Task) []transport.Outcome {
	if len(tasks) == 0 {
		return nil
	}
	tasks = slices.Clone(tasks)
	for i := range tasks {
		t := &tasks[i]
		t.Alone, t.LeadArgs, t.Caller = true, c.store.leadArgs(), c.caller
	}
	outcomes := make([]transport.Outcome, len(tasks))
	c.store.conn.Run(c.ctx, c.by, tasks, func(i int, o transport.Outcome) bool {
		outcomes[i] = o
		return true
	})
	return outcomes
}

// The lead arguments that lua/prelude.lua describes. They are never changed.
var withMSETEX, withPSETEX = []any{"MSETEX"}, []any{"PSETEX"}

func (s *Store) leadArgs() []any {
	if s.lacksMSETEX.Load() {
		return withPSETEX
	}
	return withMSETEX
}

// resultOf turns how a task ended into r's result. After a shortfall of replicas it
// returns both that and an error.
func resultOf[R any, Q request[R]](c call, r Q, d decoder, o transport.Outcome) (R, error) {
	var none R
	if o.Err != nil {
		return none, c.failureOf(o.Err)
	}
	result, wrote := r.decode(&d, o.Reply)
	switch {
	case d.malformed:
		return none, errMalformed
	case wrote && o.Shortfall != nil:
		return result, apartFromContexts(&Failure{Err: o.Shortfall, Class: Classify(o.Shortfall).Class, Effect: Partial})
	}
	return result, nil
}
