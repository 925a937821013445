package lease

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/leasehold/leasehold/internal/excerpt"
	"github.com/leasehold/leasehold/internal/mailbox"
)

// callbackBacklog is how far a logger or an observer may fall behind.
const callbackBacklog = 65536

// A reporter passes events to observers and warnings to the logger, and waits for neither.
type reporter struct {
	logger *slog.Logger
	logs   mailbox.Mailbox

	everyCall []observer // from WithObserver
	events    mailbox.Mailbox

	// The mailbox for WithCallObserver sheds load by whole calls, so that a count of
	// those that are open never drifts. So it has no capacity, and is never closed.
	observeCall func(ctx context.Context, name string) (context.Context, func(Event))
	callEvents  mailbox.Mailbox

	ofRecoveries []observer
}

// An observer hears a call's events, through its mailbox.
type observer struct {
	hear    func(Event)
	mailbox *mailbox.Mailbox
}

func newReporter(s *clientSettings) *reporter {
	r := &reporter{
		logger: s.logger, logs: mailbox.Mailbox{Workers: 1, Capacity: callbackBacklog},
		events:      mailbox.Mailbox{Workers: 1, Capacity: callbackBacklog},
		observeCall: s.observeCall, callEvents: mailbox.Mailbox{Workers: 1},
	}
	if s.observer != nil {
		r.everyCall = []observer{{s.observer, &r.events}}
	}
	r.ofRecoveries = r.everyCall
	if s.observeRecoveries != nil {
		r.ofRecoveries = append(slices.Clip(r.everyCall), observer{s.observeRecoveries, &r.callEvents})
	}
	return r
}

// begin returns the observers of a new call, and the values for its work if those are not the caller's.
func (r *reporter) begin(ctx context.Context, name string) (observers []observer, values context.Context) {
	observers = r.everyCall
	if r.observeCall == nil || ctx == nil || r.callEvents.Backlog() >= callbackBacklog {
		return observers, nil
	}
	defer r.survivePanic(name)
	values, hear := r.observeCall(ctx, name)
	if hear != nil {
		observers = append(slices.Clip(observers), observer{hear, &r.callEvents})
	}
	return observers, values
}

func (r *reporter) tell(observers []observer, e Event) {
	for _, o := range observers {
		if e.Kind == RenewalFailed && o.mailbox.Backlog() >= callbackBacklog {
			continue // a call can have any number of these
		}
		o.mailbox.Post(func() {
			defer r.survivePanic(e.Name)
			o.hear(e)
		})
	}
}

func (r *reporter) survivePanic(name string) {
	if p := recover(); p != nil {
		r.warn("lease observer panicked", name, errors.New(excerpt.Of(fmt.Sprint(p))))
	}
}

func (r *reporter) warn(msg, name string, err error) {
	if r.logger == nil {
		return
	}
	r.logs.Post(func() {
		defer func() { _ = recover() }() // there is nowhere left to report it
		logger := r.logger
		if name != "" {
			logger = logger.With(slog.String("name", name))
		}
		logger.Warn(msg, slog.String("error", err.Error()))
	})
}

// close lets the observers and the logger catch up, until giveUp is closed.
func (r *reporter) close(giveUp <-chan struct{}) {
	r.events.Close(giveUp)
	r.callEvents.Flush(giveUp)
	r.logs.Close(giveUp)
}
