package recipes

import (
	"context"
	"errors"
	"time"

	"github.com/leasehold/leasehold/lease"
)

func hourly(ctx context.Context, leases *lease.Client, name string, job func(context.Context) error) error {
	ran, err := lease.Call(ctx, leases, []string{"cron:" + name}, func(ctx context.Context, _ *lease.Lease) (bool, error) {
		return true, job(ctx)
	}, lease.WithMinHold(10*time.Minute))
	if !ran && errors.Is(err, lease.ErrBusy) {
		return nil // another host is running it, or just has
	}
	return err
}
