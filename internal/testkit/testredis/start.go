package testredis

import (
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/embedded"
	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/internal/testkit/redisserver"
)

// Each marks t as parallel, and runs f in the parallel subtests "miniredis",
// "redis" and "cluster", each with a server to itself. The cluster goes
// to a later test afterwards: to break one, use NewCluster.
func Each(t *testing.T, f func(t *testing.T, s *Server)) {
	EachOf(t, []Kind{Miniredis, Redis, Cluster}, f)
}

// EachSingle is Each without the cluster.
func EachSingle(t *testing.T, f func(t *testing.T, s *Server)) {
	EachOf(t, []Kind{Miniredis, Redis}, f)
}

// EachReal is Each without miniredis.
func EachReal(t *testing.T, f func(t *testing.T, s *Server)) {
	EachOf(t, []Kind{Redis, Cluster}, f)
}

// EachTimed is Each for a test that waits for time to pass, or depends on how
// much has. In place of miniredis it runs in virtual time, on one server and on a cluster.
func EachTimed(t *testing.T, f func(t *testing.T, s *Server)) {
	EachOf(t, []Kind{Virtual, VirtualCluster, Redis, Cluster}, f)
}

// EachTimedSingle is EachTimed without the clusters.
func EachTimedSingle(t *testing.T, f func(t *testing.T, s *Server)) {
	EachOf(t, []Kind{Virtual, Redis}, f)
}

// EachVirtual is EachTimed without the real servers, for bounds that a busy machine would break.
func EachVirtual(t *testing.T, f func(t *testing.T, s *Server)) {
	EachOf(t, []Kind{Virtual, VirtualCluster}, f)
}

// EachOf is Each on the given kinds. Those in virtual time run first, and alone:
// they keep a core busy, which would stall a test that runs in real time.
func EachOf(t *testing.T, kinds []Kind, f func(t *testing.T, s *Server)) {
	for _, kind := range kinds {
		if kind.virtual() {
			t.Run(string(kind), func(t *testing.T) { runVirtual(t, kind, f) })
		}
	}
	t.Parallel()
	for _, kind := range slices.DeleteFunc(slices.Clone(kinds), Kind.virtual) {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			switch kind {
			case Miniredis:
				f(t, Mini(t))
			case Redis:
				f(t, Real(t))
			case OneSlot:
				s := Real(t)
				s.Kind = kind
				s.Prepare(t, store.DefaultPrefix) // its roll is in another slot
				f(t, s)
			case Cluster:
				f(t, clusters.borrow(t))
			default:
				t.Fatalf("cannot start a server of the kind %q", kind)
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
	return prepared(t, Unprepared(t, args...))
}

// Unprepared is Real for a server that is quite new, so that its first call waits.
func Unprepared(t testing.TB, args ...string) *Server {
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
	return prepared(t, nodeServer(set.Primary)), set
}

// NewCluster starts a cluster that the test may break.
func NewCluster(t testing.TB, replicasEach int) (*Server, *redisserver.Cluster) {
	t.Helper()
	Need(t)
	cluster, err := redisserver.StartCluster(replicasEach)
	must(t, err)
	t.Cleanup(cluster.Close)
	return prepared(t, clusterServer(cluster)), cluster
}

// NewSentinel starts a Sentinel set that the test may break.
func NewSentinel(t testing.TB) (*Server, *redisserver.Sentinel) {
	t.Helper()
	Need(t)
	set, err := redisserver.StartSentinel()
	must(t, err)
	t.Cleanup(set.Close)
	return prepared(t, &Server{
		Kind:       Sentinel,
		addrs:      set.Addrs(),
		masterName: set.Name(),
		primaries:  func() []*redis.Client { return admins(set.Primary()) },
	}), set
}

func prepared(t testing.TB, s *Server) *Server {
	t.Helper()
	s.Prepare(t, store.DefaultPrefix)
	return s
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
