package hosted_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// openMany leaves connections in both of go-redis's pools, and in the library's.
func openMany(t *testing.T, rdb redis.UniversalClient, c *lease.Client) {
	t.Helper()
	var callers errgroup.Group
	for _, key := range Numbered("warm:", 10) {
		callers.Go(func() error { return c.Do(t.Context(), Keys(key), Nothing) })
		callers.Go(func() error { return rdb.Del(t.Context(), key).Err() })
		callers.Go(func() error {
			_, err := rdb.Pipelined(t.Context(), func(pipe redis.Pipeliner) error { return pipe.Del(t.Context(), key).Err() })
			return err
		})
	}
	Must(t, callers.Wait())
}

func TestSilentlyDeadConnectionsCostNoLease(t *testing.T) {
	eachTopology(t, func(t *testing.T, s *Server) {
		ttl := 6 * time.Second
		if s.InVirtualTime() {
			ttl = 30 * time.Second
		}
		rdb, link := s.Proxied(t)
		c := ClientOn(t, rdb, lease.WithTTL(ttl))
		t.Cleanup(link.Reset)
		afterDeath := func(what string, within time.Duration, do func() error) {
			t.Helper()
			openMany(t, rdb, c)
			s.EachNode(t, func(node *redis.Client) { link.Only(node.Options().Addr).Forget() })
			began := time.Now()
			if err := do(); err != nil || time.Since(began) > Within(s, within) {
				t.Fatalf("%s took %v: %v", what, time.Since(began), err)
			}
		}

		var l *lease.Lease
		afterDeath("Acquire", 2*time.Second, func() (err error) {
			l, err = c.Acquire(t.Context(), Keys("a", "b", "c"), lease.NoWait())
			return err
		})
		afterDeath("holding", ttl, func() error {
			time.Sleep(ttl)
			return l.Err()
		})
		afterDeath("Release", 2*time.Second, l.Release)
		WantLocks(t, s)
	}, testredis.Virtual, testredis.VirtualCluster)
}

// go-redis asks Sentinel before each new connection, through a pool that the
// library cannot go round. So each dead connection in that pool costs one try.
func TestDeadConnectionToSentinelCostsNoLease(t *testing.T) {
	t.Parallel()
	const ttl = 6 * time.Second
	s, _ := testredis.NewSentinel(t)
	rdb, link := s.Proxied(t)
	c := ClientOn(t, rdb, lease.WithTTL(ttl), lease.NoWait())
	t.Cleanup(link.Reset)
	NextFence(t, c, "k")
	link.Forget()
	l := Hold(t, c, Keys("k"))
	link.Forget()
	time.Sleep(ttl)
	Must(t, l.Release())
}

// A slow reply casts doubt on the open connections, and a new one needs a Sentinel.
func TestLeaseOutlivesItsSentinelsEvenAfterASlowReply(t *testing.T) {
	t.Parallel()
	const ttl = 3 * time.Second
	for name, fail := range map[string]func(*faultproxy.Controls){"refused": (*faultproxy.Controls).Cut, "silent": (*faultproxy.Controls).Swallow} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, _ := testredis.NewSentinel(t)
			rdb, link := s.Proxied(t)
			c := ClientOn(t, rdb, lease.WithTTL(ttl))
			t.Cleanup(link.Cut)
			l := Hold(t, c, Keys("k"))

			sent := link.Once(Verb("look"), faultproxy.DelayReply(300*time.Millisecond))
			inspect := func() error {
				_, err := c.Inspect(t.Context(), Keys("k"))
				return err
			}
			slow := Async(inspect)
			Receive(t, sent, Soon)
			time.Sleep(200 * time.Millisecond)
			Must(t, errors.Join(inspect(), <-slow))

			for _, addr := range s.Addrs() {
				fail(link.Only(addr))
			}
			time.Sleep(ttl + ttl/4)
			Must(t, l.Err())
			Must(t, l.Release())
		})
	}
}

func TestConnectionThatTheServerClosedFailsNoCall(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s, lease.NoWait())
		link.Reset()
		l := Hold(t, c, Keys("k"))
		link.Reset()
		if holders, err := c.Inspect(t.Context(), Keys("k")); len(holders) != 1 {
			t.Fatalf("Inspect found %v: %v", holders, err)
		}
		link.Reset()
		Must(t, l.Release())
		WantLocks(t, s)
	})
}

func TestFullPoolsCostNoLease(t *testing.T) {
	const ttl, poolSize = 3 * time.Second, 2
	eachTopology(t, func(t *testing.T, s *Server) {
		var blocked sync.WaitGroup
		t.Cleanup(blocked.Wait) // after rdb has closed
		rdb := s.Client(t, func(o *redis.UniversalOptions) {
			o.PoolSize, o.PipelinePoolSize, o.ReadTimeout = poolSize, poolSize, time.Minute
		})
		c := ClientOn(t, rdb, lease.WithTTL(ttl))
		l := Hold(t, c, Keys("k"))

		list := "{" + Prefix + "k}list"
		for range 2 * poolSize {
			blocked.Go(func() { rdb.BLPop(t.Context(), 0, list) })
			blocked.Go(func() {
				_, _ = rdb.Pipelined(t.Context(), func(pipe redis.Pipeliner) error { return pipe.BLPop(t.Context(), 0, list).Err() })
			})
		}
		testredis.Eventually(t, Soon, "both pools are full", func() (full bool) {
			s.EachNode(t, func(node *redis.Client) {
				full = full || strings.Contains(node.Info(t.Context(), "clients").Val(), fmt.Sprint("blocked_clients:", 2*poolSize))
			})
			return full
		})

		time.Sleep(ttl + ttl/4)
		Must(t, l.Err())
		Must(t, l.Release())
		Must(t, ClientOn(t, rdb).Do(t.Context(), Keys("k"), Nothing, lease.NoWait()))
		WantFreedSoon(t, s)
	})
}

