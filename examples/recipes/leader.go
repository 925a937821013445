package recipes

import (
	"context"
	"errors"
	"log/slog"

	"github.com/leasehold/leasehold/lease"
)

func campaign(ctx context.Context, leases *lease.Client, lead func(context.Context, *lease.Lease) error) error {
	for {
		err := leases.Do(ctx, []string{"leader"}, lead)
		again := errors.Is(err, lease.ErrLost) || errors.Is(err, lease.ErrUnavailable)
		if !again || ctx.Err() != nil {
			return err
		}
		slog.Warn("not leading; standing again", "error", err)
	}
}
