package leaseotel_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/leasehold/leasehold/contrib/leaseotel"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

func TestMain(m *testing.M) { testredis.Main(m) }

func inVirtualTime(t *testing.T, test func(*testing.T, *Server)) {
	testredis.EachOf(t, []testredis.Kind{testredis.Virtual}, test)
}

func flush(t *testing.T, s *Server) {
	t.Helper()
	Must(t, s.Client(t).FlushAll(t.Context()).Err())
}

type traces struct {
	*tracetest.SpanRecorder
	trace.Tracer
	option lease.ClientOption
}

func newTraces(opts ...sdktrace.TracerProviderOption) traces {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(append(opts, sdktrace.WithSpanProcessor(recorder))...)
	return traces{recorder, provider.Tracer("test"), leaseotel.Instrument(leaseotel.WithTracerProvider(provider))}
}

func (tr traces) in(ctx context.Context, name string, f func(context.Context)) {
	ctx, span := tr.Start(ctx, name)
	defer span.End()
	f(ctx)
}

func attributeOf(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	set := attribute.NewSet(span.Attributes()...)
	if value, ok := set.Value(key); ok {
		return fmt.Sprint(value.AsInterface())
	}
	return ""
}

// want checks that every span has ended, and the spans' paths from their roots.
// It returns the spans by path.
func (tr traces) want(t *testing.T, want ...string) map[string]sdktrace.ReadOnlySpan {
	t.Helper()
	byID, byPath := map[trace.SpanID]sdktrace.ReadOnlySpan{}, map[string]sdktrace.ReadOnlySpan{}
	for _, span := range tr.Ended() {
		byID[span.SpanContext().SpanID()] = span
	}
	var paths []string
	for _, span := range byID {
		var path []string
		for s := span; s != nil; s = byID[s.Parent().SpanID()] {
			path = slices.Insert(path, 0, strings.TrimSpace(s.Name()+" "+attributeOf(s, "lease.name")))
		}
		paths = append(paths, strings.Join(path, " > "))
		byPath[paths[len(paths)-1]] = span
	}
	if slices.Sort(paths); !slices.Equal(paths, slices.Sorted(slices.Values(want))) || len(tr.Started()) != len(paths) {
		t.Fatalf("%d spans began, and these ended:\n%s\nwant:\n%s", len(tr.Started()), strings.Join(paths, "\n"), strings.Join(want, "\n"))
	}
	return byPath
}

func TestWaitAndHoldAreUnderTheCallerAndTheWorkUnderTheHold(t *testing.T) {
	testredis.EachOf(t, []testredis.Kind{testredis.Virtual, testredis.Redis}, func(t *testing.T, s *Server) {
		tr, observed := newTraces(), 0
		c := NewClient(t, s, tr.option, lease.WithObserver(func(lease.Event) { observed++ }))
		bag, err := baggage.Parse("tenant=7")
		Must(t, err)
		tr.in(baggage.ContextWithBaggage(t.Context(), bag), "request", func(ctx context.Context) {
			Must(t, c.Do(ctx, Keys("a"), func(ctx context.Context, outer *lease.Lease) error {
				if baggage.FromContext(ctx).Len() != 1 {
					t.Error("the work lacks the caller's values")
				}
				tr.in(ctx, "query", func(context.Context) {})
				tr.in(outer.Context(), "checkpoint", func(context.Context) {})
				inner, err := c.Acquire(ctx, Keys("b"), lease.WithName("inner"))
				Must(t, err)
				tr.in(inner.Context(), "call", func(context.Context) {})
				return inner.Release()
			}, lease.WithName("outer")))
		})
		Must(t, c.Close())
		const hold = "request > lease.hold outer"
		tr.want(t, "request", "request > lease.wait outer", hold, hold+" > query", hold+" > checkpoint",
			hold+" > lease.wait inner", hold+" > lease.hold inner", hold+" > lease.hold inner > call")
		if observed != 4 {
			t.Errorf("WithObserver heard %d events, want 4", observed)
		}
	})
}

// A gate is a span processor that blocks until its context ends.
type gate struct {
	sdktrace.SpanProcessor
	open context.Context
}

func (g gate) OnStart(context.Context, sdktrace.ReadWriteSpan) { <-g.open.Done() }

func TestStuckTracerDelaysNoLeaseAndItsSpansKeepTheirTimes(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		open, unstick := context.WithCancel(t.Context())
		defer unstick()
		tr := newTraces(sdktrace.WithSpanProcessor(gate{tracetest.NewSpanRecorder(), open}))
		c, rival := NewClient(t, s, tr.option), Hold(t, NewClient(t, s), Keys("a"))
		time.AfterFunc(3*time.Second, func() { _ = rival.Release() })

		var granted time.Time
		began := time.Now()
		Must(t, c.Do(t.Context(), Keys("a", "b"), func(context.Context, *lease.Lease) error {
			granted = time.Now()
			time.Sleep(time.Minute)
			return nil
		}))
		released := time.Now()
		WantLocks(t, s)
		time.Sleep(time.Hour)
		unstick()
		Must(t, c.Close())

		spans := tr.want(t, "lease.wait", "lease.hold")
		for name, want := range map[string][2]time.Time{"lease.wait": {began, granted}, "lease.hold": {granted, released}} {
			if span := spans[name]; !span.StartTime().Equal(want[0]) || !span.EndTime().Equal(want[1]) || attributeOf(span, "lease.key_count") != "2" {
				t.Errorf("%s ran from %v to %v with %v, want %v and 2 keys", name, span.StartTime(), span.EndTime(), span.Attributes(), want)
			}
		}
	})
}

