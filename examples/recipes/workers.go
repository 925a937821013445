package recipes

import (
	"context"

	"github.com/leasehold/leasehold/lease"
)

type table interface {
	Pending(ctx context.Context, limit int) ([]string, error)
	StillPending(ctx context.Context, rows []string) ([]string, error)
	Settle(ctx context.Context, rows []string, fence int64) error
}

func drain(ctx context.Context, leases *lease.Client, rows table, workers, limit int) error {
	for {
		candidates, err := rows.Pending(ctx, 2*workers*limit)
		if err != nil || len(candidates) == 0 {
			return err
		}
		err = leases.DoSome(ctx, candidates, limit, func(ctx context.Context, l *lease.Lease) error {
			mine, err := rows.StillPending(ctx, l.Keys())
			if err != nil || len(mine) == 0 {
				return err
			}
			return rows.Settle(ctx, mine, l.Fence())
		})
		if err != nil {
			return err
		}
	}
}
