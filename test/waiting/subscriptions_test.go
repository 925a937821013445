package waiting_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

func subscribesToNotices(request []byte) bool {
	return Word("subscribe")(request) && !Word(store.NewsChannel(Prefix))(request)
}

func TestClientThatSeldomWaitsSubscribesOnceOnEachPrimary(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		rdb, link := s.Proxied(t)
		c, other := ClientOn(t, rdb), NewClient(t, s)
		subscriptions, toNews := link.Count(subscribesToNotices), link.Count(Word(store.NewsChannel(Prefix)))
		for i := range 20 {
			keys := Keys("{" + shardTags[i%len(shardTags)] + "}" + fmt.Sprint(i)) // each slot has a channel of its own
			l := Hold(t, other, keys)
			WantErr(t, c.Do(t.Context(), keys, Nothing, lease.WithWait(time.Second)), lease.ErrBusy, context.DeadlineExceeded)
			Must(t, l.Release())
			time.Sleep(time.Minute) // long enough for an unused node to be forgotten
		}
		if n := subscriptions(); n != int64(len(s.Addrs())) || toNews() != n {
			t.Errorf("it subscribed %d times to notices and %d to the news, on %d primaries", n, toNews(), len(s.Addrs()))
		}
	})
}
