package lease

import (
	"cmp"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/protocol"
	"github.com/leasehold/leasehold/retry"
)

const (
	defaultTTL = 30 * time.Second
	minTTL     = 100 * time.Millisecond
	maxTTL     = 24 * time.Hour
)

// A ClientOption configures a Client.
type ClientOption interface {
	applyToClient(*clientSettings)
}

// An Option configures one call, or, given to [New], sets that Client's
// default. A zero argument changes nothing, so a field left out of a config
// file is harmless.
type Option interface {
	ClientOption
	apply(*settings)
}

type settings struct {
	ttl, wait        time.Duration
	maxHold, minHold time.Duration
	retry            retry.Policy
	owner, name      string
	replicas         int
	setsWait         bool // the call itself has a policy or a wait limit
}

type clientSettings struct {
	settings
	prefix   string
	logger   *slog.Logger
	observer func(Event)
}

type option func(*settings)

func (o option) apply(s *settings)               { o(s) }
func (o option) applyToClient(s *clientSettings) { o(&s.settings) }

type clientOption func(*clientSettings)

func (o clientOption) applyToClient(s *clientSettings) { o(s) }

// WithTTL sets how long the keys outlive a holder that has crashed: from
// 100 ms to 24 h, and 30 s by default. It does not limit the work. At worst
// a lease has 47% of its TTL in which to outlast an outage of Redis.
func WithTTL(d time.Duration) Option {
	return option(func(s *settings) { s.ttl = cmp.Or(d, s.ttl) })
}

// WithRetry sets when to try again while the keys are busy or Redis is
// unavailable. The default is the zero Policy, until the context ends. A
// release wakes the next waiter sooner, at no cost in attempts.
func WithRetry(p retry.Policy) Option {
	return option(func(s *settings) {
		if p != (retry.Policy{}) {
			s.retry, s.setsWait = p, true
		}
	})
}

// NoWait makes one attempt. It is WithRetry(retry.Once()). In an outage even
// that can take seconds, which only [WithWait] or the context limits.
func NoWait() Option { return WithRetry(retry.Once()) }

// WithWait limits the time spent acquiring, I/O included, and not the lease.
// When it passes, the error matches [context.DeadlineExceeded].
func WithWait(d time.Duration) Option {
	return option(func(s *settings) {
		if d != 0 {
			s.wait, s.setsWait = d, true
		}
	})
}

// WithOwner sets the label shown to whoever finds a key busy: up to 256 bytes,
// with no line break. The default is host:pid.
func WithOwner(label string) Option {
	return option(func(s *settings) { s.owner = cmp.Or(label, s.owner) })
}

// WithMaxHold ends the lease with [ErrMaxHold], and stops renewing it, d after
// the grant, so that a hung holder cannot keep its keys for ever.
func WithMaxHold(d time.Duration) Option {
	return option(func(s *settings) { s.maxHold = cmp.Or(d, s.maxHold) })
}

// WithMinHold makes a release sooner than d after the grant leave the keys to
// run out at d, however the work ended. So a job that several hosts start at
// about the same time runs once. A crash leaves only the TTL. It implies
// [NoWait], unless the call itself has [WithRetry] or [WithWait].
func WithMinHold(d time.Duration) Option {
	return option(func(s *settings) { s.minHold = cmp.Or(d, s.minHold) })
}

// WithName labels the call's log lines and events.
func WithName(name string) Option {
	return option(func(s *settings) { s.name = cmp.Or(name, s.name) })
}

// WithReplicas makes a grant or a renewal count only once n replicas have it.
// A grant that falls short is rolled back, and is [ErrUnavailable].
func WithReplicas(n int) Option {
	return option(func(s *settings) { s.replicas = cmp.Or(n, s.replicas) })
}

// WithPrefix sets what goes before each key in Redis. The default is "lease:",
// and here "" means no prefix. Clients exclude each other under equal prefixes.
func WithPrefix(p string) ClientOption {
	return clientOption(func(s *clientSettings) { s.prefix = p })
}

// WithLogger sets where warnings go: failed renewals and releases, losses, and
// denied wake-ups. By default they go nowhere.
func WithLogger(l *slog.Logger) ClientOption {
	return clientOption(func(s *clientSettings) { s.logger = cmp.Or(l, s.logger) })
}

// WithObserver has f called with each [Event], in order, on a goroutine of the
// Client's. A slow or panicking f delays no lease. If it falls 65,536 events
// behind, further ones are dropped. Close waits for it within its 5 s.
func WithObserver(f func(Event)) ClientOption {
	return clientOption(func(s *clientSettings) {
		if f != nil {
			s.observer = f
		}
	})
}

func newClientSettings(opts []ClientOption) (*clientSettings, error) {
	host, _ := os.Hostname() // the pid alone is still a label
	s := &clientSettings{
		settings: settings{ttl: defaultTTL, owner: host + ":" + strconv.Itoa(os.Getpid())},
		prefix:   "lease:",
		logger:   slog.New(slog.DiscardHandler),
	}
	for _, opt := range opts {
		if opt != nil {
			opt.applyToClient(s)
		}
	}
	s.setsWait = false
	return s, s.validate()
}

// with returns the settings for one call, even if they are not valid.
func (s *settings) with(opts []Option) (*settings, error) {
	if len(opts) == 0 {
		return s, nil
	}
	merged := *s
	for _, opt := range opts {
		if opt != nil {
			opt.apply(&merged)
		}
	}
	return &merged, merged.validate()
}

func (s *settings) validate() error {
	switch {
	case s.ttl < minTTL || s.ttl > maxTTL:
		return invalid("a TTL must be from 100ms to 24h, not %v", s.ttl)
	case s.wait < 0:
		return invalid("the wait limit is negative: %v", s.wait)
	case s.maxHold < 0:
		return invalid("the maximum hold is negative: %v", s.maxHold)
	case s.minHold < 0:
		return invalid("the minimum hold is negative: %v", s.minHold)
	case s.replicas < 0:
		return invalid("the number of replicas is negative: %d", s.replicas)
	case len(s.owner) > protocol.MaxOwner:
		return invalid("an owner label may have up to %d bytes, not %d", protocol.MaxOwner, len(s.owner))
	case strings.ContainsAny(s.owner, "\r\n"):
		return invalid("an owner label may have no line break: %q", s.owner)
	}
	if err := s.retry.Validate(); err != nil {
		return invalid("%w", err)
	}
	return nil
}

func (s *settings) policy() retry.Policy {
	if s.minHold > 0 && !s.setsWait {
		return retry.Once()
	}
	return s.retry
}
