package recipes

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

func campaign(ctx context.Context, leases *lease.Client, lead func(context.Context, *lease.Lease) error) error {
	for {
		err := leases.Do(ctx, []string{"leader"}, lead, lease.WithPermits(1), lease.WithRetry(retry.Constant(time.Second)))
		switch {
		case ctx.Err() != nil:
			return err
		case errors.Is(err, lease.ErrNotGranted) && errors.Is(err, lease.ErrBusy):
			// The Client's wait limit has passed, and another still leads.
		case errors.Is(err, lease.ErrLost), errors.Is(err, lease.ErrUnavailable):
			slog.Warn("not leading; standing again", "error", err)
		default:
			return err
		}
	}
}
