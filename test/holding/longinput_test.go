package holding_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

func TestNoErrorOrEventRepeatsAHugeInput(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *Server) {
		huge, ctx := strings.Repeat("x", 100_000), t.Context()
		names := make(chan string, 1)
		c := NewClient(t, s, lease.WithCallObserver(func(_ context.Context, name string) (context.Context, func(lease.Event)) {
			if name != "" {
				names <- name
			}
			return nil, nil
		}))
		l := Hold(t, c, Keys("k"), lease.WithName(huge))
		if name := Receive(t, names, Soon); len(name) > 500 {
			t.Errorf("the name has %d bytes", len(name))
		}

		errs := map[string]error{
			"ReleaseKeys":    l.ReleaseKeys(huge),
			"a key":          c.Do(ctx, Keys(huge), Nothing),
			"a reserved key": c.DoSome(ctx, Keys("~leasehold:"+huge), 1, Nothing),
			"an owner":       c.Do(ctx, Keys("j"), Nothing, lease.WithOwner("\n"+huge)),
			"a voucher":      c.Do(ctx, Keys("j"), Nothing, lease.Resume(huge)),
		}
		_, errs["Waiters"] = c.Waiters(ctx, huge)
		for _, form := range []string{"%s", "constant %s", "once %s", "once attempts=%s", "exponential %s"} {
			_, errs["the policy "+form] = retry.Parse(fmt.Sprintf(form, huge[:10_000]))
		}
		for what, err := range errs {
			if err == nil || len(err.Error()) > 1000 {
				t.Errorf("%s: %.1000v", what, err)
			}
		}
	})
}

func TestABatchOfTooManyBytesIsRefusedWithNothingLocked(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s, lease.WithPrefix(strings.Repeat("p", 1024)))
		err := c.Do(t.Context(), Numbered("", 1<<17), Nothing)
		WantErr(t, err, lease.ErrInvalid)
		WantText(t, err, "128 MiB")
		WantLocks(t, s)
	})
}
