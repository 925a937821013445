package waiting_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// The waiter learns of its turn from a check-in. The notice comes when its work
// is over, and its release has yet to get through.
func TestLateNoticeDoesNotCutAMinimumHoldShort(t *testing.T) {
	const late = 2 * time.Second
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := listeningClient(t, s)
		rdb, other := s.Client(t), NewClient(t, s)
		var firsts []*lease.Lease
		var results []<-chan acquired
		for _, w := range wishes {
			firsts = append(firsts, Hold(t, other, w.keys(besideK)))
			results = append(results, w.queue(t.Context(), t, c, besideK, lease.WithMinHold(time.Hour), lease.WithOwner("nightly job")))
		}
		link.Delay(0, late)
		for _, l := range firsts {
			Must(t, l.Release())
		}
		time.Sleep(promptly) // the notices reach the proxy
		link.Heal()

		var noticed atomic.Bool
		// A script that is sent whole may reach the proxy apart from its arguments, so only those are matched.
		ownRelease := func(request []byte) bool {
			return !noticed.Load() && faultproxy.Contains("nightly job")(request)
		}
		var leases []*lease.Lease
		for _, result := range results {
			leases = append(leases, granted(t, result))
		}
		for range 200 {
			link.Once(ownRelease, faultproxy.DropRequest())
		}
		for _, l := range leases {
			WantErr(t, l.Release(), lease.ErrUnavailable)
		}
		time.Sleep(late)
		noticed.Store(true)

		for _, w := range wishes {
			for _, key := range w.keys(besideK) {
				testredis.Eventually(t, 2*Soon, key+" is kept for an hour", func() bool { return rdb.PTTL(t.Context(), Prefix+key).Val() > 59*time.Minute })
			}
		}
	})
}
