package leasehold_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/faultproxy"
	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

// An eventLog may be read once Close has returned. It has no lock, so the race
// detector checks that events come one at a time.
type eventLog []lease.Event

func (log *eventLog) add(e lease.Event) { *log = append(*log, e) }

// want checks the kinds of the named call's events, and returns them.
func (log eventLog) want(t *testing.T, name string, want ...lease.EventKind) (events []lease.Event) {
	t.Helper()
	var kinds []lease.EventKind
	for _, e := range log {
		if e.Name == name {
			events, kinds = append(events, e), append(kinds, e.Kind)
		}
	}
	if !slices.Equal(kinds, want) {
		t.Fatalf("%q had the events %v, want %v", name, kinds, want)
	}
	return events
}

func TestEventsDescribeTheirCall(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		const pause = 50 * time.Millisecond
		var log eventLog
		c := newClient(t, s, lease.WithObserver(log.add), lease.WithName("default"))
		blocker := hold(t, c, keys("a"))
		refusal := c.Do(t.Context(), keys("a", "b", "a"), nothing, lease.WithName("busy"), lease.WithRetry(retry.Constant(pause).Attempts(3)))

		began := time.Now()
		result := async(func() error {
			return c.Do(t.Context(), keys("a", "a"), func(context.Context, *lease.Lease) error {
				time.Sleep(pause)
				return nil
			}, lease.WithName("waits"), patiently())
		})
		waitForQueue(t, s, 1)
		time.Sleep(pause)
		must(t, errors.Join(blocker.Release(), receive(t, result, soon)))
		took := time.Since(began)
		must(t, c.DoSome(t.Context(), keys("a", "b", "c"), 2, nothing, lease.WithName("some")))
		must(t, c.Close())

		log.want(t, "default", lease.Acquired, lease.Released)
		busy := log.want(t, "busy", lease.Refused)[0]
		if wantErr(t, busy.Err, refusal, lease.ErrBusy); busy.KeyCount != 2 || busy.Attempts != 3 || busy.Waited < 2*pause || busy.Held != 0 {
			t.Errorf("got %+v", busy)
		}
		waits := log.want(t, "waits", lease.Acquired, lease.Released)
		for _, e := range waits {
			if e.KeyCount != 1 || e.Attempts != 1 || e.Waited < pause || e.Waited+e.Held > took || e.Err != nil {
				t.Errorf("got %+v from a call that took %v", e, took)
			}
		}
		if waits[0].Held != 0 || waits[1].Held < pause {
			t.Errorf("held for %v and then %v", waits[0].Held, waits[1].Held)
		}
		if e := log.want(t, "some", lease.Acquired, lease.Released)[0]; e.KeyCount != 2 {
			t.Errorf("got %+v", e)
		}
	})
}

func TestEveryRefusalIsOneEvent(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		var log eventLog
		c, link := proxiedClient(t, s, lease.WithObserver(log.add))
		refusals := map[string]error{}
		refuse := func(name string, ctx context.Context, names []string, opts ...lease.Option) {
			refusals[name] = c.Do(ctx, names, nothing, append(opts, lease.WithName(name))...)
		}
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()

		refuse("no keys", t.Context(), nil)
		refuse("bad option", t.Context(), keys("k"), lease.WithTTL(time.Nanosecond))
		refuse("cancelled", cancelled, keys("k"))
		refuse("nested", hold(t, newClient(t, s), keys("k")).Context(), keys("k"))
		for range 3 {
			link.Once(verb("take"), faultproxy.DropReply())
		}
		refuse("unavailable", t.Context(), keys("k"), lease.NoWait())
		must(t, c.Close())

		for name, err := range refusals {
			if e := log.want(t, name, lease.Refused)[0]; err == nil || !errors.Is(e.Err, err) {
				t.Errorf("%s: the call returned %v, and the event has %v", name, err, e.Err)
			}
		}
	})
}

func TestEveryLeaseEndsWithOneEvent(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		var log eventLog
		c, link := proxiedClient(t, s, lease.WithObserver(log.add))
		rdb := s.Client(t)
		take := func(name string, opts ...lease.Option) *lease.Lease {
			return hold(t, c, keys(name), append(opts, lease.WithName(name))...)
		}

		twice := take("released twice")
		must(t, errors.Join(twice.Release(), twice.Release()))
		link.Once(verb("take"), faultproxy.DropReply())
		must(t, take("reply lost").Release())
		func() {
			defer func() { _ = recover() }()
			_ = c.Do(t.Context(), keys("k"), func(context.Context, *lease.Lease) error { panic("oops") }, lease.WithName("panic"))
		}()
		ctx, cancel := context.WithCancel(t.Context())
		_, err := c.Acquire(ctx, keys("k"), lease.WithName("cancelled"))
		cancel()
		must(t, err)
		take("closed")

		atRelease, atRenewal := take("gone at release"), take("gone at renewal", lease.WithTTL(2*shortTTL))
		overdue, broken := take("max hold", lease.WithMaxHold(time.Millisecond)), take("broken")
		must(t, errors.Join(rdb.Del(t.Context(), prefix+"gone at release").Err(), rdb.Del(t.Context(), prefix+"gone at renewal").Err()))
		wantBroken(t, c, holderOf(t, c, "broken"), true)
		receive(t, atRenewal.Context().Done(), soon)
		for _, l := range []*lease.Lease{atRelease, atRenewal, overdue, broken} {
			wantText(t, l.Release(), "lost")
		}
		must(t, c.Close())

		for _, name := range keys("released twice", "reply lost", "panic", "cancelled", "closed") {
			must(t, log.want(t, name, lease.Acquired, lease.Released)[1].Err)
		}
		for _, name := range keys("gone at release", "gone at renewal", "broken") {
			wantErr(t, log.want(t, name, lease.Acquired, lease.Lost)[1].Err, lease.ErrLost)
		}
		wantErr(t, log.want(t, "max hold", lease.Acquired, lease.Lost)[1].Err, lease.ErrLost, lease.ErrMaxHold)
	})
}

