package recipes

import (
	"context"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// withEachDefault runs test in virtual time, on a Client that has one option as its default.
func withEachDefault(t *testing.T, test func(*testing.T, *lease.Client)) {
	for name, option := range map[string]lease.Option{
		"permits":  lease.WithPermits(3),
		"shared":   lease.Shared(),
		"min hold": lease.WithMinHold(time.Second),
		"max hold": lease.WithMaxHold(time.Hour),
		"wait":     lease.WithWait(time.Second),
		"no wait":  lease.NoWait(),
	} {
		t.Run(name, func(t *testing.T) {
			testredis.EachOf(t, []testredis.Kind{testredis.Virtual}, func(t *testing.T, s *testredis.Server) {
				test(t, steps.NewClient(t, s, option))
			})
		})
	}
}

func TestCronJobRunsOnceWhateverTheClientsDefaults(t *testing.T) {
	withEachDefault(t, func(t *testing.T, leases *lease.Client) {
		runs := 0
		for range 3 {
			must(t, hourly(t.Context(), leases, "invoices", func(context.Context) error { runs++; return nil }))
			time.Sleep(time.Minute)
		}
		if runs != 1 {
			t.Errorf("ran %d times", runs)
		}
	})
}

func TestOneLeadsAndOneStandsByWhateverTheClientsDefaults(t *testing.T) {
	withEachDefault(t, func(t *testing.T, leases *lease.Client) {
		began, resign := make(chan struct{}, 2), make(chan struct{})
		stand := func() error {
			return campaign(t.Context(), leases, func(ctx context.Context, l *lease.Lease) error {
				began <- struct{}{}
				return until(resign)(ctx, l)
			})
		}
		first, second := steps.Async(stand), steps.Async(stand)
		time.Sleep(10 * time.Second)
		if len(began) != 1 {
			t.Errorf("%d lead", len(began))
		}
		close(resign)
		must(t, steps.Receive(t, first, soon))
		must(t, steps.Receive(t, second, soon))
	})
}

func TestWriterIsAloneWhateverTheClientsDefaults(t *testing.T) {
	withEachDefault(t, func(t *testing.T, leases *lease.Client) {
		must(t, writeAccount(t.Context(), leases, "7", func(_ context.Context, l *lease.Lease) error {
			if !l.Exclusive() {
				t.Error("the writer shares its key")
			}
			return nil
		}))
	})
}
