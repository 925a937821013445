package harness

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// A rowTable stands for a database table whose rows are each to be done once.
type rowTable struct {
	mu        sync.Mutex
	done      []bool
	first     int // no earlier row is pending
	doneCount int
	stale     int // rows that were found done once they were locked
}

// pending returns the first pending rows.
func (r *rowTable) pending(limit int) []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.first < len(r.done) && r.done[r.first] {
		r.first++
	}
	rows := make([]int, 0, min(limit, len(r.done)-r.first))
	for row := r.first; row < len(r.done) && len(rows) < limit; row++ {
		if !r.done[row] {
			rows = append(rows, row)
		}
	}
	return rows
}

// recheck returns the rows that are still pending.
func (r *rowTable) recheck(rows []int) []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	fresh := slices.DeleteFunc(slices.Clone(rows), func(row int) bool { return r.done[row] })
	r.stale += len(rows) - len(fresh)
	return fresh
}

// finish marks rows as done, and reports whether none is left.
func (r *rowTable) finish(rows []int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, row := range rows {
		r.done[row] = true
	}
	r.doneCount += len(rows)
	return r.doneCount == len(r.done)
}

// share measures workers that work through one table of pending rows.
func (t *trial) share(ctx context.Context) (sample, error) {
	if err := t.warmUp(ctx); err != nil {
		return sample{}, err
	}
	table := &rowTable{done: make([]bool, t.Keys)}
	p := t.newPhase()
	err := t.runWorkers(ctx, p, t.Duration, func(ctx context.Context, w *worker, stop func()) error {
		for ctx.Err() == nil {
			if err := w.takeRows(ctx, table, stop); err != nil {
				return err
			}
			w.sleep(ctx, w.Think.draw(w.random))
		}
		return nil
	})
	if err != nil {
		return sample{}, err
	}
	if table.doneCount > t.Keys {
		return sample{}, fmt.Errorf("%w: some rows were done twice", errViolation)
	}
	s := t.sample(p)
	delete(s.values, Grants) // a grant of rows that are already done achieves nothing
	s.values[Rows] = float64(table.doneCount) / p.elapsed.Seconds()
	s.values[staleRows] = float64(table.stale) / float64(max(table.stale+table.doneCount, 1))
	return s, nil
}

// takeRows reads twice as many pending rows as all workers can hold. DoSome is
// offered them all. An all-or-nothing lock asks for one batch of them at random,
// since workers that all asked for the first would run one at a time.
func (w *worker) takeRows(ctx context.Context, table *rowTable, stop func()) error {
	rows := table.pending(2 * w.Workers * w.Batch)
	if len(rows) == 0 {
		stop()
		return nil
	}
	if !w.contender.takesSome {
		batches := slices.Collect(slices.Chunk(rows, w.Batch))
		rows = batches[w.random.IntN(len(batches))]
	}
	names := w.namesOf(rows)
	return w.ask(ctx, func(granted func([]int, func())) error {
		work := func(held []int) {
			granted(held, func() {
				fresh := table.recheck(held)
				w.sleep(ctx, w.Hold.draw(w.random)/time.Duration(w.Batch)*time.Duration(len(fresh)))
				if ctx.Err() == nil && table.finish(fresh) {
					stop()
				}
			})
		}
		if !w.contender.takesSome {
			return w.locker.Do(ctx, names, func() { work(rows) })
		}
		return w.locker.(leasehold).doSome(ctx, names, w.Batch, func(held []string) { work(keysOf(held)) })
	})
}

// withDoSome puts a contender that uses DoSome before each of Leasehold's.
func withDoSome(contenders []Contender) (all []Contender) {
	for _, c := range contenders {
		if !c.Peer {
			some := c
			some.Name, some.takesSome = c.Name+" DoSome", true
			c.Name += " Do"
			all = append(all, some)
		}
		all = append(all, c)
	}
	return all
}
