package waiting_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// crowdSize is so many that none of them checks in for itself within half a minute.
const crowdSize = 50

// waitForEach has a caller of c wait for each key, and returns once all have had their first heartbeat.
func waitForEach(t *testing.T, s *Server, c *lease.Client, keys []string) (results []<-chan error) {
	t.Helper()
	for _, key := range keys {
		results = append(results, WaitFor(t, c, Keys(key)))
	}
	WaitForQueue(t, s, int64(len(keys)))
	time.Sleep(time.Second)
	return results
}

func wantAllServed(t *testing.T, results []<-chan error, within time.Duration) {
	t.Helper()
	deadline := time.Now().Add(within)
	for _, result := range results {
		Must(t, Receive(t, result, max(time.Until(deadline), promptly)))
	}
}

// deleteKeys deletes those that have mark in their names.
func deleteKeys(t *testing.T, s *Server, mark string) {
	s.EachNode(t, func(node *redis.Client) {
		for _, key := range node.Keys(t.Context(), "*").Val() {
			if strings.Contains(key, mark) {
				Must(t, node.Del(t.Context(), key).Err())
			}
		}
	})
}

func TestHeartbeatKeepsWaitersInMoreLinesThanOneScriptCovers(t *testing.T) {
	testredis.EachOf(t, []testredis.Kind{testredis.Redis}, func(t *testing.T, s *Server) {
		keys := Numbered("row:", 1100)
		l := Hold(t, NewClient(t, s), keys)
		results := waitForEach(t, s, NewClient(t, s), keys)
		time.Sleep(2 * time.Second) // longer than a line lasts by itself
		WaitForQueue(t, s, int64(len(keys)))
		Must(t, l.Release())
		wantAllServed(t, results, 4*Soon)
	})
}

func TestCrowdOfWaitersGetsKeysThatComeFreeUnannounced(t *testing.T) {
	for _, lost := range []string{"nothing else", "~leasehold:turn:", "~leasehold:turn#"} {
		t.Run("losing "+lost, func(t *testing.T) {
			testredis.EachTimedSingle(t, func(t *testing.T, s *Server) {
				keys := Numbered("row:", crowdSize)
				l := Hold(t, NewClient(t, s), keys, lease.WithTTL(time.Hour))
				results := waitForEach(t, s, NewClient(t, s), keys)
				deleteKeys(t, s, lost)
				deleteKeys(t, s, Prefix+"row:")
				wantAllServed(t, results, Within(s, time.Second))
				WantErr(t, l.Release(), lease.ErrLost)
			})
		})
	}
}

func TestCrowdOfWaitersSendsNoTakesAndOutlastsASlowLink(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		keys := Numbered("{"+besideK+"}", crowdSize)
		l := Hold(t, NewClient(t, s), keys)
		c, link := listeningClient(t, s)
		results := waitForEach(t, s, c, keys)
		for _, delay := range []time.Duration{0, oneWay} {
			link.Delay(delay, delay)
			time.Sleep(40 * delay) // the presence may lapse while more connections open
			takes := link.Count(Verb("take"))
			time.Sleep(5 * time.Second)
			if sent := takes(); sent > 0 {
				t.Errorf("%v away, they sent %d takes", delay, sent)
			}
		}
		Must(t, l.Release())
		wantAllServed(t, results, 10*oneWay)
	})
}

func TestCallersOfDoSomeThatAreHeldBackAreServedInTurn(t *testing.T) {
	testredis.EachTimed(t, func(t *testing.T, s *Server) {
		const callers, inLine = 12, 4
		c, keys := NewClient(t, s), Keys("{row}a", "{row}b")
		first := Hold(t, c, keys)
		served := make(chan int, callers)
		var results []<-chan error
		for i := range callers {
			patiently, refused := PatientlyWatched()
			results = append(results, Async(func() error {
				return c.DoSome(t.Context(), keys, len(keys), func(context.Context, *lease.Lease) error {
					served <- i
					return nil
				}, patiently)
			}))
			Receive(t, refused, Soon)
			WaitForQueue(t, s, int64(len(keys)*min(i+1, inLine)))
		}
		err := c.DoSome(t.Context(), keys, 1, Nothing, lease.WithWait(promptly))
		WantErr(t, err, lease.ErrBusy, context.DeadlineExceeded)

		Must(t, first.Release())
		wantAllServed(t, results, Within(s, time.Second))
		for turn := range callers {
			// Those that are let in together join the lines in any order.
			if i := <-served; s.InVirtualTime() && max(i-turn, turn-i) >= inLine {
				t.Errorf("caller %d had turn %d", i, turn)
			}
		}
	})
}
