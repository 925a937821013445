package recipes

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"math"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/lease/leasetest"
)

// A jobRow is a database/sql driver with one row of the jobs table. It knows
// what the recipe's two statements mean, and does not parse them.
type jobRow struct {
	driver.Conn
	fence, done int64
}

func (j *jobRow) Connect(context.Context) (driver.Conn, error) { return j, nil }
func (*jobRow) Driver() driver.Driver                          { return nil }
func (*jobRow) Close() error                                   { return nil }

func (j *jobRow) QueryContext(_ context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	switch fence := args[0].Value.(int64); {
	case strings.Contains(query, "SET fence = $1 WHERE name = $2 AND fence <= $1") && j.fence <= fence:
		j.fence = fence
	case strings.Contains(query, "SET done = $3 WHERE name = $2 AND fence = $1") && j.fence == fence:
		j.done = args[2].Value.(int64)
	default:
		return &returned{}, nil
	}
	return &returned{j.done}, nil
}

type returned []int64

func (*returned) Columns() []string { return []string{"done"} }
func (*returned) Close() error      { return nil }

func (r *returned) Next(row []driver.Value) error {
	if len(*r) == 0 {
		return io.EOF
	}
	row[0], *r = (*r)[0], nil
	return nil
}

func (j *jobRow) run(t *testing.T, leases *leasetest.Fixture, step func(context.Context, int64) error) error {
	db := sql.OpenDB(j)
	defer db.Close()
	return runJob(t.Context(), leases.Client, db, "reindex", 250, step)
}

func TestJobCheckpointsOnSIGTERMAndResumesThere(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send SIGTERM")
	}
	leases, job := leasetest.New(t), new(jobRow)
	self, err := os.FindProcess(os.Getpid())
	must(t, err)
	err = job.run(t, leases, func(ctx context.Context, n int64) error {
		if n == 142 {
			must(t, self.Signal(syscall.SIGTERM))
			select {
			case <-ctx.Done():
			case <-time.After(soon):
			}
		}
		return ctx.Err()
	})
	if want(t, err, context.Canceled); job.done != 142 {
		t.Fatalf("the checkpoint is at %d, want 142", job.done)
	}

	steps := 0
	must(t, job.run(t, leases, func(context.Context, int64) error {
		steps++
		return nil
	}))
	if steps != 250-142 || job.done != 250 {
		t.Errorf("resumed for %d steps, to %d", steps, job.done)
	}
}

func TestJobWritesNoCheckpointOnceItIsStale(t *testing.T) {
	for name, overtake := range map[string]func(*leasetest.Fixture, *jobRow){
		"told":    func(leases *leasetest.Fixture, _ *jobRow) { leases.Lose("job:reindex") },
		"unaware": func(_ *leasetest.Fixture, job *jobRow) { job.fence = math.MaxInt64 },
	} {
		leases, job := leasetest.New(t), new(jobRow)
		err := job.run(t, leases, func(_ context.Context, n int64) error {
			if n == 142 {
				overtake(leases, job)
			}
			return nil
		})
		if !errors.Is(err, lease.ErrLost) || job.done != 100 {
			t.Errorf("%s: got %v with the checkpoint at %d, want a loss at 100", name, err, job.done)
		}
	}
}
