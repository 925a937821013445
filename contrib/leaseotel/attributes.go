package leaseotel

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"

	"github.com/leasehold/leasehold/lease"
)

const (
	nameKey      = attribute.Key("lease.name")
	outcomeKey   = attribute.Key("lease.outcome")
	keyCountKey  = attribute.Key("lease.key_count")
	attemptsKey  = attribute.Key("lease.attempts")
	errorTypeKey = attribute.Key("error.type")
)

// These refusals are part of normal use, and so no span's error.
const (
	busy      = "busy"
	cancelled = "cancelled"
)

// otherError is the outcome of a refusal that has no name of its own.
const otherError = "error"

// failed reports whether e ends a wait or a hold with an error.
func failed(e lease.Event) bool {
	how := outcome(e)
	return e.Err != nil && how != busy && how != cancelled
}

// ending describes how the wait or the hold that e ends went. As OpenTelemetry's
// conventions ask, only a failure has an error.type.
func ending(e lease.Event) []attribute.KeyValue {
	how := outcome(e)
	switch {
	case !failed(e):
		return []attribute.KeyValue{outcomeKey.String(how)}
	case how == otherError:
		return []attribute.KeyValue{outcomeKey.String(how), errorTypeKey.String("_OTHER")}
	}
	return []attribute.KeyValue{outcomeKey.String(how), errorTypeKey.String(how)}
}

// outcome says how the wait or the hold that e ends went.
func outcome(e lease.Event) string {
	switch {
	case e.Kind == lease.Refused:
		return refusal(e.Err)
	case e.Kind == lease.Released && e.Err != nil:
		return "unconfirmed"
	case errors.Is(e.Err, lease.ErrMaxHold):
		return "max_hold"
	}
	return e.Kind.String()
}

// refusal prefers what a call was waiting for to what ended the wait.
func refusal(err error) string {
	switch {
	case errors.Is(err, lease.ErrDeadlock):
		return "deadlock"
	case errors.Is(err, lease.ErrBusy):
		return busy
	case errors.Is(err, lease.ErrUnavailable):
		return "unavailable"
	case errors.Is(err, lease.ErrEvicting):
		return "evicting"
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, lease.ErrClosed):
		return cancelled
	}
	return otherError
}
