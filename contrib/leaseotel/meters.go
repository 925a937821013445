package leaseotel

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/leasehold/leasehold/lease"
)

type meters struct {
	wait, hold                    metric.Float64Histogram
	calls, losses, failedRenewals metric.Int64Counter
	waiting, held                 metric.Int64UpDownCounter

	recovery             metric.Float64Histogram
	recoveries, reclaims metric.Int64Counter
	recovering           metric.Int64UpDownCounter
}

// newMeters returns instruments that can be used even with an error.
func newMeters(from metric.Meter) (*meters, error) {
	var errs error
	seconds := func(name, about string) metric.Float64Histogram {
		// The default buckets are meant for milliseconds.
		buckets := metric.WithExplicitBucketBoundaries(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)
		instrument, err := from.Float64Histogram(name, metric.WithDescription(about), metric.WithUnit("s"), buckets)
		errs = errors.Join(errs, err)
		return instrument
	}
	total := func(name, unit, about string) metric.Int64Counter {
		instrument, err := from.Int64Counter(name, metric.WithDescription(about), metric.WithUnit(unit))
		errs = errors.Join(errs, err)
		return instrument
	}
	level := func(name, unit, about string) metric.Int64UpDownCounter {
		instrument, err := from.Int64UpDownCounter(name, metric.WithDescription(about), metric.WithUnit(unit))
		errs = errors.Join(errs, err)
		return instrument
	}
	m := &meters{
		wait:           seconds("lease.wait.duration", "Time from a call to its grant or refusal."),
		hold:           seconds("lease.hold.duration", "Time from a grant to the release or loss."),
		calls:          total("lease.calls", "{call}", "Calls that were granted or refused."),
		losses:         total("lease.losses", "{lease}", "Leases that were lost."),
		failedRenewals: total("lease.renewal.failures", "{failure}", "Failed renewals, at most one a lease for each third of its TTL."),
		waiting:        level("lease.waiting", "{call}", "Calls that are neither granted nor refused yet."),
		held:           level("lease.held", "{lease}", "Leases held now."),
		recovery:       seconds("lease.recovery.duration", "Time for which a recovery paused grants."),
		recoveries:     total("lease.recoveries", "{recovery}", "Recoveries that began, since Redis was new or may have lost data."),
		reclaims:       total("lease.reclaims", "{lease}", "Leases whose keys Redis had forgotten, and has again."),
		recovering:     level("lease.recovering", "{recovery}", "Recoveries under way now, at most one for each primary."),
	}
	return m, errs
}

func (m *meters) begin(ctx context.Context, name attribute.KeyValue) {
	m.waiting.Add(ctx, 1, labels(name))
}

func (m *meters) record(ctx context.Context, name attribute.KeyValue, e lease.Event) {
	byName, byOutcome := labels(name), labels(append(ending(e), name)...)
	switch e.Kind {
	case lease.Acquired, lease.Refused:
		m.waiting.Add(ctx, -1, byName)
		m.calls.Add(ctx, 1, byOutcome)
		m.wait.Record(ctx, e.Waited.Seconds(), byOutcome)
	case lease.Released, lease.Lost:
		m.held.Add(ctx, -1, byName)
		m.hold.Record(ctx, e.Held.Seconds(), byOutcome)
	}
	switch e.Kind {
	case lease.Acquired:
		m.held.Add(ctx, 1, byName)
		// A series that begins at 1 shows no increase, so an alert would miss the first failure.
		m.losses.Add(ctx, 0, byName)
		m.failedRenewals.Add(ctx, 0, byName)
		m.reclaims.Add(ctx, 0, byName)
		m.recoveries.Add(ctx, 0)
	case lease.Lost:
		m.losses.Add(ctx, 1, byName)
	case lease.RenewalFailed:
		m.failedRenewals.Add(ctx, 1, byName)
	case lease.Reclaimed:
		m.reclaims.Add(ctx, 1, byName)
	}
}

func (m *meters) recordRecovery(e lease.Event) {
	ctx := context.Background() // it belongs to no call
	switch e.Kind {
	case lease.RecoveryBegan:
		m.recoveries.Add(ctx, 1)
		m.recovering.Add(ctx, 1)
	case lease.RecoveryEnded:
		m.recovering.Add(ctx, -1)
		m.recovery.Record(ctx, e.Waited.Seconds())
	}
}

func labels(all ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(all...))
}
