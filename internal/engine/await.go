package engine

import (
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
)

// await waits for done, and reports whether it came before stop and deadline.
func (c *Client) await(done, stop <-chan struct{}, deadline time.Time) bool {
	timer, reused := c.timers.Get().(*time.Timer)
	if reused {
		timer.Reset(time.Until(deadline))
	} else {
		timer = time.NewTimer(time.Until(deadline))
	}
	defer c.timers.Put(timer)
	defer timer.Stop()
	select {
	case <-done:
		return true
	case <-stop:
	case <-timer.C:
	}
	return isClosed(done)
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// passed goes by either clock, so that time for which the machine was suspended counts.
func passed(t time.Time) bool { return lifetime.Left(time.Now(), t) <= 0 }
