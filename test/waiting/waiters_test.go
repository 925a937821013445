package waiting_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

func line(t *testing.T, c *lease.Client, key string) (text string) {
	waiters, err := c.Waiters(t.Context(), key)
	Must(t, err)
	for i, w := range waiters {
		if w.Waited < 0 || w.Waited > time.Minute || i > 0 && w.Waited > waiters[i-1].Waited {
			t.Errorf("waiters: %+v", waiters)
		}
		text += fmt.Sprintf("[%s, %d]", w.Owner, w.KeyCount)
	}
	return text
}

func TestWaitersAreListedInOrderUntilTheyLeaveOrDie(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s)
		doomed, proxy := ProxiedClient(t, s)
		Hold(t, c, Keys("k"))
		ctx, leave := context.WithCancel(t.Context())
		for i, wait := range []func() error{
			func() error { return doomed.Do(t.Context(), Keys("k"), Nothing, lease.WithOwner("host one")) },
			func() error { return c.Do(ctx, Keys("free", "k"), Nothing, lease.WithOwner("two")) },
			func() error { return c.Do(t.Context(), Keys("k"), Nothing, lease.WithOwner("three"), lease.Shared()) },
		} {
			Async(wait)
			WaitForQueue(t, s, int64(i+1))
		}
		if got := line(t, c, "k") + line(t, c, "other"); got != "[host one, 1][two, 2][three, 1]" {
			t.Errorf("the line is %s", got)
		}
		leave()
		proxy.Cut()
		testredis.Eventually(t, Within(s, 3*time.Second), "one waiter is left", func() bool { return line(t, c, "k") == "[three, 1]" })
		proxy.Heal()

		_, err := c.Waiters(t.Context(), "")
		WantErr(t, err, lease.ErrInvalid)
	})
}
