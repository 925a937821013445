//go:build unix

package main

import (
	"context"
	"encoding/json"
	"log"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/leasehold/leasehold/lease"
)

type turn struct {
	Keys                 []string
	Permits              int
	Fence                int64
	Asked, Entered, Left time.Duration
	Voucher              string
}

var printing sync.Mutex

func (t turn) print() error {
	printing.Lock()
	defer printing.Unlock()
	return json.NewEncoder(os.Stdout).Encode(t)
}

// now reads a clock that all processes share, and that never steps.
func now() time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &t); err != nil {
		log.Fatal(err)
	}
	return time.Duration(t.Nano())
}

func takeTurns(input context.Context, leases *lease.Client, s settings) error {
	group, ctx := errgroup.WithContext(input)
	for range s.callers {
		group.Go(func() error {
			for ; ; time.Sleep(s.rest) {
				t, err := takeTurn(ctx, leases, s)
				if ctx.Err() != nil {
					return nil
				}
				if err == nil {
					err = t.print()
				}
				if err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

func takeTurn(ctx context.Context, leases *lease.Client, s settings) (turn, error) {
	keys := strings.Split(s.keys, ",")
	rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	t := turn{Keys: keys[:1+rand.IntN(s.batch)], Permits: s.permits[rand.IntN(len(s.permits))], Asked: now()}
	err := leases.Do(ctx, t.Keys, func(_ context.Context, l *lease.Lease) error {
		t.Fence, t.Entered = l.Fence(), now()
		time.Sleep(s.hold)
		t.Left = now()
		return nil
	}, lease.WithPermits(t.Permits))
	return t, err
}

func keep(input context.Context, leases *lease.Client, s settings) error {
	t := turn{Keys: strings.Split(s.keys, ","), Permits: s.permits[0]}
	opts := []lease.Option{lease.WithPermits(t.Permits)}
	if s.voucher != "" {
		opts = append(opts, lease.Resume(s.voucher))
	}
	// The end of the input must not end the lease, which is yet to be handed off.
	return leases.Do(context.WithoutCancel(input), t.Keys, func(_ context.Context, l *lease.Lease) (err error) {
		t.Fence = l.Fence()
		if err := t.print(); err != nil {
			return err
		}
		if <-input.Done(); !s.handOff {
			return nil
		}
		if t.Voucher, err = l.Handoff(time.Minute); err != nil {
			return err
		}
		return t.print()
	}, opts...)
}