func TestSpansSayHowEachCallEnded(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		tr := newTraces()
		c, proxy := ProxiedClient(t, s, tr.option)
		do := func(ctx context.Context, name string, work func(context.Context, *lease.Lease) error, opts ...lease.Option) {
			_ = c.Do(ctx, Keys(name), work, append(opts, lease.WithName(name))...) // the spans have the result
		}
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		Hold(t, NewClient(t, s), Keys("busy"))

		do(t.Context(), "busy", Nothing, lease.WithWait(time.Second))
		do(ended, "cancelled", Nothing)
		do(t.Context(), "error", nil)
		do(t.Context(), "released", func(context.Context, *lease.Lease) error { return errors.New("the work's own") })
		do(t.Context(), "max_hold", UntilDone, lease.WithMaxHold(time.Second))
		do(t.Context(), "lost", func(ctx context.Context, _ *lease.Lease) error {
			do(t.Context(), "unconfirmed", func(context.Context, *lease.Lease) error { proxy.Cut(); return nil })
			return UntilDone(ctx, nil)
		})
		do(t.Context(), "unavailable", Nothing, lease.NoWait())
		proxy.Heal()
		synctest.Wait()

		want := map[string]codes.Code{}
		for _, name := range []string{"released", "max_hold", "lost", "unconfirmed"} {
			want["lease.wait "+name], want["lease.hold "+name] = codes.Unset, codes.Error
		}
		want["lease.hold released"], want["lease.wait busy"], want["lease.wait cancelled"] = codes.Unset, codes.Unset, codes.Unset
		want["lease.wait error"], want["lease.wait unavailable"] = codes.Error, codes.Error
		spans := tr.want(t, slices.Collect(maps.Keys(want))...)
		for path, span := range spans {
			outcome := attributeOf(span, "lease.name")
			if span.Name() == "lease.wait" && spans["lease.hold "+outcome] != nil {
				outcome = "acquired"
			}
			if attributeOf(span, "lease.outcome") != outcome || span.Status().Code != want[path] {
				t.Errorf("%s has %v and %v, want %s and %v", path, span.Attributes(), span.Status(), outcome, want[path])
			}
			errorType := ""
			if want[path] == codes.Error {
				errorType = strings.Replace(outcome, "error", "_OTHER", 1)
			}
			if got := attributeOf(span, "error.type"); got != errorType {
				t.Errorf("%s has the error.type %q, want %q", path, got, errorType)
			}
		}
		if events := spans["lease.hold lost"].Events(); len(events) == 0 || events[0].Name != "lease.renewal_failed" {
			t.Errorf("the lost lease's span has the events %v", events)
		}
	})
}

func TestDeadlockIsAnErrorAndNotMerelyBusy(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		tr := newTraces()
		c := NewClient(t, s, tr.option)
		nest := func(outer, inner string) <-chan error {
			return Async(func() error {
				return c.Do(t.Context(), Keys(outer), func(ctx context.Context, _ *lease.Lease) error {
					time.Sleep(time.Second)
					return c.Do(ctx, Keys(inner), Nothing)
				})
			})
		}
		first, second := nest("a", "b"), nest("b", "a")
		WantErr(t, errors.Join(Receive(t, first, patience), Receive(t, second, patience)), lease.ErrDeadlock, lease.ErrBusy)
		Must(t, c.Close())
		if !slices.ContainsFunc(tr.Ended(), func(span sdktrace.ReadOnlySpan) bool {
			return attributeOf(span, "lease.outcome") == "deadlock" && span.Status().Code == codes.Error
		}) {
			t.Error("no span reports the deadlock")
		}
	})
}

func TestReclaimIsAnEventOnAHoldThatGoesOn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, s *Server) {
		tr := newTraces()
		c := NewClient(t, s, tr.option)
		l := Hold(t, c, Keys("k"))
		flush(t, s)
		time.Sleep(time.Minute)
		Must(t, errors.Join(l.Release(), c.Close()))

		hold := tr.want(t, "lease.wait", "lease.hold")["lease.hold"]
		if lasted := hold.EndTime().Sub(hold.StartTime()); lasted < time.Minute || attributeOf(hold, "lease.outcome") != "released" {
			t.Errorf("the hold ended after %v with %v", lasted, hold.Attributes())
		}
		if events := hold.Events(); len(events) != 1 || events[0].Name != "lease.reclaimed" {
			t.Errorf("the hold has the events %v", events)
		}
	})
}

func TestUnsafeEvictionHasAnErrorTypeOfItsOwn(t *testing.T) {
	tr := newTraces()
	c := NewClient(t, testredis.Real(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"), tr.option)
	WantErr(t, c.Do(t.Context(), Keys("k"), Nothing), lease.ErrEvicting)
	Must(t, c.Close())
	if wait := tr.want(t, "lease.wait")["lease.wait"]; attributeOf(wait, "error.type") != "evicting" || wait.Status().Code != codes.Error {
		t.Errorf("the wait has %v and %v", wait.Attributes(), wait.Status())
	}
}

func TestGlobalProviderIsTheDefault(t *testing.T) {
	tr := traces{SpanRecorder: tracetest.NewSpanRecorder()}
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(tr.SpanRecorder)))
	option := leaseotel.Instrument(nil, leaseotel.WithTracerProvider(nil), leaseotel.WithMeterProvider(nil))
	otel.SetTracerProvider(noop.NewTracerProvider())

	c := NewClient(t, testredis.Mini(t), option)
	Must(t, errors.Join(c.Do(t.Context(), Keys("k"), Nothing), c.Close()))
	tr.want(t, "lease.wait", "lease.hold")
}
