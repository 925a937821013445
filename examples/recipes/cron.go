package recipes

import (
	"context"
	"errors"
	"time"

	"github.com/leasehold/leasehold/lease"
)

func hourly(ctx context.Context, leases *lease.Client, name string, job func(context.Context) error) error {
	err := leases.Do(ctx, []string{"cron:" + name}, func(ctx context.Context, _ *lease.Lease) error {
		return job(ctx)
	}, lease.WithPermits(1), lease.WithMinHold(10*time.Minute))
	if errors.Is(err, lease.ErrNotGranted) && errors.Is(err, lease.ErrBusy) {
		return nil // another host is running it, or just has
	}
	return err
}