func TestDemotionBehindOneAddressCostsNoLease(t *testing.T) {
	t.Parallel()
	const ttl = 3 * time.Second
	for name, emptied := range map[string]bool{"it has the key": false, "it says that the key is gone": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, set := testredis.NewReplicated(t, 1)
			old, next := set.Primary.Admin(), set.Replicas[0].Admin()
			var primary atomic.Pointer[redis.Client]
			primary.Store(old)
			rdb := s.Client(t, func(o *redis.UniversalOptions) {
				o.PipelinePoolSize = 40
				o.Dialer = func(ctx context.Context, network, _ string) (net.Conn, error) {
					return new(net.Dialer).DialContext(ctx, network, primary.Load().Options().Addr)
				}
			})
			c := ClientOn(t, rdb, lease.WithTTL(ttl))
			openMany(t, rdb, c)
			l := Hold(t, c, Keys("k"))
			Must(t, set.WaitReady())

			Must(t, next.Do(t.Context(), "REPLICAOF", "NO", "ONE").Err())
			primary.Store(next)
			host, port, _ := net.SplitHostPort(next.Options().Addr)
			_, err := old.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
				if emptied { // and kept so
					pipe.FlushAll(t.Context())
					pipe.ConfigSet(t.Context(), "masterauth", "wrong")
				}
				return pipe.Do(t.Context(), "REPLICAOF", host, port).Err()
			})
			Must(t, err)

			time.Sleep(ttl + ttl/4)
			Must(t, l.Err())
			if value := next.Get(t.Context(), Prefix+"k").Val(); !strings.HasPrefix(value, l.Token()) {
				t.Fatalf("the new primary has %q", value)
			}
			Must(t, l.Release())
		})
	}
}

func TestNoWaitGivesUpOnAServerThatNeverAnswers(t *testing.T) {
	testredis.EachTimedSingle(t, giveUpOnSilence)
}

func TestNoWaitGivesUpOnAClusterThatNeverAnswers(t *testing.T) {
	testredis.EachOf(t, []testredis.Kind{testredis.Cluster}, giveUpOnSilence)
}

func giveUpOnSilence(t *testing.T, s *Server) {
	rdb, link := s.Proxied(t)
	c := ClientOn(t, rdb)
	t.Cleanup(link.Cut)
	link.Swallow()
	began := time.Now()
	WantErr(t, c.Do(t.Context(), Keys("k"), Nothing, lease.NoWait()), lease.ErrUnavailable)
	if took := time.Since(began); took > Within(s, 6*time.Second) {
		t.Errorf("it took %v", took)
	}
}

func TestConnectionsStayFew(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		rdb, link := s.Proxied(t)
		c, keys, nodes := ClientOn(t, rdb, lease.WithTTL(ShortTTL)), Numbered("k", 100), len(s.Addrs())
		dials := link.Count(isHello)
		Hold(t, c, Numbered("held", 10))
		crowd := StartCrowd(t, 200, func(ctx context.Context, i int) error {
			return c.Do(ctx, keys[i/2:][:1], Lasting(50*time.Millisecond))
		})
		time.Sleep(ShortTTL)
		crowd.Stop()
		// For each node four and the subscription, and on a cluster go-redis's own for the slot map.
		if n, most := int(dials()), (4+1)*nodes+nodes; n > most {
			t.Errorf("%d turns opened %d connections, want %d at most", crowd.Turns(), n, most)
		}
		Must(t, c.Close())
		testredis.Eventually(t, Soon, "Close closes them", func() bool { return link.Connections() == int(rdb.PoolStats().TotalConns) })
	})
}

func TestConnectionsKeepToTheClientsLifetimes(t *testing.T) {
	testredis.EachOf(t, []testredis.Kind{testredis.Virtual}, func(t *testing.T, s *Server) {
		for name, tweak := range map[string]func(*redis.UniversalOptions){
			"ConnMaxLifetime": func(o *redis.UniversalOptions) { o.ConnMaxLifetime = time.Second },
			"ConnMaxIdleTime": func(o *redis.UniversalOptions) { o.ConnMaxIdleTime = time.Second },
		} {
			rdb, link := s.Proxied(t, tweak)
			c, dials := ClientOn(t, rdb, lease.WithRestartGrace(-1)), link.Count(isHello) // so that it makes no visits
			NextFence(t, c, "k")
			time.Sleep(2 * time.Second)
			NextFence(t, c, "k")
			if dials() != 2 {
				t.Errorf("%s: %d connections were opened, want 2", name, dials())
			}
		}
	})
}
