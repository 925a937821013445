package lease

import (
	"fmt"
	"log/slog"
	"strconv"
	"time"
)

// An EventKind says what happened.
type EventKind int

// Each call has one Acquired or Refused, and each Acquired is followed by one
// Released or Lost.
const (
	Acquired      EventKind = iota + 1
	Refused                 // for any reason, which Err gives
	RenewalFailed           // at most one for each third of the TTL
	Released                // Err is set if Redis did not confirm it
	Lost
)

// String returns the kind's name in snake case, for use as a metric label.
func (k EventKind) String() string {
	switch k {
	case Acquired:
		return "acquired"
	case Refused:
		return "refused"
	case RenewalFailed:
		return "renewal_failed"
	case Released:
		return "released"
	case Lost:
		return "lost"
	}
	return "EventKind(" + strconv.Itoa(int(k)) + ")"
}

// An Event is a step in the life of a call. See [WithObserver].
type Event struct {
	Kind     EventKind
	Name     string        // from WithName
	KeyCount int           // held, or for Refused asked for
	Attempts int           // the policy's attempts; wake-ups do not count
	Waited   time.Duration // from the call to the grant or refusal
	Held     time.Duration // since the grant
	Err      error
}

func (l *Lease) observe(kind EventKind, err error) {
	if l.client.observer == nil {
		return
	}
	e := Event{Kind: kind, Name: l.settings.name, KeyCount: len(l.keys), Attempts: l.attempts, Waited: l.waited, Err: err}
	if kind != Acquired {
		e.Held = time.Since(l.granted)
	}
	l.client.observe(e)
}

func (c *Client) observe(e Event) {
	if c.observer == nil {
		return
	}
	c.events.post(func() {
		defer func() {
			if p := recover(); p != nil {
				c.warn("lease observer panicked", e.Name, fmt.Errorf("%v", p))
			}
		}()
		c.observer(e)
	})
}

// warn logs without waiting for the handler, which may be slow.
func (c *Client) warn(msg, name string, err error) {
	c.logs.post(func() { c.log(msg, name, err) })
}

func (c *Client) log(msg, name string, err error) {
	logger := c.logger
	if name != "" {
		logger = logger.With(slog.String("name", name))
	}
	logger.Warn(msg, slog.String("error", err.Error()))
}
