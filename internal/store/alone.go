package store

import (
	"github.com/leasehold/leasehold/internal/transport"
)

// A task that runs alone has one key, no helper keys, and so no lines. That is all
// that a half-moved slot allows. It also serves a part that was split before the
// Store learned that its server has slots.

// alone sends r for a part of one key.
func alone[R any](c call, r request[R], p Part) (R, error) {
	results, errs := sendAlone(c, r, []Part{p})
	return results[0], errs[0]
}

// eachKey sends r for each of p's keys, and returns their results in order. Its
// error says that r may have run if any key's does.
func eachKey[R any](c call, r request[R], p Part) ([]R, error) {
	parts := make([]Part, len(p.Keys))
	for i := range parts {
		parts[i] = p.Only(i)
	}
	results, errs := sendAlone(c, r, parts)
	return results, gravest(errs)
}

// writeEachKey is eachKey for a request that writes.
func writeEachKey[R any](c call, r request[R], p Part) ([]R, error) {
	results, err := eachKey(c, r, p)
	if err != nil && len(p.Keys) > 1 { // it may have run for the other keys
		err = afterWriting(err)
	}
	return results, err
}

func sendAlone[R any](c call, r request[R], parts []Part) ([]R, []error) {
	tasks := make([]transport.Task, len(parts))
	for i, p := range parts {
		tasks[i] = r.task(p, "")
	}
	results, errs := make([]R, len(parts)), make([]error, len(parts))
	for i, o := range c.runFolding(tasks) {
		results[i], errs[i] = resultOf(c, r, decoder{part: parts[i], alone: true}, o)
	}
	return results, errs
}

// gravest returns the one error that stands for errs. It is on its way for as long as any of them is.
func gravest(errs []error) error {
	var worst error
	var onTheirWay []<-chan struct{}
	for _, err := range errs {
		if err != nil && (worst == nil || MayHaveRun(err)) {
			worst = err
		}
		if over := OnItsWay(err); over != nil {
			onTheirWay = append(onTheirWay, over)
		}
	}
	if onTheirWay == nil {
		return worst
	}
	allOver := make(chan struct{})
	go func() { // it ends at Close, if not before
		defer close(allOver)
		for _, over := range onTheirWay {
			<-over
		}
	}()
	f := failure(worst)
	return &Failure{Err: &transport.Unanswered{Err: f.Err, Over: allOver}, Class: f.Class, Effect: Unanswered}
}
