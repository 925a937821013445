package recipes

import (
	"context"
	"errors"

	"github.com/leasehold/leasehold/lease"
)

func settleOrRequeue(ctx context.Context, leases *lease.Client, rows []string, settle func(context.Context, *lease.Lease) error, requeue func() error) error {
	err := leases.Do(ctx, rows, settle, lease.NoWait())
	mayPass := errors.Is(err, lease.ErrBusy) || errors.Is(err, lease.ErrUnavailable)
	if errors.Is(err, lease.ErrNotGranted) && mayPass {
		return requeue() // nothing was done, so it is safe to try again later
	}
	return err
}
