package leaseotel

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/leasehold/leasehold/lease"
)

// callSpans are one call's wait and hold. They are made from its events, which
// come a little late, and dated back. So a slow tracer keeps no key locked.
type callSpans struct {
	caller context.Context
	tracer trace.Tracer
	name   attribute.KeyValue
	began  time.Time

	starting  sync.Once
	holdBegan time.Time
	holdSpan  trace.Span
}

func newCallSpans(caller context.Context, tracer trace.Tracer, name attribute.KeyValue) *callSpans {
	return &callSpans{caller: caller, tracer: tracer, name: name, began: time.Now()}
}

func (s *callSpans) record(e lease.Event) {
	waitEnded := s.began.Add(e.Waited)
	at := waitEnded.Add(e.Held)
	switch e.Kind {
	case lease.Acquired, lease.Refused:
		wait := s.start("lease.wait", s.began)
		wait.SetAttributes(attemptsKey.Int(e.Attempts))
		end(wait, e, at)
		if e.Kind == lease.Acquired {
			s.hold(waitEnded)
		}
	case lease.RenewalFailed:
		s.hold(waitEnded).AddEvent("lease.renewal_failed", trace.WithTimestamp(at), trace.WithAttributes(attribute.String("exception.message", e.Err.Error())))
	case lease.Reclaimed:
		s.hold(waitEnded).AddEvent("lease.reclaimed", trace.WithTimestamp(at))
	case lease.Released, lease.Lost:
		hold := s.hold(waitEnded)
		if at.Before(s.holdBegan) {
			at = s.holdBegan
		}
		end(hold, e, at)
	}
}

func (s *callSpans) start(name string, at time.Time) trace.Span {
	_, span := s.tracer.Start(s.caller, name, trace.WithTimestamp(at), trace.WithAttributes(s.name))
	return span
}

// hold returns the hold span, which begins when it is first needed: at the
// grant's event, or sooner if the work asks for its span.
func (s *callSpans) hold(from time.Time) trace.Span {
	s.starting.Do(func() {
		s.holdBegan, s.holdSpan = from, noop.Span{} // in case the tracer panics
		s.holdSpan = s.start("lease.hold", from)
	})
	return s.holdSpan
}

func end(span trace.Span, e lease.Event, at time.Time) {
	span.SetAttributes(append(ending(e), keyCountKey.Int(e.KeyCount))...)
	if failed(e) {
		span.SetStatus(codes.Error, e.Err.Error())
	}
	span.End(trace.WithTimestamp(at))
}

func (s *callSpans) workContext() context.Context {
	return &workContext{Context: s.caller, spans: s, onlySpan: trace.ContextWithSpanContext(context.Background(), trace.SpanContext{})}
}

// A workContext is the caller's, with the hold span in place of the caller's span.
type workContext struct {
	context.Context
	spans    *callSpans
	onlySpan context.Context // recognises the key for a span, which package trace does not export
}

func (c *workContext) Value(key any) any {
	if c.onlySpan.Value(key) == nil {
		return c.Context.Value(key)
	}
	return trace.ContextWithSpan(c.onlySpan, c.spans.hold(time.Now())).Value(key)
}
