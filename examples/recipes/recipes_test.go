package recipes

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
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

func TestHandlerDoesNotTakeTheWorksErrorForARefusal(t *testing.T) {
	for name, refuse := range map[string]func(*leasetest.Fixture) (key string){
		"busy":        func(leases *leasetest.Fixture) string { leases.Hold("bank"); return "bank" },
		"unavailable": func(leases *leasetest.Fixture) string { leases.Down(); return "bank" },
		"invalid":     func(*leasetest.Fixture) string { return "" },
	} {
		t.Run(name, func(t *testing.T) {
			leases := steadyLeases(t)
			handler := settleHandler(leases.Client, func(ctx context.Context, _ *lease.Lease) error {
				defer leases.Up()
				return leases.Do(ctx, []string{refuse(leases)}, steps.Nothing, lease.NoWait())
			})
			w := httptest.NewRecorder()
			handler(w, httptest.NewRequest(http.MethodPost, "/settle?row=7", nil))
			if w.Code != http.StatusInternalServerError {
				t.Errorf("got status %d for work that had begun", w.Code)
			}
		})
	}
}

func TestOnlyWorkThatNeverRanIsRequeued(t *testing.T) {
	leases, began, requeued := leasetest.New(t), 0, 0
	try := func(row string) error {
		return settleOrRequeue(t.Context(), leases.Client, []string{row}, func(ctx context.Context, _ *lease.Lease) error {
			began++
			return leases.Do(ctx, []string{"bank"}, func(context.Context, *lease.Lease) error { return nil }, lease.NoWait())
		}, func() error { requeued++; return nil })
	}
	expect := func(what string, err, target error, wantBegan, wantRequeued int) {
		t.Helper()
		if !errors.Is(err, target) || began != wantBegan || requeued != wantRequeued {
			t.Errorf("%s: got %v, began %d times and requeued %d", what, err, began, requeued)
		}
		began, requeued = 0, 0
	}

	expect("a free row", try("row:7"), nil, 1, 0)
	expect("a bad key", try(""), lease.ErrInvalid, 0, 0)
	leases.Hold("row:8")
	expect("a busy row", try("row:8"), nil, 0, 1)
	leases.Hold("bank")
	expect("the work's own ErrBusy", try("row:7"), lease.ErrBusy, 1, 0)
	leases.Down()
	expect("an outage", try("row:7"), nil, 0, 1)
}

func TestCronJobRunsOnceAndKeepsItsOwnError(t *testing.T) {
	leases, runs := leasetest.New(t), 0
	job := func(context.Context) error {
		runs++
		return errors.Join(lease.ErrNotGranted, lease.ErrBusy) // from a lease of the job's own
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

func TestLeaderReturnsItsOwnErrBusy(t *testing.T) {
	leases, terms := steadyLeases(t), 0
	leases.Hold("bank")
	ctx, cancel := context.WithTimeout(t.Context(), soon)
	defer cancel()
	err := campaign(ctx, leases.Client, func(ctx context.Context, _ *lease.Lease) error {
		terms++
		return leases.Do(ctx, []string{"bank"}, steps.Nothing, lease.NoWait())
	})
	if want(t, err, lease.ErrBusy); terms != 1 {
		t.Errorf("led %d times", terms)
	}
}

func TestTenantsShareNoKeys(t *testing.T) {
	s := testredis.Mini(t)
	for _, prefix := range []string{"lease:a:", "lease:b:", "lease:a%3Ab:"} {
		s.Prepare(t, prefix)
	}
	rdb := s.Client(t)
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
		s.Prepare(t, "L_")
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
