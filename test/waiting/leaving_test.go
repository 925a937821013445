package waiting_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

func TestWaiterThatLeavesDuringAnOutageFreesWhatItWasHanded(t *testing.T) {
	const outage = 3 * time.Second
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		other := NewClient(t, s)
		cancelled, silent := listeningClient(t, s)
		refused, cut := listeningClient(t, s)
		closed, closedsLink := listeningClient(t, s)
		links := []*faultproxy.Proxy{silent, cut, closedsLink}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var firsts []*lease.Lease
		var results []<-chan acquired
		for name, c := range map[string]*lease.Client{"silence": cancelled, "resets": refused, "Close": closed} {
			for _, w := range wishes {
				w.name += ", " + name
				firsts = append(firsts, Hold(t, other, w.keys(besideK)))
				results = append(results, w.queue(ctx, t, c, besideK))
			}
		}

		for _, link := range links {
			link.Swallow() // to the server they are still connected
		}
		for _, l := range firsts {
			Must(t, l.Release())
		}
		if n := len(Locks(t, s)); n < len(firsts) && s.InVirtualTime() {
			t.Fatalf("%d waiters were handed only %d keys", len(firsts), n)
		}
		cut.Cut()
		closedsLink.Cut()
		cancel()
		closing := Async(closed.Close)
		time.Sleep(outage)
		for _, link := range links {
			link.Heal()
		}

		for _, result := range results {
			if err := Receive(t, result, Soon).err; !errors.Is(err, context.Canceled) && !errors.Is(err, lease.ErrClosed) {
				t.Errorf("a waiter that left got %v", err)
			}
		}
		Must(t, Receive(t, closing, Soon))
		testredis.Eventually(t, Within(s, 10*time.Second), "every key is free", func() bool { return len(Locks(t, s)) == 0 })
	})
}
