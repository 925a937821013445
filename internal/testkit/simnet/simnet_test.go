package simnet_test

import (
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

func TestMain(m *testing.M) {
	logging.Disable()
	os.Exit(m.Run())
}

// A rig is a network, and a client on it that never sends a command again.
type rig struct {
	*testing.T
	network *simnet.Network
	link    *simnet.Link
	rdb     redis.UniversalClient
}

func withRig(t *testing.T, config simnet.Config, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		network := simnet.New(config)
		defer network.Close()
		link := network.Link()
		options := link.Options()
		options.MaxRetries = -1
		rdb := redis.NewUniversalClient(options)
		defer rdb.Close()
		test(rig{t, network, link, rdb})
	})
}

func (r rig) set() error { return r.rdb.Set(r.Context(), "k", "v", 0).Err() }

func (r rig) must(_ any, err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func TestAFaultDecidesWhetherACommandRanAndWasAnswered(t *testing.T) {
	for name, c := range map[string]struct {
		faults        simnet.Faults
		ran, answered bool
	}{
		"none":         {simnet.Faults{}, true, true},
		"lost request": {simnet.Faults{DropRequests: 1}, false, false},
		"lost reply":   {simnet.Faults{DropReplies: 1}, true, false},
		"closed":       {simnet.Faults{Closed: 1}, false, false},
		"late request": {simnet.Faults{DelayRequests: 1, MaxDelay: time.Hour}, true, false},
		"late reply":   {simnet.Faults{DelayReplies: 1, MaxDelay: time.Second}, true, true},
	} {
		heard := false
		withRig(t, simnet.Config{OnAnswer: func(simnet.Trip) { heard = true }}, func(r rig) {
			heal := r.link.Inject(c.faults)
			err := r.set()
			time.Sleep(2 * time.Hour)
			if ran := len(r.network.Keys()) == 1; ran != c.ran || (err == nil) != c.answered || heard != c.answered {
				r.Errorf("%s: ran is %t, heard is %t, and the error %v", name, ran, heard, err)
			}
			heal()
			if err := r.set(); err != nil {
				r.Errorf("%s: once healed: %v", name, err)
			}
		})
	}
}

func TestAResetComesBeforeOrAfterTheCommand(t *testing.T) {
	withRig(t, simnet.Config{}, func(r rig) {
		r.link.Inject(simnet.Faults{Reset: 1})
		for range 20 {
			if r.set() == nil {
				r.Fatal("a reply came")
			}
		}
		if ran := r.network.Requests(); ran == 0 || ran == 20 {
			r.Errorf("%d of 20 commands ran", ran)
		}
	})
}

func TestADeadlineOrCloseInterruptsARead(t *testing.T) {
	for want, interrupt := range map[error]func(net.Conn) error{
		os.ErrDeadlineExceeded: func(c net.Conn) error { return c.SetDeadline(time.Now()) },
		net.ErrClosed:          net.Conn.Close,
	} {
		withRig(t, simnet.Config{}, func(r rig) {
			conn, err := r.link.Dial(r.Context(), "tcp", r.network.Addrs()[0])
			r.must(conn, err)
			time.AfterFunc(time.Second, func() { _ = interrupt(conn) })
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, want) {
				r.Errorf("the read ended with %v, not %v", err, want)
			}
		})
	}
}

func TestAClusterClientFindsEachKeysNode(t *testing.T) {
	withRig(t, simnet.Config{Cluster: true, Clocks: make([]simnet.Clock, 3)}, func(r rig) {
		long := strings.Repeat("v", 100_000) // takes several writes
		for i := range 30 {
			key := strconv.Itoa(i)
			r.must(r.rdb.Set(r.Context(), key, long, 0).Result())
			if got, _ := r.network.Do("GET", key); got != long {
				r.Errorf("the node of %q lacks its value", key)
			}
		}
	})
}

func TestAFailoverKeepsExactlyWhatWaitConfirmed(t *testing.T) {
	for stall, want := range map[time.Duration]int{0: 1, time.Minute: 0} {
		withRig(t, simnet.Config{}, func(r rig) {
			r.network.Node(0).StallReplica(stall)
			r.must(nil, r.set())
			acked, err := r.rdb.Do(r.Context(), "wait", 1, 100).Int()
			r.network.Node(0).FailOver(0)
			if err != nil || acked != want || len(r.network.Keys()) != want {
				r.Errorf("stalled for %v, WAIT gave %v, %v, and the replica had %q", stall, acked, err, r.network.Keys())
			}
		})
	}
}

func TestANodeServesNothingWhileItIsDown(t *testing.T) {
	withRig(t, simnet.Config{}, func(r rig) {
		for range 20 { // to meet each kind of outage
			r.network.Node(0).Restart(time.Minute)
			onOldConnection, onNewConnection := r.set(), r.set()
			if onOldConnection == nil || onNewConnection == nil || len(r.network.Keys()) > 0 {
				r.Fatal("a command ran")
			}
			time.Sleep(time.Minute)
			r.must(nil, r.set())
		}
	})
}

func TestAChangeSaysWhenAKeyReallyRunsOut(t *testing.T) {
	var last simnet.Change
	withRig(t, simnet.Config{Clocks: []simnet.Clock{{Offset: time.Hour, Drift: 1}}, OnChange: func(c simnet.Change) { last = c }}, func(r rig) {
		r.must(r.network.Do("SET", "k", "v", "PX", "9999"))
		if left := time.Until(last.Expires); left != 5*time.Second {
			r.Errorf("on a clock of twice the speed, 10 s take %v", left)
		}
		time.Sleep(time.Until(last.Expires) - time.Microsecond)
		before := len(r.network.Keys())
		time.Sleep(time.Microsecond)
		if after := len(r.network.Keys()); before != 1 || after != 0 {
			r.Errorf("%d keys just before that, and %d then", before, after)
		}
	})
}

