package leasecron

import (
	"context"
	"time"
)

// leastPatience lets even a tiny skew wait for a new connection and a join, or for
// the recovery that the first run after a restart of Redis opens.
const leastPatience = 2 * time.Second

// untilTooLate returns the context in which to ask for a run's key. Once the skew
// has passed, a free key no longer shows that no other host has done the run.
func untilTooLate(ctx context.Context, skew time.Duration) (context.Context, context.CancelFunc) {
	if skew == 0 { // no key outlasts its run, so a prompt grant would show no more
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, max(skew, leastPatience))
}
