package deployment_test

import (
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// A renewal that ReleaseKeys overtakes finds the freed key gone, which is no
// loss. It must still notice a later key that is one.
func TestFreedKeyHidesNoLostKeyInAHalfMovedSlot(t *testing.T) {
	t.Parallel()
	const ttl = 12 * time.Second
	s, cluster := steadyCluster(t, 0)
	c, proxy := ProxiedClient(t, s)
	keys := inTag("half", "row", 4)
	freed, stolen := keys[0], keys[2]
	l := Hold(t, c, keys, lease.WithTTL(ttl))
	unrenewed := l.ValidUntil()
	// Well under a tenth of the TTL, when a second renewal would go out.
	renewing := proxy.Once(Verb("renew"), faultproxy.DelayRequest(ttl/24))
	Must(t, s.Client(t).Set(t.Context(), Prefix+stolen, "a rival", time.Minute).Err())
	beginMoveOf(t, cluster, freed, 0.5)

	Receive(t, renewing, ttl)
	if err := l.ReleaseKeys(freed); err != nil { // on a slow machine the renewal comes first
		WantErr(t, err, lease.ErrLost)
	}
	testredis.Eventually(t, ttl, "the renewal is answered", func() bool { return l.Err() != nil || l.ValidUntil().After(unrenewed) })
	WantErr(t, l.Err(), lease.ErrLost)
	WantText(t, l.Err(), stolen)
}