func TestEventsPairUpWhenReleaseRacesLossAndCancel(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		var log eventLog
		c, names := newClient(t, s, lease.WithObserver(log.add)), numbered("call:", 100)
		results := make([]error, len(names))
		var calls sync.WaitGroup
		for i, name := range names {
			ctx, cancel := context.WithCancel(t.Context())
			l, err := c.Acquire(ctx, keys(name), lease.WithName(name), lease.WithMaxHold(2*time.Millisecond))
			if err != nil {
				t.Error(err)
				cancel()
				break
			}
			calls.Go(func() {
				time.Sleep(time.Duration(i) * 40 * time.Microsecond)
				cancel()
				results[i] = l.Release()
			})
		}
		calls.Wait()
		must(t, c.Close())
		for i, name := range names {
			if results[i] == nil {
				log.want(t, name, lease.Acquired, lease.Released)
			} else {
				log.want(t, name, lease.Acquired, lease.Lost)
			}
		}
	})
}

func TestEventsReportAnOutageSparingly(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		var log eventLog
		c, link := proxiedClient(t, s, lease.WithObserver(log.add))
		held := hold(t, c, keys("a", "b", "c"), lease.WithName("held"), lease.WithTTL(2*shortTTL))
		unconfirmed := hold(t, c, keys("d"), lease.WithName("unconfirmed"))
		link.Cut()
		wantErr(t, unconfirmed.Release(), lease.ErrUnavailable)
		receive(t, held.Context().Done(), soon)
		link.Heal()
		must(t, c.Close())

		wantErr(t, log.want(t, "unconfirmed", lease.Acquired, lease.Released)[1].Err, lease.ErrUnavailable)
		// From the first renewal to the loss is between one and two thirds of the TTL.
		kinds := []lease.EventKind{lease.Acquired, lease.RenewalFailed, lease.RenewalFailed, lease.Lost}
		if len(log) == 5 {
			kinds = slices.Compact(kinds)
		}
		wantErr(t, log.want(t, "held", kinds...)[1].Err, lease.ErrUnavailable)
	})
}

func TestSlowObserverDelaysNoLease(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		var log eventLog
		stuck, unstick := context.WithTimeout(t.Context(), 20*time.Second)
		defer unstick()
		c := newClient(t, s, lease.WithTTL(shortTTL), lease.WithObserver(func(e lease.Event) {
			<-stuck.Done()
			time.Sleep(10 * time.Millisecond) // Close waits for this
			log.add(e)
		}))
		l := hold(t, c, keys("k"))
		must(t, c.Do(t.Context(), keys("other"), nothing))
		time.Sleep(shortTTL)
		must(t, l.Err())
		must(t, s.Client(t).Del(t.Context(), prefix+"k").Err())
		receive(t, l.Context().Done(), soon)
		must(t, stuck.Err())

		unstick()
		must(t, c.Close())
		log.want(t, "", lease.Acquired, lease.Acquired, lease.Released, lease.Lost)
	})
}

func TestPanickingObserverIsLoggedAndHearsOfLaterEvents(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		var log eventLog
		var logged strings.Builder
		c := newClient(t, s, lease.WithLogger(slog.New(slog.NewTextHandler(&logged, nil))), lease.WithObserver(func(e lease.Event) {
			log.add(e)
			panic("oops")
		}))
		l := hold(t, c, keys("k"), lease.WithTTL(2*shortTTL))
		time.Sleep(time.Until(l.ValidUntil())) // only a renewal gets it past this
		must(t, errors.Join(l.Release(), c.Close()))
		log.want(t, "", lease.Acquired, lease.Released)
		if n := strings.Count(logged.String(), "oops"); n != 2 {
			t.Errorf("logged %d of 2 panics:\n%s", n, &logged)
		}
	})
}

func TestObserverMayUseItsClient(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *server) {
		var c *lease.Client
		inspected := make(chan error, 2)
		c = newClient(t, s, lease.WithObserver(func(lease.Event) {
			_, err := c.Inspect(t.Context(), keys("k"))
			inspected <- err
		}))
		hold(t, c, keys("k"), lease.WithMaxHold(time.Millisecond))
		must(t, errors.Join(receive(t, inspected, soon), receive(t, inspected, soon)))
	})
}

func TestEventKindsAreMetricLabels(t *testing.T) {
	got := fmt.Sprint(lease.Acquired, lease.Refused, lease.RenewalFailed, lease.Released, lease.Lost, lease.EventKind(0))
	if want := "acquired refused renewal_failed released lost EventKind(0)"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
