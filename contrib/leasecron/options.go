package leasecron

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasehold/leasehold/lease"
)

// An option with a zero argument would leave the Client's default in force, so
// these stand for "none".
const (
	noMinHold = time.Nanosecond
	noMaxHold = 100 * 365 * 24 * time.Hour
)

// lockerOptions keeps a maximum hold, which bounds one run as the user meant it to.
func lockerOptions(skew time.Duration, opts []lease.Option) []lease.Option {
	return slices.Concat(
		[]lease.Option{lease.WithMinHold(noMinHold)}, // for a skew of zero
		opts,
		[]lease.Option{lease.WithPermits(1), lease.NoWait(), lease.WithMinHold(skew)},
	)
}

// electorOptions allows neither limit on a hold. A minimum would leave nobody
// leading after Close, and a maximum would depose a leader whose jobs still run.
func electorOptions(opts []lease.Option) []lease.Option {
	return slices.Concat(
		opts,
		[]lease.Option{lease.WithPermits(1), lease.NoWait(), lease.WithMinHold(noMinHold), lease.WithMaxHold(noMaxHold)},
	)
}

// validate finds bad arguments at once, since gocron would skip every run in silence.
func validate(c *lease.Client, key string, skew time.Duration, opts []lease.Option) error {
	if skew < 0 {
		return fmt.Errorf("%w: the skew is negative: %v", lease.ErrInvalid, skew)
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel() // so the call checks its arguments, and sends nothing

	// Unlike Do, DoSome refuses a voucher, which would work for one run at most.
	err := c.DoSome(ended, []string{key}, 1, func(context.Context, *lease.Lease) error { return nil }, opts...)
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}
