package testredis

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/embedded"
	"github.com/leasehold/leasehold/internal/redisserver"
)

// Each marks t as parallel, and runs f in the parallel subtests "miniredis",
// "redis" and "cluster", each with an empty server to itself. The cluster goes
// to a later test afterwards: to break one, use NewCluster.
func Each(t *testing.T, f func(t *testing.T, s *Server)) { each(t, f, Miniredis, Redis, Cluster) }

// EachSingle is Each without the cluster.
func EachSingle(t *testing.T, f func(t *testing.T, s *Server)) { each(t, f, Miniredis, Redis) }

// EachReal is Each without miniredis.
func EachReal(t *testing.T, f func(t *testing.T, s *Server)) { each(t, f, Redis, Cluster) }

func each(t *testing.T, f func(*testing.T, *Server), kinds ...Kind) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			switch kind {
			case Miniredis:
				f(t, Mini(t))
			case Redis:
				f(t, Real(t))
			default:
				f(t, clusters.borrow(t))
			}
		})
	}
}

// Mini starts miniredis for the length of the test.
func Mini(t testing.TB) *Server {
	t.Helper()
	mini, err := embedded.Start()
	must(t, err)
	t.Cleanup(mini.Close)
	admin := redis.NewClient(&redis.Options{Addr: mini.Addr()})
	t.Cleanup(func() { admin.Close() })
	return &Server{
		Kind:      Miniredis,
		Embedded:  mini,
		addrs:     []string{mini.Addr()},
		primaries: func() []*redis.Client { return []*redis.Client{admin} },
	}
}

// Real starts a real server, with extra arguments, for the length of the test.
func Real(t testing.TB, args ...string) *Server {
	t.Helper()
	Need(t)
	node, err := redisserver.Start(args...)
	must(t, err)
	t.Cleanup(node.Close)
	return nodeServer(node)
}

// NewReplicated starts a primary with n replicas, which the test may break.
// The Server is the primary.
func NewReplicated(t testing.TB, n int) (*Server, *redisserver.Replicated) {
	t.Helper()
	Need(t)
	set, err := redisserver.StartReplicated(n)
	must(t, err)
	t.Cleanup(set.Close)
	return nodeServer(set.Primary), set
}

// NewCluster starts a cluster that the test may break.
func NewCluster(t testing.TB, replicasEach int) (*Server, *redisserver.Cluster) {
	t.Helper()
	Need(t)
	cluster, err := redisserver.StartCluster(replicasEach)
	must(t, err)
	t.Cleanup(cluster.Close)
	return clusterServer(cluster), cluster
}

// NewSentinel starts a Sentinel set that the test may break.
func NewSentinel(t testing.TB) (*Server, *redisserver.Sentinel) {
	t.Helper()
	Need(t)
	set, err := redisserver.StartSentinel()
	must(t, err)
	t.Cleanup(set.Close)
	return &Server{
		Kind:       Sentinel,
		addrs:      set.Addrs(),
		masterName: set.Name(),
		primaries:  func() []*redis.Client { return admins(set.Primary()) },
	}, set
}

func nodeServer(node *redisserver.Node) *Server {
	return &Server{
		Kind:      Redis,
		Node:      node,
		addrs:     []string{node.Addr()},
		primaries: func() []*redis.Client { return admins(node) },
	}
}

func clusterServer(cluster *redisserver.Cluster) *Server {
	return &Server{
		Kind:      Cluster,
		addrs:     cluster.Addrs(),
		primaries: func() []*redis.Client { return admins(cluster.Primaries()...) },
	}
}

// admins returns clients for those nodes that are running.
func admins(nodes ...*redisserver.Node) []*redis.Client {
	var clients []*redis.Client
	for _, n := range nodes {
		if n != nil && n.Running() {
			clients = append(clients, n.Admin())
		}
	}
	return clients
}
