package recipes

import (
	"context"
	"database/sql"
	"errors"
	"os/signal"
	"syscall"
	"time"

	"github.com/leasehold/leasehold/lease"
)

func runJob(ctx context.Context, leases *lease.Client, db *sql.DB, name string, steps int64, step func(context.Context, int64) error) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()

	return leases.Do(ctx, []string{"job:" + name}, func(ctx context.Context, l *lease.Lease) error {
		// Raising the fence before reading shuts out every earlier holder.
		var done int64
		err := db.QueryRowContext(ctx, `UPDATE jobs SET fence = $1 WHERE name = $2 AND fence <= $1 RETURNING done`,
			l.Fence(), name).Scan(&done)
		if err != nil {
			return err
		}
		for done < steps && ctx.Err() == nil {
			if err := step(ctx, done); err != nil {
				return errors.Join(err, checkpoint(l, db, name, done))
			}
			if done++; done%100 == 0 {
				if err := checkpoint(l, db, name, done); err != nil {
					return err
				}
			}
		}
		return errors.Join(ctx.Err(), checkpoint(l, db, name, done))
	})
}

// checkpoint runs under l.Context, which a loss ends and SIGTERM does not.
func checkpoint(l *lease.Lease, db *sql.DB, name string, done int64) error {
	ctx, cancel := context.WithTimeout(l.Context(), 5*time.Second)
	defer cancel()
	err := db.QueryRowContext(ctx, `UPDATE jobs SET done = $3 WHERE name = $2 AND fence = $1 RETURNING done`,
		l.Fence(), name, done).Scan(&done)
	if errors.Is(err, sql.ErrNoRows) {
		return lease.ErrLost // a later holder has raised the fence
	}
	return err
}
