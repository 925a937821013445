package sharing_test

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

func TestLongOrDistantRingCostsExactlyOneCallerItsWait(t *testing.T) {
	for name, ring := range map[string]struct {
		members, clients int
		roundTrip        time.Duration
	}{
		"20 over 50 ms":   {20, 20, 50 * time.Millisecond},
		"5 over 200 ms":   {5, 5, 200 * time.Millisecond},
		"300 on loopback": {300, 10, 0},
	} {
		t.Run(name, func(t *testing.T) {
			testredis.EachTimed(t, func(t *testing.T, s *Server) {
				keys, held := Numbered("k", ring.members), make([]*lease.Lease, ring.members)
				clients := make([]*lease.Client, ring.clients)
				var slowDown []func(request, reply time.Duration)
				for i := range clients {
					c, proxy := ProxiedClient(t, s)
					clients[i], slowDown = c, append(slowDown, proxy.Delay)
				}
				for i := range held {
					held[i] = Hold(t, clients[i%len(clients)], keys[i:i+1])
				}
				for _, delay := range slowDown {
					delay(ring.roundTrip/2, ring.roundTrip/2)
				}

				// A ring is found in two round trips for each member. Posting and confirming take a few more.
				limit := 3*time.Second + time.Duration(2*ring.members+12)*ring.roundTrip
				if !s.InVirtualTime() {
					limit = time.Minute
				}
				gaveWay := make(chan *lease.Lease, ring.members)
				var members errgroup.Group
				for i, l := range held {
					members.Go(func() error {
						err := clients[i%len(clients)].Do(l.Context(), Keys(keys[(i+1)%ring.members]), Nothing, Patiently())
						if errors.Is(err, lease.ErrDeadlock) {
							gaveWay <- l
							return nil
						}
						return errors.Join(err, l.Release())
					})
				}
				victim := Receive(t, gaveWay, limit)
				if s.InVirtualTime() {
					time.Sleep(3 * time.Second) // the others wait on
				}
				for _, delay := range slowDown {
					delay(0, 0)
				}
				Must(t, victim.Release())
				Must(t, Receive(t, Async(members.Wait), time.Minute))
				if others := len(gaveWay); others > 0 {
					t.Errorf("%d others gave way too", others)
				}
			})
		})
	}
}
