package forgetting_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/store"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// fill stores keys that have no TTL until the server refuses one, so it has evicted all that it can.
func fill(t *testing.T, node *redis.Client) (empty func()) {
	t.Helper()
	var keys []string
	for value := strings.Repeat("x", 32<<10); ; {
		keys = append(keys, fmt.Sprint("data:", len(keys)))
		if err := node.Set(t.Context(), keys[len(keys)-1], value, 0).Err(); err != nil {
			WantText(t, err, "OOM")
			Must(t, node.ConfigSet(t.Context(), "maxmemory", "6mb").Err()) // so that no room comes back by chance
			return func() { Must(t, node.Del(t.Context(), keys...).Err()) }
		}
	}
}

func TestLeasesSurviveEviction(t *testing.T) {
	eachUser(t, func(t *testing.T, s *site) {
		const ttl = 6 * time.Second
		s.Server = testredis.Real(t, "--maxmemory", "8mb", "--maxmemory-policy", "volatile-lru")
		h := s.newHolder(t, lease.WithTTL(ttl))
		h.take(t)
		empty := fill(t, s.Node.Admin())
		testredis.Eventually(t, Soon, "the locks are evicted", func() bool {
			return s.Node.Admin().Exists(t.Context(), Prefix+"k", Prefix+"row:0", Prefix+"{lease:k}shared").Val() == 0
		})

		newcomer, _ := s.client(t)
		h.wantKept(t, newcomer)
		for _, l := range h.leases {
			WantRenewal(t, l, ttl)
		}
		Must(t, h.leases[0].Release()) // while the server is full
		empty()
		h.wantReleased(t, newcomer)
		if left := ledgerSize(t, s.Server); left != 0 {
			t.Errorf("the ledger has %d entries left", left)
		}
	})
}

func ledgerSize(t *testing.T, s *Server) (entries int64) {
	t.Helper()
	s.EachNode(t, func(node *redis.Client) {
		entries += node.ZCard(t.Context(), Prefix+store.HelperMark+"turn/ledger").Val()
	})
	return entries
}

func TestLeaseSurvivesAPolicyThatIsSetWhileItIsHeld(t *testing.T) {
	t.Parallel()
	s := &site{Server: testredis.Real(t), withInfo: true}
	h := s.newHolder(t)
	h.take(t)
	node := s.Node.Admin()
	Must(t, node.Do(t.Context(), "config", "set", "maxmemory-policy", "volatile-ttl").Err())
	Must(t, node.Do(t.Context(), "config", "set", "maxmemory", "8mb").Err())
	testredis.Eventually(t, 2*Soon, "a ledger", func() bool { return ledgerSize(t, s.Server) == 23 })
	fill(t, node)()

	newcomer, _ := s.client(t)
	h.wantKept(t, newcomer)
	h.wantReleased(t, newcomer)
}

func TestServerThatMayEvictAnyKeyIsRefused(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t, "--maxmemory-policy", "allkeys-lru")
	held := Hold(t, NewClient(t, s), Keys("held")) // it evicts nothing yet
	Must(t, s.Node.Admin().ConfigSet(t.Context(), "maxmemory", "1gb").Err())

	c := NewClient(t, s)
	err := c.Do(t.Context(), Keys("k"), Nothing)
	WantErr(t, err, lease.ErrEvicting, lease.ErrNotGranted)
	WantText(t, err, `"allkeys-lru"`)
	WantText(t, err, "noeviction")
	WantLocks(t, s, "held")
	Must(t, held.Release())
	Must(t, NewClient(t, s, lease.WithRestartGrace(-1)).Do(t.Context(), Keys("k"), Nothing))

	Must(t, s.Node.Admin().ConfigSet(t.Context(), "maxmemory-policy", "noeviction").Err())
	Must(t, c.Do(t.Context(), Keys("k"), Nothing))
}
