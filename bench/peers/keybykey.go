package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// keyByKey makes a batch lock out of a single-key one. It cannot deadlock,
// because all callers name keys in the same order.
func keyByKey(ctx context.Context, keys []string, work func(), lock func(ctx context.Context, key string) (unlock func() error, err error)) (err error) {
	unlocks := make([]func() error, 0, len(keys))
	defer func() {
		for _, unlock := range unlocks {
			err = errors.Join(err, unlock())
		}
	}()
	for _, key := range keys {
		unlock, err := lock(ctx, key)
		if err != nil {
			return err
		}
		unlocks = append(unlocks, unlock)
	}
	work()
	return nil
}

// pollDelay is from 5 to 15 ms.
func pollDelay() time.Duration { return 5*time.Millisecond + rand.N(10*time.Millisecond) }
