package recipes

import (
	"context"
	"errors"

	"github.com/leasehold/leasehold/lease"
)

func transfer(ctx context.Context, leases *lease.Client, from string, findPayee func(context.Context) (string, error), move func(context.Context, string) error) error {
	for {
		deadlocked := false
		err := leases.Do(ctx, []string{from}, func(ctx context.Context, _ *lease.Lease) error {
			to, err := findPayee(ctx)
			if err != nil {
				return err
			}
			// This ctx tells Leasehold that the caller holds from while it waits.
			err = leases.Do(ctx, []string{to}, func(ctx context.Context, _ *lease.Lease) error {
				return move(ctx, to)
			})
			deadlocked = errors.Is(err, lease.ErrNotGranted) && errors.Is(err, lease.ErrDeadlock)
			return err
		})
		if !deadlocked {
			return err
		}
	}
}
