package recipes

import (
	"context"

	"github.com/leasehold/leasehold/lease"
)

func readAccount(ctx context.Context, leases *lease.Client, id string, read func(context.Context, *lease.Lease) error) error {
	return leases.Do(ctx, []string{"account:" + id}, read, lease.Shared())
}

func writeAccount(ctx context.Context, leases *lease.Client, id string, write func(context.Context, *lease.Lease) error) error {
	return leases.Do(ctx, []string{"account:" + id}, write, lease.WithPermits(1))
}
