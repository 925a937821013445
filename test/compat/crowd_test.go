//go:build unix

package compat

import (
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// The last release cannot see into a crowd. It must stay out, and leave the crowd as it is.
func (f fleet) respectACrowd(t *testing.T) {
	const newer = 20
	ctx, keys, rdb := t.Context(), steps.Keys("pool"), f.server.Client(t)
	older := f.release.start(t, f.server, "-keep", "-keys=pool", "-permits=21", "-ttl=3s")
	older.await(t, 1, patience)
	c := steps.ClientOn(t, rdb, lease.WithPermits(newer+1), lease.WithTTL(time.Hour), lease.NoWait())
	var held []*lease.Lease
	for range newer {
		held = append(held, steps.Hold(t, c, keys))
	}
	latecomer := f.release.start(t, f.server, "-keep", "-keys=pool", "-permits=2147483647")

	for range 2 {
		before := rdb.Get(ctx, steps.Prefix+"pool").Val()
		testredis.Eventually(t, patience, "the older holder renews", func() bool { return rdb.Get(ctx, steps.Prefix+"pool").Val() != before })
	}
	steps.WantErr(t, c.Do(ctx, keys, steps.Nothing), lease.ErrBusy)
	older.stop()
	held = append(held, steps.Hold(t, c, keys))
	steps.WantErr(t, c.Do(ctx, keys, steps.Nothing), lease.ErrBusy)
	holders, err := c.Inspect(ctx, keys)
	if must(t, err); len(holders) != len(held) || len(latecomer.soFar()) > 0 {
		t.Fatalf("the key has %d holders, want the %d newer ones", len(holders), len(held))
	}

	for _, l := range held {
		must(t, l.Release())
	}
	latecomer.await(t, 1, patience)
	latecomer.stop()
	steps.WantLocks(t, f.server)
}
