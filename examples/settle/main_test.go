package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

func TestMain(m *testing.M) { testredis.Main(m) }

func TestTimelineTellsTheStoryAndTheAuditPasses(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *testredis.Server) {
		url := s.URL()
		if s.Kind == testredis.Miniredis {
			url = "" // the program starts its own
		}
		before := s.Keys(t)
		var out strings.Builder
		if err := run(t.Context(), url, &out); err != nil {
			t.Fatalf("%v\n%s", err, &out)
		}
		want := []string{`all 30 rows were settled exactly once`}
		if !strings.Contains(out.String(), "starts again") { // a stall that costs a lease changes the story
			want = append(want,
				`worker-1  settled 12 rows in ([3-9]|\d\d)\.\d TTLs`,
				`worker-2  was cancelled`,
				`worker-3  holds rows 110-118, of which 4 are pending`,
				`worker-5  will not wait: row:111 is held by worker-1`)
		}
		for _, line := range want {
			if !regexp.MustCompile(line).MatchString(out.String()) {
				t.Errorf("no line matches %q in:\n%s", line, &out)
			}
		}
		if after := s.Keys(t); !slices.Equal(after, before) {
			t.Errorf("the server had %q, and now has %q", before, after)
		}
	})
}

// unfenced gives every holder the same fence, so that none is refused.
type unfenced struct{ *ledger }

func (u unfenced) claim(ids []int64, _ int64) []int64     { return u.ledger.claim(ids, 0) }
func (u unfenced) settle(id, _ int64, worker string) bool { return u.ledger.settle(id, 0, worker) }

func TestAuditFailsWithNeitherExclusionNorFences(t *testing.T) {
	t.Parallel()
	s, books := testredis.Mini(t), newLedger(firstRow, lastRow)
	var workers [5]*worker
	for i := range workers {
		name := fmt.Sprint("worker-", i+1)
		workers[i] = startWorker(t, s, name, name+":", unfenced{books}) // a prefix each
	}
	err := settleAndAudit(t.Context(), workers, books, io.Discard)
	if err == nil || !strings.Contains(err.Error(), "was settled 2 times") {
		t.Fatalf("got %v, want a row that was settled twice", err)
	}
}

func TestAuditNamesEveryFault(t *testing.T) {
	books := newLedger(1, 3)
	books.settle(1, 0, "a")
	books.settle(3, 0, "a")
	books.settle(3, 0, "b")
	const want = "row 2 was never settled\nrow 3 was settled 2 times, by a and b"
	if err := books.audit(); err == nil || err.Error() != want {
		t.Fatalf("got %v, want %s", err, want)
	}
}

func TestWorkerStartsAgainAfterALoss(t *testing.T) {
	t.Parallel()
	s, books := testredis.Mini(t), newLedger(1, 8)
	w, done := startWorker(t, s, "worker", "", books), make(chan error)
	var out strings.Builder
	w.log = newTimeline(&out)
	go func() { done <- w.settle(t.Context(), rows(1, 8), 150*time.Millisecond) }()
	books.await(t.Context(), 1)
	if err := errors.Join(s.Client(t).Del(t.Context(), "row:8").Err(), <-done, books.audit()); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(out.String(), "starts again") {
		t.Errorf("the loss went unnoticed:\n%s", &out)
	}
}

// overtaken runs successor once, between a worker's claim and its first write.
type overtaken struct {
	*ledger
	successor func()
}

func (o overtaken) settle(id, fence int64, worker string) bool {
	o.successor()
	return o.ledger.settle(id, fence, worker)
}

func TestPausedWorkerSettlesNoRowTwice(t *testing.T) {
	t.Parallel()
	s, books := testredis.Mini(t), newLedger(1, 10)
	successor := startWorker(t, s, "successor", "", books)
	paused := startWorker(t, s, "paused", "", overtaken{books, sync.OnceFunc(func() {
		ranOut := s.Client(t).Del(t.Context(), steps.Numbered("row:", 11)...).Err()
		if err := errors.Join(ranOut, successor.settle(t.Context(), rows(1, 10), 0)); err != nil {
			t.Error(err)
		}
	})})
	if err := errors.Join(paused.settle(t.Context(), rows(1, 10), 0), books.audit()); err != nil {
		t.Fatal(err)
	}
}

func TestInterruptedRunIsAnError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := run(ctx, "", io.Discard); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want a cancel", err)
	}
}

func startWorker(t *testing.T, s *testredis.Server, name, prefix string, books database) *worker {
	t.Helper()
	s.Prepare(t, prefix)
	w, err := newWorker(name, s.Client(t), prefix, books, newTimeline(io.Discard))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.leases.Close() })
	return w
}
