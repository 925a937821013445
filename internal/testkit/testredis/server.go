package testredis

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/embedded"
	"github.com/leasehold/leasehold/internal/newserver"
	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/redisserver"
	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

// Kind says what is behind a Server.
type Kind string

// The kinds, spelled as Each names its subtests.
const (
	Miniredis Kind = "miniredis"
	Redis     Kind = "redis"
	Cluster   Kind = "cluster"
	Sentinel  Kind = "sentinel"

	// These two are memredis, and the test runs in virtual time.
	Virtual        Kind = "virtual"
	VirtualCluster Kind = "virtual-cluster"

	// These are one server behind a stand-in for a hosted service.
	OneSlot        Kind = "one-slot"
	VirtualOneSlot Kind = "virtual-one-slot"
	VirtualFewArgs Kind = "virtual-few-args"
)

func (k Kind) virtual() bool { return strings.HasPrefix(string(k), string(Virtual)) }

func (k Kind) rules() []faultproxy.Rule {
	switch k {
	case OneSlot, VirtualOneSlot:
		return []faultproxy.Rule{faultproxy.OneSlot}
	case VirtualFewArgs:
		return []faultproxy.Rule{faultproxy.MaxArgs(3999)}
	}
	return nil
}

// Behind is a tweak that puts a client behind a stand-in with these rules.
func Behind(rules ...faultproxy.Rule) func(*redis.UniversalOptions) {
	return func(o *redis.UniversalOptions) {
		if o.Dialer == nil {
			o.Dialer = new(net.Dialer).DialContext
		}
		o.Dialer = faultproxy.Restrict(o.Dialer, rules...)
	}
}

// A Server is a Redis deployment that one test has to itself.
type Server struct {
	Kind     Kind
	Embedded *embedded.Server  // only for Miniredis
	Node     *redisserver.Node // only for Redis

	addrs      []string
	masterName string
	primaries  func() []*redis.Client
	inMemory   *simnet.Link // only in virtual time
}

// InVirtualTime reports whether the test's clock is exact, however busy the machine is.
func (s *Server) InVirtualTime() bool { return s.Kind.virtual() }

// Sharded reports whether keys are spread over slots.
func (s *Server) Sharded() bool { return s.Kind == Cluster || s.Kind == VirtualCluster }

// Addrs returns the addresses that a client starts from.
func (s *Server) Addrs() []string { return slices.Clone(s.addrs) }

// URL returns a redis://, redis+cluster:// or redis+sentinel:// URL for the server.
func (s *Server) URL() string {
	var query []string
	if s.Kind == Sentinel {
		query = append(query, "master_name="+s.masterName)
	}
	for _, addr := range s.addrs[1:] {
		query = append(query, "addr="+addr)
	}
	if len(query) == 0 {
		return "redis://" + s.addrs[0]
	}
	return "redis+" + string(s.Kind) + "://" + s.addrs[0] + "?" + strings.Join(query, "&")
}

// Client returns a new client of the right type, with go-redis's default
// options but for tweaks. It is closed when the test ends.
func (s *Server) Client(t testing.TB, tweaks ...func(*redis.UniversalOptions)) redis.UniversalClient {
	options := &redis.UniversalOptions{Addrs: s.Addrs(), MasterName: s.masterName, IsClusterMode: s.Sharded()}
	if s.inMemory != nil {
		options = s.inMemory.Options()
		options.WriteBufferSize = 0 // go-redis's default, so that a proxy sees a script and its keys together
	}
	for _, tweak := range tweaks {
		tweak(options)
	}
	if rules := s.Kind.rules(); rules != nil {
		Behind(rules...)(options)
	}
	rdb := redis.NewUniversalClient(options)
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

// Prepare spares the first call under prefix its wait. Every Server is prepared for the default one.
func (s *Server) Prepare(t testing.TB, prefix string) {
	t.Helper()
	rdb := s.Client(t)
	defer rdb.Close()
	must(t, newserver.Prepare(t.Context(), rdb, prefix))
}

// Proxied is Client with all its connections, to every node, going through a new proxy.
func (s *Server) Proxied(t testing.TB, tweaks ...func(*redis.UniversalOptions)) (redis.UniversalClient, *faultproxy.Proxy) {
	proxy := s.newProxy()
	t.Cleanup(proxy.Close)
	through := func(o *redis.UniversalOptions) { o.Dialer = proxy.Dial }
	return s.Client(t, append(slices.Clone(tweaks), through)...), proxy
}

func (s *Server) newProxy() *faultproxy.Proxy {
	if s.inMemory != nil {
		return faultproxy.NewInMemory(s.inMemory.Dial)
	}
	return faultproxy.New()
}

// EachNode calls f with a direct client for each running primary, in turn. f must not close it.
func (s *Server) EachNode(t testing.TB, f func(*redis.Client)) {
	t.Helper()
	primaries := s.primaries()
	if len(primaries) == 0 {
		t.Fatal("no primary is running")
	}
	for _, rdb := range primaries {
		f(rdb)
	}
}

// Keys returns every key on every running primary, sorted. It works in a cleanup function too.
func (s *Server) Keys(t testing.TB) []string {
	t.Helper()
	var all []string
	s.EachNode(t, func(rdb *redis.Client) {
		keys, err := rdb.Keys(context.WithoutCancel(t.Context()), "*").Result()
		must(t, err)
		all = append(all, keys...)
	})
	slices.Sort(all)
	return all
}
