package scale_test

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/lease"
)

// crowdCosts are for callers that come one by one to a key that has many holders.
type crowdCosts struct {
	joining cost // and leaving
	refused cost
	text    int // bytes in the key, which each of them reads and may write
}

func visitCrowd(tb testing.TB, holders, visits int) crowdCosts {
	s := newServer(tb)
	c, key, ctx := s.client(), []string{"pool"}, tb.Context()
	var group errgroup.Group
	group.SetLimit(64)
	for range holders {
		group.Go(func() error {
			_, err := c.Acquire(ctx, key, lease.Shared(), lease.WithTTL(time.Hour), lease.WithOwner("a reader"))
			return err
		})
	}
	must(tb, group.Wait())

	var costs crowdCosts
	costs.joining = s.measure(func() {
		for range visits {
			must(tb, c.Do(ctx, key, nothing, lease.Shared()))
		}
	})
	costs.refused = s.measure(func() {
		for range visits {
			if err := c.Do(ctx, key, nothing, lease.NoWait()); !errors.Is(err, lease.ErrBusy) {
				tb.Fatalf("a writer got %v", err)
			}
		}
	})
	costs.text = int(s.nodes[0].StrLen(ctx, "lease:pool").Val())
	return costs
}

func TestVisitToASharedKeyCostsNoMoreBesideManyHolders(t *testing.T) {
	t.Parallel()
	const visits = 100
	few, many := visitCrowd(t, 20, visits), visitCrowd(t, size(1000, 10_000), visits)
	atMost(t, "commands to join and leave, as a multiple", many.joining.commands/few.joining.commands, 1.5)
	atMost(t, "commands to be refused, as a multiple", many.refused.commands/few.refused.commands, 1.5)
	atMost(t, "bytes in the key", float64(many.text), 1200)
}

func BenchmarkReaderBesideHolders(b *testing.B) {
	const visits = 2000
	eachSize(b, []int{100, 1000, 10_000}, func(b *testing.B, holders int) {
		costs := visitCrowd(b, holders, visits)
		costs.refused.report(b, visits, "refusal")
		costs.joining.report(b, visits, "visit")
	})
}
