package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// A ledger stands for a database. It will settle a row twice if asked to: only
// the leases prevent that.
type ledger struct {
	entries map[int64]*entry // fixed by newLedger
	mu      sync.Mutex       // guards each settledBy
}

type entry struct {
	settledBy []string
	settled   chan struct{}
}

func newLedger(first, last int64) *ledger {
	l := &ledger{entries: map[int64]*entry{}}
	for _, id := range rows(first, last) {
		l.entries[id] = &entry{settled: make(chan struct{})}
	}
	return l
}

func (l *ledger) pending(ids []int64) []int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(ids), func(id int64) bool { return len(l.entries[id].settledBy) > 0 })
}

func (l *ledger) settle(id int64, worker string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entries[id]
	if e.settledBy = append(e.settledBy, worker); len(e.settledBy) == 1 {
		close(e.settled)
	}
}

// await returns once the rows are settled, or ctx has ended.
func (l *ledger) await(ctx context.Context, ids ...int64) {
	for _, id := range ids {
		select {
		case <-l.entries[id].settled:
		case <-ctx.Done():
		}
	}
}

// audit names each row that was not settled exactly once.
func (l *ledger) audit() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var faults []error
	for _, id := range slices.Sorted(maps.Keys(l.entries)) {
		switch by := l.entries[id].settledBy; {
		case len(by) == 0:
			faults = append(faults, fmt.Errorf("row %d was never settled", id))
		case len(by) > 1:
			faults = append(faults, fmt.Errorf("row %d was settled %d times, by %s", id, len(by), strings.Join(by, " and ")))
		}
	}
	return errors.Join(faults...)
}

func rows(first, last int64) (ids []int64) {
	for id := first; id <= last; id++ {
		ids = append(ids, id)
	}
	return ids
}

func span(ids []int64) string { return fmt.Sprintf("%d-%d", ids[0], ids[len(ids)-1]) }
