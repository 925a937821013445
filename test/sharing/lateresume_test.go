package sharing_test

import (
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// The lease counts from the request that was answered, so its keys must too,
// though an earlier request took them over.
func TestKeysResumedAcrossAnOutageOutlastTheirLease(t *testing.T) {
	for name, c := range map[string]struct {
		keys    []string
		permits int
	}{
		"one key": {Keys("k"), 1},
		"batch":   {Keys("k", "l", "m"), 1},
		"permit":  {Keys("k"), 2},
	} {
		t.Run(name, func(t *testing.T) {
			testredis.EachVirtual(t, func(t *testing.T, s *Server) {
				rival := NewClient(t, s)
				voucher := handOff(t, Hold(t, rival, c.keys, lease.WithPermits(c.permits)))

				taker, proxy := ProxiedClient(t, s)
				sent := proxy.Once(Verb("swap"), faultproxy.DelayReply(time.Second))
				resumed := Async(func() *lease.Lease {
					l, err := taker.Acquire(t.Context(), c.keys, lease.Resume(voucher), Every(time.Second))
					if err != nil {
						t.Error(err)
					}
					return l
				})
				Receive(t, sent, Soon)
				time.Sleep(time.Millisecond) // the request runs, and its reply is lost
				proxy.Cut()
				time.Sleep(15 * time.Second)
				proxy.Heal()
				l := Receive(t, resumed, 10*time.Second)

				proxy.Cut() // so that no renewal makes up for it
				Hold(t, rival, Keys("k"), lease.WithWait(time.Minute))
				if l.Err() == nil {
					t.Fatalf("a rival has the key, and the lease is valid for another %v", time.Until(l.ValidUntil()))
				}
			})
		})
	}
}