func TestAClockThatIsSetBackKeepsKeysLonger(t *testing.T) {
	var last simnet.Change
	withRig(t, simnet.Config{OnChange: func(c simnet.Change) { last = c }}, func(r rig) {
		r.must(r.network.Do("SET", "k", "v", "PX", "999"))
		r.network.Node(0).SetClockBack(time.Hour)
		time.Sleep(time.Hour)
		if left := time.Until(last.Expires); left != time.Second || len(r.network.Keys()) != 1 {
			r.Errorf("an hour later the key has %v left, and the node has %q", left, r.network.Keys())
		}
	})
}

func TestMessagesKeepTheirOrderUnlessDelayed(t *testing.T) {
	for _, delay := range []float64{0, 1} {
		withRig(t, simnet.Config{Jitter: 50 * time.Microsecond}, func(r rig) {
			r.link.Inject(simnet.Faults{DelayMessages: delay, MaxDelay: time.Second})
			subscription := r.rdb.Subscribe(r.Context(), "c0", "c1")
			defer subscription.Close()
			time.Sleep(time.Second)
			var heard []string
			for i := range 10 {
				r.must(r.network.Do("PUBLISH", "c"+strconv.Itoa(i%2), strconv.Itoa(i)))
			}
			for range 10 {
				message, err := subscription.ReceiveMessage(r.Context())
				r.must(message, err)
				heard = append(heard, message.Payload)
			}
			if slices.IsSorted(heard) != (delay == 0) {
				r.Errorf("with a chance of delay of %v, heard %v", delay, heard)
			}
		})
	}
}

func TestAKilledLinkHasNoSubscription(t *testing.T) {
	withRig(t, simnet.Config{}, func(r rig) {
		subscription := r.rdb.Subscribe(r.Context(), "c")
		defer subscription.Close()
		r.must(subscription.Receive(r.Context()))
		before, _ := r.network.Do("PUBLISH", "c", "")
		r.link.Kill()
		synctest.Wait()
		if after, _ := r.network.Do("PUBLISH", "c", ""); before != int64(1) || after != int64(0) {
			r.Errorf("%d subscribers before, and %d after", before, after)
		}
	})
}

func TestAPausedLinkSendsNothing(t *testing.T) {
	withRig(t, simnet.Config{}, func(r rig) {
		r.link.Pause(time.Second)
		sent := make(chan error)
		go func() { sent <- r.set() }()
		time.Sleep(time.Second - time.Millisecond)
		during := r.network.Requests()
		if err := <-sent; err != nil || during != 0 || r.network.Requests() != 1 {
			r.Errorf("%d requests during the pause, %d after it, and the error %v", during, r.network.Requests(), err)
		}
	})
}

func TestEachLossTakesWhatItShould(t *testing.T) {
	for name, c := range map[string]struct {
		lose  func(*simnet.Node)
		left  []string
		newID bool
	}{
		"a flush":         {(*simnet.Node).Flush, nil, false},
		"a first replica": {(*simnet.Node).AttachReplica, []string{"new", "old"}, true},
		"eviction":        {func(n *simnet.Node) { n.Evict(1, 0) }, []string{"new"}, false},
		"a snapshot":      {func(n *simnet.Node) { n.RestartFromSnapshot(0) }, []string{"old"}, true},
		"a fast clock":    {func(n *simnet.Node) { n.SkewReplica(time.Hour); n.SwitchOver(0) }, []string{"new"}, true},
	} {
		withRig(t, simnet.Config{}, func(r rig) {
			r.must(r.network.Do("SET", "old", "v", "EX", "60"))
			r.network.Node(0).Snapshot()
			r.must(r.network.Do("SET", "new", "v"))
			before := r.rdb.Info(r.Context(), "replication").Val()
			c.lose(r.network.Node(0))
			_ = r.rdb.Ping(r.Context()) // its connection may have been closed
			after, err := r.rdb.Info(r.Context(), "replication").Result()
			if left := r.network.Keys(); err != nil || !slices.Equal(left, c.left) || (after != before) != c.newID {
				r.Errorf("%s left %q, and INFO went from %q to %q, %v", name, left, before, after, err)
			}
		})
	}
}

func TestAFullNodeEvictsBetweenCommands(t *testing.T) {
	withRig(t, simnet.Config{}, func(r rig) {
		r.network.Node(0).Evict(1, time.Minute)
		for _, want := range []int64{0, 1} {
			r.must(r.rdb.Set(r.Context(), "k", "v", time.Hour).Result())
			if found, err := r.rdb.Exists(r.Context(), "k").Result(); err != nil || found != want {
				r.Errorf("EXISTS gave %d, %v, and not %d", found, err, want)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestOnlyNewConnectionsGetPastAFrozenPrimary(t *testing.T) {
	withRig(t, simnet.Config{}, func(r rig) {
		r.must(nil, r.set())
		r.network.Node(0).FailOverFrozen(0)
		if err := r.set(); !errors.Is(err, os.ErrDeadlineExceeded) {
			r.Errorf("on the old connection: %v", err)
		}
		r.must(nil, r.set())
	})
}
