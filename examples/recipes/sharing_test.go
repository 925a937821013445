package recipes

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/lease/leasetest"
)

// steadyLeases has a TTL that outlasts any stall of a busy machine.
func steadyLeases(t *testing.T) *leasetest.Fixture {
	t.Helper()
	return leasetest.New(t, lease.WithTTL(time.Minute))
}

func heldKeys(t *testing.T, leases *lease.Client, keys ...string) (held []string) {
	t.Helper()
	holders, err := leases.Inspect(t.Context(), keys)
	must(t, err)
	for _, h := range holders {
		held = append(held, h.Key)
	}
	return held
}

func awaitCrowd(t *testing.T, leases *lease.Client, key string, holders, waiters int) {
	t.Helper()
	testredis.Eventually(t, soon, "the key has its holders and its line", func() bool {
		line, err := leases.Waiters(t.Context(), key)
		return err == nil && len(line) == waiters && len(heldKeys(t, leases, key)) == holders
	})
}

// until is work that lasts until done is closed.
func until(done <-chan struct{}) func(context.Context, *lease.Lease) error {
	return func(ctx context.Context, _ *lease.Lease) error {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestReadersShareAnAccountAndAWriterWaitsItsTurn(t *testing.T) {
	leases, ctx := steadyLeases(t).Client, t.Context()
	read, written := make(chan struct{}), make(chan struct{})
	reader := func() error { return readAccount(ctx, leases, "7", until(read)) }

	calls := []<-chan error{steps.Async(reader), steps.Async(reader)}
	awaitCrowd(t, leases, "account:7", 2, 0)
	calls = append(calls, steps.Async(func() error { return writeAccount(ctx, leases, "7", until(written)) }))
	awaitCrowd(t, leases, "account:7", 2, 1)
	calls = append(calls, steps.Async(reader))
	awaitCrowd(t, leases, "account:7", 2, 2)
	close(read)
	awaitCrowd(t, leases, "account:7", 1, 1) // the writer, and behind it the late reader
	close(written)
	for _, call := range calls {
		must(t, steps.Receive(t, call, soon))
	}
}

func TestFourCallTheBankAndTheRestWait(t *testing.T) {
	leases, answered := steadyLeases(t).Client, make(chan struct{})
	var calls []<-chan error
	for range 6 {
		calls = append(calls, steps.Async(func() error { return callBank(t.Context(), leases, until(answered)) }))
	}
	awaitCrowd(t, leases, "bank-api", 4, 2)
	close(answered)
	for _, call := range calls {
		must(t, steps.Receive(t, call, soon))
	}
}

func TestEachRowIsFreedOnceItIsSettled(t *testing.T) {
	leases, rows, settled := steadyLeases(t).Client, rowIDs(3), 0
	must(t, settleEach(t.Context(), leases, rows, func(ctx context.Context, row string) error {
		if held := heldKeys(t, leases, rows...); row != rows[settled] || !slices.Equal(held, rows[settled:]) {
			t.Errorf("settling %s with %q held", row, held)
		}
		settled++
		return ctx.Err()
	}))
	if held := heldKeys(t, leases, rows...); settled != len(rows) || len(held) > 0 {
		t.Errorf("settled %d rows and left %q held", settled, held)
	}
}

func TestSettlingGoesOnAfterAnOutageButNotAfterALoss(t *testing.T) {
	t.Parallel()
	leases, rows := steadyLeases(t), rowIDs(4)
	var begun []string
	err := settleEach(t.Context(), leases.Client, rows, func(_ context.Context, row string) error {
		switch begun = append(begun, row); len(begun) {
		case 1:
			leases.Down()
		case 2:
			leases.Up()
		case 3:
			leases.Lose(rows[3])
		}
		return nil
	})
	if want(t, err, lease.ErrLost); !slices.Equal(begun, rows[:3]) {
		t.Errorf("began on %q", begun)
	}
}

func TestAPaymentStaysLockedUntilTheWorkerHasFinished(t *testing.T) {
	leases, ctx, rows := steadyLeases(t).Client, t.Context(), rowIDs(2)
	var queue []payment
	offer := func(verdict error) error {
		return accept(ctx, leases, rows, func(context.Context) error { return verdict },
			func(p payment) error { queue = append(queue, p); return nil })
	}
	overdrawn := errors.New("overdrawn")
	want(t, offer(overdrawn), overdrawn)
	must(t, offer(nil))
	want(t, offer(nil), lease.ErrBusy)
	if len(queue) != 1 {
		t.Fatalf("queued %d payments", len(queue))
	}

	ctx, cancel := context.WithTimeout(ctx, soon) // too short to wait for the hand-off to run out
	defer cancel()
	for delivery := range 2 { // the second finds the voucher spent
		runs := 0
		must(t, finish(ctx, leases, queue[0], func(context.Context, *lease.Lease) error {
			if runs++; !slices.Equal(heldKeys(t, leases, rows...), rows) {
				t.Errorf("delivery %d ran without its rows", delivery)
			}
			return nil
		}))
		if held := heldKeys(t, leases, rows...); runs != 1 || len(held) > 0 {
			t.Errorf("delivery %d ran %d times and left %q held", delivery, runs, held)
		}
	}
}

func TestOppositeTransfersBothFinish(t *testing.T) {
	t.Parallel()
	leases := steadyLeases(t).Client
	var bothHold sync.WaitGroup
	bothHold.Add(2)
	var tries, moves [2]int
	accounts := [2]string{"account:a", "account:b"}
	start := func(i int) <-chan error {
		return steps.Async(func() error {
			return transfer(t.Context(), leases, accounts[i], func(context.Context) (string, error) {
				if tries[i]++; tries[i] == 1 {
					bothHold.Done()
					bothHold.Wait()
				}
				return accounts[1-i], nil
			}, func(context.Context, string) error { moves[i]++; return nil })
		})
	}
	for _, call := range []<-chan error{start(0), start(1)} {
		must(t, steps.Receive(t, call, 4*soon))
	}
	if moves != [2]int{1, 1} || tries[0]+tries[1] != 3 {
		t.Errorf("made %v moves in %v tries, want one each, and one try repeated", moves, tries)
	}
}

func TestTransferThatHasBegunToMoveIsNotRepeated(t *testing.T) {
	leases, moves := steadyLeases(t).Client, 0
	findPayee := func(context.Context) (string, error) { return "account:b", nil }
	err := transfer(t.Context(), leases, "account:a", findPayee, func(context.Context, string) error {
		if moves++; moves > 1 {
			return nil
		}
		return errors.Join(lease.ErrNotGranted, lease.ErrDeadlock) // from a lease of move's own
	})
	if want(t, err, lease.ErrDeadlock); moves != 1 {
		t.Errorf("moved %d times", moves)
	}
}
