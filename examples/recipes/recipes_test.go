package recipes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/lease/leasetest"
)

const soon = 5 * time.Second

func TestMain(m *testing.M) { testredis.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	want(t, err, nil)
}

func want(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got %v, want %v", err, target)
	}
}

func TestHandlerAnswersEachOutcome(t *testing.T) {
	leases := leasetest.New(t)
	var settled []string
	handler := settleHandler(leases.Client, func(_ context.Context, l *lease.Lease) error {
		if settled = append(settled, l.Keys()...); l.Keys()[0] == "row:lost" {
			leases.Lose("row:lost")
		}
		return nil
	})
	post := func(query string, status int) string {
		t.Helper()
		w := httptest.NewRecorder()
		if handler(w, httptest.NewRequest(http.MethodPost, "/settle?"+query, nil)); w.Code != status {
			t.Errorf("%q: got status %d, want %d", query, w.Code, status)
		}
		return strings.TrimSpace(w.Body.String())
	}

	leases.Hold("row:8")
	leases.Hold("row:9")
	body := post("row=7&row=8&row=9", http.StatusConflict)
	if body != `{"busy":["row:8","row:9"]}` && body != `{"busy":["row:9","row:8"]}` {
		t.Errorf("got the body %s", body)
	}
	post("row=6&row=7", http.StatusNoContent)
	post("", http.StatusBadRequest)
	post("row=lost", http.StatusInternalServerError)
	leases.Down()
	post("row=7", http.StatusServiceUnavailable)
	if !slices.Equal(settled, []string{"row:6", "row:7", "row:lost"}) {
		t.Errorf("worked on %q", settled)
	}
}

// A memoryTable answers Pending slowly, so that its answers are stale.
type memoryTable struct {
	mu      sync.Mutex
	pending []string
	settled []string
}

func (m *memoryTable) Pending(_ context.Context, limit int) ([]string, error) {
	defer time.Sleep(5 * time.Millisecond)
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.pending[:min(limit, len(m.pending))]), nil
}

func (m *memoryTable) StillPending(_ context.Context, rows []string) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(rows, func(row string) bool { return !slices.Contains(m.pending, row) }), nil
}

func (m *memoryTable) Settle(_ context.Context, rows []string, _ int64) error {
	time.Sleep(time.Millisecond)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pending = slices.DeleteFunc(m.pending, func(row string) bool { return slices.Contains(rows, row) })
	m.settled = append(m.settled, rows...)
	return nil
}

func TestWorkersSettleEachRowOnce(t *testing.T) {
	const workers, limit = 4, 5
	leases := leasetest.New(t, lease.WithTTL(time.Minute))
	var all []string
	for i := range 200 {
		all = append(all, fmt.Sprintf("row:%03d", i))
	}
	rows := &memoryTable{pending: slices.Clone(all)}
	var group errgroup.Group
	for range workers {
		group.Go(func() error { return drain(t.Context(), leases.Client, rows, workers, limit) })
	}
	must(t, group.Wait())
	if slices.Sort(rows.settled); !slices.Equal(rows.settled, all) {
		t.Errorf("%d settlements of %d rows", len(rows.settled), len(all))
	}
}

func TestCronJobRunsOnceAndKeepsItsOwnError(t *testing.T) {
	leases, runs := leasetest.New(t), 0
	job := func(context.Context) error {
		runs++
		return lease.ErrBusy // from a lease of the job's own
	}
	want(t, hourly(t.Context(), leases.Client, "invoices", job), lease.ErrBusy)
	for range 4 {
		must(t, hourly(t.Context(), leases.Client, "invoices", job))
	}
	leases.Down()
	want(t, hourly(t.Context(), leases.Client, "invoices", job), lease.ErrUnavailable)
	if runs != 1 {
		t.Errorf("ran %d times", runs)
	}
}

func TestLeaderStandsAgainAfterALossAndAnOutage(t *testing.T) {
	t.Parallel()
	var leases *leasetest.Fixture
	leases = leasetest.New(t, lease.WithObserver(func(e lease.Event) {
		if e.Kind == lease.Refused { // the outage has outlasted a call
			leases.Up()
		}
	}))
	ctx, cancel := context.WithTimeout(t.Context(), 4*soon)
	defer cancel()
	terms := 0
	err := campaign(ctx, leases.Client, func(ctx context.Context, _ *lease.Lease) error {
		switch terms++; terms {
		case 1:
			leases.Lose("leader")
		case 2:
			leases.Down()
		default:
			cancel()
		}
		<-ctx.Done()
		return ctx.Err()
	})
	if want(t, err, context.Canceled); terms != 3 {
		t.Errorf("led %d times, want 3", terms)
	}
}

func TestTenantsShareNoKeys(t *testing.T) {
	rdb := testredis.Mini(t).Client(t)
	take := func(tenant, key string) error {
		c, err := tenantClient(rdb, tenant)
		must(t, err)
		t.Cleanup(func() { c.Close() })
		_, err = c.Acquire(t.Context(), []string{key}, lease.NoWait())
		return err
	}
	must(t, errors.Join(take("a", "b:c"), take("b", "b:c"), take("a:b", "c")))
	want(t, take("a", "b:c"), lease.ErrBusy)
}

func TestOldAndNewLocksExcludeEachOther(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *testredis.Server) {
		rdb := s.Client(t)
		leases, err := besideOldLocks(rdb)
		must(t, err)
		defer leases.Close()
		oldLock := func() bool { return rdb.SetNX(t.Context(), "L_7", "token", time.Minute).Val() }

		if !oldLock() {
			t.Fatal("the old code was refused a free row")
		}
		_, err = leases.Acquire(t.Context(), []string{"7"}, lease.NoWait())
		want(t, err, lease.ErrBusy)

		time.AfterFunc(50*time.Millisecond, func() { rdb.Del(t.Context(), "L_7") })
		_, err = leases.Acquire(t.Context(), []string{"7"}, lease.WithWait(soon))
		if must(t, err); oldLock() {
			t.Error("the old code took a leased row")
		}
	})
}
