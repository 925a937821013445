package harness

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/leasehold/leasehold/lease"
)

const (
	bystanderTTL   = second
	bystanderThink = 50 * ms
)

// bystanders use a load's clients, but none of its keys.
type bystanders struct {
	taker Locker
	waits waits
	held  []Kept
}

// newBystanders takes a lease with a short TTL on each client. Closing the client ends it.
func newBystanders(ctx context.Context, lockers []Locker) (*bystanders, error) {
	b := &bystanders{taker: lockers[0]}
	for i, locker := range lockers {
		held, err := locker.(leasehold).client.Acquire(ctx, []string{"bystander:" + strconv.Itoa(i)}, lease.WithTTL(bystanderTTL))
		if err != nil {
			return nil, err
		}
		b.held = append(b.held, held)
	}
	return b, nil
}

// takeFreeKey takes a key now and then. A wait that the end cuts short counts too.
func (b *bystanders) takeFreeKey(ctx context.Context, end time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, end)
	defer cancel()
	for pause(ctx, bystanderThink) {
		start, entered := time.Now(), false
		err := b.taker.Do(ctx, []string{"bystander:free"}, func() {
			entered = true
			b.waits.add(time.Since(start))
		})
		if !entered {
			b.waits.add(time.Since(start))
		}
		if err != nil && !comesOfLoad(err) {
			return err
		}
	}
	return nil
}

// release returns how many of the leases had been lost.
func (b *bystanders) release() (lost int64) {
	for _, held := range b.held {
		if errors.Is(held.Release(), lease.ErrLost) {
			lost++
		}
	}
	return lost
}

func (b *bystanders) addFigures(s sample) {
	if b.waits.count() > 0 {
		s.values[bystanderP50] = b.waits.quantile(0.5).Seconds()
		s.values[bystanderWorst] = time.Duration(b.waits.worst.Load()).Seconds()
	}
}
