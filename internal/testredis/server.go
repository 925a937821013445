package testredis

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/embedded"
	"github.com/leasehold/leasehold/internal/faultproxy"
	"github.com/leasehold/leasehold/internal/redisserver"
)

// Kind says what is behind a Server.
type Kind string

// The kinds, spelled as Each names its subtests.
const (
	Miniredis Kind = "miniredis"
	Redis     Kind = "redis"
	Cluster   Kind = "cluster"
	Sentinel  Kind = "sentinel"
)

// A Server is a Redis deployment that one test has to itself.
type Server struct {
	Kind     Kind
	Embedded *embedded.Server  // only for Miniredis
	Node     *redisserver.Node // only for Redis

	addrs      []string
	masterName string
	primaries  func() []*redis.Client
}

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
	options := &redis.UniversalOptions{Addrs: s.Addrs(), MasterName: s.masterName, IsClusterMode: s.Kind == Cluster}
	for _, tweak := range tweaks {
		tweak(options)
	}
	rdb := redis.NewUniversalClient(options)
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

// Proxied is Client with all its connections, to every node, going through a new proxy.
func (s *Server) Proxied(t testing.TB, tweaks ...func(*redis.UniversalOptions)) (redis.UniversalClient, *faultproxy.Proxy) {
	proxy := faultproxy.New()
	t.Cleanup(proxy.Close)
	through := func(o *redis.UniversalOptions) { o.Dialer = proxy.Dial }
	return s.Client(t, append(slices.Clone(tweaks), through)...), proxy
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
