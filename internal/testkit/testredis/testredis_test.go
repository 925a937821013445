package testredis

import (
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
)

func TestMain(m *testing.M) { Main(m) }

// ownKeys leaves out those that Prepare writes.
func ownKeys(t *testing.T, s *Server) []string {
	return slices.DeleteFunc(s.Keys(t), func(key string) bool { return strings.HasPrefix(key, "lease:") })
}

func TestProxyAndKeysCoverEveryNode(t *testing.T) {
	Each(t, func(t *testing.T, s *Server) {
		rdb, proxy := s.Proxied(t)
		writes := proxy.Count(faultproxy.Contains("payload"))
		keys := []string{"a", "b", "c"} // one on each shard
		for _, key := range keys {
			must(t, rdb.Set(t.Context(), key, "payload", 0).Err())
		}
		if got := ownKeys(t, s); !slices.Equal(got, keys) || writes() != 3 {
			t.Errorf("found %q after %d proxied writes, want %q after 3", got, writes(), keys)
		}
	})
}

func TestPooledClusterComesBackClean(t *testing.T) {
	t.Parallel()
	Need(t)
	var p pool
	defer p.close()
	var url string
	t.Run("dirty", func(t *testing.T) {
		s, ctx := p.borrow(t), t.Context()
		url = s.URL()
		must(t, s.Client(t).Set(ctx, "k", "v", 0).Err())
		s.EachNode(t, func(rdb *redis.Client) {
			must(t, rdb.ACLSetUser(ctx, "guest", "on").Err())
			must(t, rdb.ACLSetUser(ctx, "default", "-set").Err())
			must(t, rdb.ConfigSet(ctx, "maxmemory", "1").Err())
			must(t, rdb.Do(ctx, "CLIENT", "PAUSE", 60000, "WRITE").Err())
		})
	})
	t.Run("clean", func(t *testing.T) {
		s, ctx := p.borrow(t), t.Context()
		if s.URL() != url {
			t.Error("the cluster was not reused")
		}
		if keys := ownKeys(t, s); len(keys) > 0 {
			t.Errorf("keys are left: %q", keys)
		}
		s.EachNode(t, func(rdb *redis.Client) {
			if users := rdb.ACLUsers(ctx).Val(); len(users) != 1 {
				t.Errorf("users = %q, want only the default", users)
			}
		})
		must(t, s.Client(t).Set(ctx, "k", "v", 0).Err())
	})
}

func TestURLNamesEveryAddress(t *testing.T) {
	addrs := []string{"a:1", "b:2", "c:3"}
	for want, s := range map[string]*Server{
		"redis://a:1":                                          {Kind: Miniredis, addrs: addrs[:1]},
		"redis+cluster://a:1?addr=b:2&addr=c:3":                {Kind: Cluster, addrs: addrs},
		"redis+sentinel://a:1?master_name=m&addr=b:2&addr=c:3": {Kind: Sentinel, addrs: addrs, masterName: "m"},
	} {
		if got := s.URL(); got != want {
			t.Errorf("URL = %q, want %q", got, want)
		}
	}
}
