package simnet_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
	"github.com/leasehold/leasehold/internal/transport"
)

// send returns the last command's outcome.
func send(link *simnet.Link, commands ...[]any) (any, error) {
	node, err := link.NodeFor("k")
	if err != nil {
		return nil, err
	}
	pipeline := make([]transport.Command, len(commands))
	for i, args := range commands {
		pipeline[i].Args = args
	}
	node.RoundTrip(context.Background(), pipeline)
	last := pipeline[len(pipeline)-1]
	return last.Reply, last.Err
}

var set = []any{"set", "k", "v"}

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
		synctest.Test(t, func(t *testing.T) {
			network := simnet.New(simnet.Config{})
			link := network.Link()
			heal := link.Inject(c.faults)
			_, err := send(link, set)
			time.Sleep(2 * time.Hour)
			if ran := len(network.Keys()) == 1; ran != c.ran || (err == nil) != c.answered {
				t.Errorf("%s: ran is %t, and the error %v", name, ran, err)
			}
			heal()
			if _, err := send(link, set); err != nil {
				t.Errorf("%s: once healed: %v", name, err)
			}
		})
	}
}

func TestAFailoverKeepsExactlyWhatWaitConfirmed(t *testing.T) {
	for stall, want := range map[time.Duration]int{0: 1, time.Minute: 0} {
		synctest.Test(t, func(t *testing.T) {
			network := simnet.New(simnet.Config{})
			network.Node(0).StallReplica(stall)
			acked, err := send(network.Link(), set, []any{"wait", int64(1), int64(100)})
			network.Node(0).FailOver(0)
			if err != nil || acked != int64(want) || len(network.Keys()) != want {
				t.Errorf("stalled for %v, WAIT gave %v, %v, and the replica had %q", stall, acked, err, network.Keys())
			}
		})
	}
}

func TestAChangeSaysWhenAKeyReallyRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last simnet.Change
		network := simnet.New(simnet.Config{Clocks: []simnet.Clock{{Offset: time.Hour, Drift: 1}}, OnChange: func(c simnet.Change) { last = c }})
		if _, err := network.Do("SET", "k", "v", "PX", "9999"); err != nil {
			t.Fatal(err)
		}
		if left := time.Until(last.Expires); left != 5*time.Second {
			t.Errorf("on a clock of twice the speed, 10 s take %v", left)
		}
		time.Sleep(time.Until(last.Expires) - time.Microsecond)
		before := len(network.Keys())
		time.Sleep(time.Microsecond)
		if after := len(network.Keys()); before != 1 || after != 0 {
			t.Errorf("%d keys just before that, and %d then", before, after)
		}
	})
}

func TestAClockThatIsSetBackKeepsKeysLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last simnet.Change
		network := simnet.New(simnet.Config{OnChange: func(c simnet.Change) { last = c }})
		if _, err := network.Do("SET", "k", "v", "PX", "999"); err != nil {
			t.Fatal(err)
		}
		network.Node(0).SetClockBack(time.Hour)
		time.Sleep(time.Hour)
		if left := time.Until(last.Expires); left != time.Second || len(network.Keys()) != 1 {
			t.Errorf("an hour later the key has %v left, and the node has %q", left, network.Keys())
		}
	})
}

func TestMessagesKeepTheirOrderUnlessDelayed(t *testing.T) {
	for _, delay := range []float64{0, 1} {
		synctest.Test(t, func(t *testing.T) {
			network := simnet.New(simnet.Config{})
			link, ended := network.Link(), make(chan error)
			link.Inject(simnet.Faults{DelayMessages: delay, MaxDelay: time.Second})
			var heard []string
			go func() {
				node, _ := link.NodeFor("c") // never fails
				ended <- node.Subscribe(t.Context(), "c", func() {}, func(m string) { heard = append(heard, m) })
			}()
			time.Sleep(time.Second)
			for i := range 10 {
				if _, err := network.Do("PUBLISH", "c", strconv.Itoa(i)); err != nil {
					t.Fatal(err)
				}
			}
			time.Sleep(2 * time.Second)
			network.Node(0).Restart(0)
			if err := <-ended; err == nil || len(heard) != 10 || slices.IsSorted(heard) != (delay == 0) {
				t.Errorf("with a chance of delay of %v, heard %v, and ended with %v", delay, heard, err)
			}
		})
	}
}

func TestAPausedLinkSendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := simnet.New(simnet.Config{})
		link, sent := network.Link(), make(chan error)
		link.Pause(time.Minute)
		go func() {
			_, err := send(link, set)
			sent <- err
		}()
		time.Sleep(time.Minute - time.Millisecond)
		during := network.Requests()
		if err := <-sent; err != nil || during != 0 || network.Requests() != 1 {
			t.Errorf("%d requests during the pause, %d after it, and the error %v", during, network.Requests(), err)
		}
	})
}
