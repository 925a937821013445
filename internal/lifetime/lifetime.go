// Package lifetime holds the rules that say how long a lease may be trusted.
package lifetime

import "time"

// jitter is how far two readings of the clocks may differ by chance.
const jitter = time.Millisecond

// Deadline returns when a holder must stop, if the last confirmed request that
// gave its keys ttl was sent at sent. The last fifth covers drifting clocks, and
// is the holder's time to stop.
func Deadline(sent time.Time, ttl time.Duration) time.Time { return sent.Add(ttl - ttl/5) }

// RunsOut returns until when the keys of a holder with that deadline last.
func RunsOut(deadline time.Time, ttl time.Duration) time.Time { return deadline.Add(ttl / 5) }

// Left returns the time from now until t, by whichever clock says less. The
// monotonic clock stops while the machine is suspended, and the wall clock can be
// set back.
func Left(now, t time.Time) time.Duration { return min(t.Sub(now), t.Round(0).Sub(now.Round(0))) }

// Skipped returns how much the monotonic clock has missed between then and now.
func Skipped(then, now time.Time) time.Duration {
	if skipped := then.Sub(now) - Left(now, then); skipped > jitter {
		return skipped
	}
	return 0
}

// Recount returns t, moved on the monotonic clock by what that has missed since t was read.
func Recount(now, t time.Time) time.Time {
	if Skipped(t, now) == 0 {
		return t
	}
	return now.Add(Left(now, t))
}
