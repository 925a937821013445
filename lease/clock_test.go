package lease

import (
	"errors"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testredis"
)

// After a pause, work can run before any timer does. Stopping the watchdog
// makes that order certain.
func TestErrReadsTheClockItself(t *testing.T) {
	c, err := New(testredis.Mini(t).Client(t), WithTTL(time.Second))
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	l, err := c.Acquire(t.Context(), []string{"k"})
	if err != nil {
		t.Fatal(err)
	}
	c.watchdog.Close()
	time.Sleep(time.Until(l.ValidUntil()))
	if err := l.Err(); !errors.Is(err, ErrLost) || l.Context().Err() == nil {
		t.Errorf("at the deadline Err is %v, and the context's error %v", err, l.Context().Err())
	}
}
