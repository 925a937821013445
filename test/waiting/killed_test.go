package waiting_test

import (
	"context"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/redisurl"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

const waiterEnv = "LEASEHOLD_TEST_WAITER"

// shardTags are hash tags for a slot of each of a cluster's three primaries.
var shardTags = Keys("b", "c", "a")

// With waiterEnv set, the test binary waits for every wish on every primary,
// until its input ends.
func init() {
	url := os.Getenv(waiterEnv)
	if url == "" {
		return
	}
	rdb, err := redisurl.Open(url)
	if err != nil {
		panic(err)
	}
	c, err := lease.New(rdb)
	if err != nil {
		panic(err)
	}
	for _, tag := range shardTags {
		for _, w := range wishes {
			go func() { panic(c.Do(context.Background(), w.keys(tag), UntilDone, w.opt)) }()
		}
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

// startWaiters returns a function that kills their process, and waits until the
// servers have seen it go.
func startWaiters(t *testing.T, s *Server) (kill func()) {
	t.Helper()
	separator := "?"
	if strings.Contains(s.URL(), "?") {
		separator = "&"
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), waiterEnv+"="+s.URL()+separator+"client_name=doomed"), os.Stderr
	_, err := cmd.StdinPipe()
	Must(t, err)
	Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return func() {
		Must(t, cmd.Process.Kill())
		s.EachNode(t, func(node *redis.Client) {
			testredis.Eventually(t, Soon, "its connections close", func() bool {
				clients, err := node.ClientList(t.Context()).Result()
				return err == nil && !strings.Contains(clients, "name=doomed")
			})
		})
	}
}

func outliveKilledWaiters(t *testing.T, s *Server) {
	c := NewClient(t, s)
	var firsts []*lease.Lease
	for _, tag := range shardTags {
		for _, w := range wishes {
			firsts = append(firsts, Hold(t, c, w.keys(tag)))
		}
	}
	kill := startWaiters(t, s)
	WaitForQueue(t, s, int64(len(firsts)))
	var survivors []<-chan error
	for _, l := range firsts {
		survivors = append(survivors, WaitFor(t, c, l.Keys()))
	}
	WaitForQueue(t, s, int64(2*len(firsts)))

	kill()
	for _, l := range firsts {
		Must(t, l.Release())
	}
	deadline := time.Now().Add(Within(s, 3*time.Second))
	for _, result := range survivors {
		Must(t, Receive(t, result, max(time.Until(deadline), promptly)))
	}
	WantLocks(t, s)
}

func TestKilledWaiterDelaysTheLineOnlyBriefly(t *testing.T) {
	testredis.EachReal(t, outliveKilledWaiters)
}

func TestSubscriberToEveryChannelIsNotTakenForAKilledWaiter(t *testing.T) {
	testredis.EachReal(t, func(t *testing.T, s *Server) {
		s.EachNode(t, func(node *redis.Client) {
			everything := node.PSubscribe(t.Context(), "*")
			t.Cleanup(func() { everything.Close() })
			_, err := everything.Receive(t.Context())
			Must(t, err)
		})
		outliveKilledWaiters(t, s)
	})
}

func TestLivingWaiterIsHandedItsKeysOnEveryPrimary(t *testing.T) {
	testredis.EachOf(t, []testredis.Kind{testredis.VirtualCluster, testredis.Cluster}, func(t *testing.T, s *Server) {
		c, link := ProxiedClient(t, s)
		other := NewClient(t, s)
		for _, tag := range shardTags {
			for _, w := range wishes {
				// The first release may come before the waiter has subscribed.
				testredis.Eventually(t, 2*Soon, "a release hands over "+w.keys(tag)[0], func() bool {
					first := Hold(t, other, w.keys(tag))
					result := w.queue(t.Context(), t, c, tag)
					link.Delay(checkIn/2, 0) // so that it cannot take the keys by itself
					Must(t, first.Release())
					handed := len(Locks(t, s)) == w.size
					link.Heal()
					Must(t, granted(t, result).Release())
					return handed
				})
			}
		}
	})
}
