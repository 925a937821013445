package leasecron_test

import (
	"context"
	"testing"
	"time"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/lease"
)

func TestLeadersJobHearsOfItsLoss(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		h, ended := electorHost(t, NewClient(t, s), settings{}), make(chan error, 1)
		h.schedule(t, 0, func(context.Context) {
			l := h.elector.Lease()
			<-l.Context().Done()
			ended <- l.Err()
		})
		time.Sleep(skew)
		Must(t, s.Client(t).Del(t.Context(), Prefix+jobKey).Err())
		WantErr(t, Receive(t, ended, ttl), lease.ErrLost)
	})
}

func TestElectorKeepsALostLeaseUntilItLeadsAgain(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		elector := electorHost(t, NewClient(t, s), settings{}).elector
		if elector.Lease() != nil {
			t.Error("a host that has never led has a lease")
		}
		Must(t, elector.IsLeader(t.Context()))
		first := elector.Lease()
		Must(t, s.Client(t).Del(t.Context(), Prefix+jobKey).Err())
		rival := Hold(t, NewClient(t, s), Keys(jobKey))
		Receive(t, first.Context().Done(), ttl)

		// A job that gocron let through just before the loss may ask only now.
		WantErr(t, elector.IsLeader(t.Context()), lease.ErrBusy, lease.ErrNotGranted)
		WantErr(t, elector.Lease().Err(), lease.ErrLost)

		Must(t, rival.Release())
		Must(t, elector.IsLeader(t.Context()))
		Must(t, elector.Lease().Err())
		if next := elector.Lease(); next.Fence() <= rival.Fence() {
			t.Errorf("the fence %d followed %d", next.Fence(), rival.Fence())
		}
	})
}

func TestElectorsLeaseDoesNotWaitForAnElection(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		c, proxy := ProxiedClient(t, s)
		elector := electorHost(t, c, settings{}).elector
		proxy.Swallow()
		election := Async(func() error { return elector.IsLeader(t.Context()) })
		time.Sleep(time.Second)
		Receive(t, Async(elector.Lease), time.Millisecond)
		WantErr(t, Receive(t, election, period), lease.ErrUnavailable, lease.ErrNotGranted)
	})
}
