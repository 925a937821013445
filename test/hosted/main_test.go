// Package hosted_test tests the library as people deploy it: behind proxies, NATs
// and hosted services, on a go-redis client that the application also uses.
package hosted_test

import (
	"strings"
	"testing"

	"github.com/leasehold/leasehold/internal/store"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

func TestMain(m *testing.M) {
	testredis.Main(m)
}

// verbOf names the script that has this digest or source, if it is one that these tests look for.
func verbOf(script string) string {
	for _, verb := range Keys("take", "reclaim", "renew", "look", "release") {
		if script == store.SHA(verb) || strings.HasPrefix(script, "-- "+verb+"\n") {
			return verb
		}
	}
	return ""
}

// eachTopology runs f on a real server, a cluster and a Sentinel set, and on more.
func eachTopology(t *testing.T, f func(*testing.T, *Server), more ...testredis.Kind) {
	testredis.EachOf(t, append(more, testredis.Redis, testredis.Cluster), f)
	t.Run(string(testredis.Sentinel), func(t *testing.T) {
		t.Parallel()
		s, _ := testredis.NewSentinel(t)
		f(t, s)
	})
}
