package scale_test

import (
	"context"
	"errors"
	"testing"

	"github.com/leasehold/leasehold/lease"
)

// restartUnder restarts the server, empty, under that many leases. It returns the cost
// of the time until grants resume.
func restartUnder(tb testing.TB, count int) cost {
	s := newServer(tb)
	c, keys := s.client(), numbered("row:", count)
	leases := takeEach(tb, c, keys)
	rival, err := lease.New(s.server.Client(tb), lease.WithWait(patience))
	must(tb, err)
	defer rival.Close()

	must(tb, s.server.Node.Restart())
	var taken []string
	pause := s.measure(func() {
		taken, err = takeAny(tb, rival, append(keys, "free"))
	})
	if must(tb, err); len(taken) != 1 || taken[0] != "free" {
		tb.Errorf("the rival was granted %d keys, the first of them %q", len(taken), taken[0])
	}
	wantAll(tb, leases, nil)
	must(tb, errors.Join(leases[0].Release(), leases[count-1].Release(), c.Close()))
	s.wantNoLocks()
	return pause
}

func takeAny(tb testing.TB, c *lease.Client, keys []string) (taken []string, err error) {
	err = c.DoSome(tb.Context(), keys, len(keys), func(_ context.Context, l *lease.Lease) error {
		taken = l.Keys()
		return nil
	})
	return taken, err
}

func TestManyLeasesAreAllReclaimed(t *testing.T) {
	count := size(10_000, 100_000)
	pause := restartUnder(t, count)
	atMost(t, "scripts to reclaim 1,000 leases", 1000*pause.scripts/float64(count), 20)
}

func BenchmarkRestart(b *testing.B) {
	eachSize(b, []int{1000, 100_000}, func(b *testing.B, count int) {
		pause := restartUnder(b, count)
		b.ReportMetric(milliseconds(pause.elapsed), "pause-ms")
		pause.report(b, count, "lease")
	})
}
