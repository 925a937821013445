package recovery

import (
	"context"
	"time"
)

// A signal wakes one goroutine. Several that are raised before it wakes count as one.
type signal chan struct{}

// forever is a pause that only a signal ends.
const forever = time.Duration(1<<63 - 1)

func newSignal() signal { return make(signal, 1) }

// raise does nothing to a nil signal.
func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) clear() {
	select {
	case <-s:
	default:
	}
}

// wait returns when s is raised or the pause is over, and reports whether ctx has lasted.
func (s signal) wait(ctx context.Context, pause time.Duration) bool {
	var over <-chan time.Time
	if pause != forever {
		over = time.After(pause)
	}
	select {
	case <-s:
	case <-over:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
