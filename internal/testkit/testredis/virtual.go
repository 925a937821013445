package testredis

import (
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

func runVirtual(t *testing.T, kind Kind, f func(*testing.T, *Server)) {
	// Virtual time stops while a goroutine waits for a mutex, so no limit inside the test would fire.
	stuck := time.AfterFunc(2*time.Minute, func() {
		debug.SetTraceback("all")
		panic(t.Name() + " is stuck: look for a goroutine of its bubble that is not marked durable")
	})
	defer stuck.Stop()
	synctest.Test(t, func(t *testing.T) { f(t, startVirtual(t, kind)) })
}

func startVirtual(t testing.TB, kind Kind) *Server {
	var config simnet.Config
	if kind == VirtualCluster {
		config = simnet.Config{Cluster: true, Clocks: make([]simnet.Clock, 3)}
	}
	network := simnet.New(config)
	t.Cleanup(network.Close)
	link := network.Link()
	var admins []*redis.Client
	for _, addr := range network.Addrs() {
		options := link.Options().Simple()
		options.Addr = addr
		admin := redis.NewClient(options)
		t.Cleanup(func() { admin.Close() })
		admins = append(admins, admin)
	}
	return prepared(t, &Server{Kind: kind, addrs: network.Addrs(), inMemory: link, primaries: func() []*redis.Client { return admins }})
}
