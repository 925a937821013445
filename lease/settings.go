package lease

import (
	"context"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/retry"
)

const (
	defaultTTL          = 30 * time.Second
	defaultRestartGrace = 30 * time.Second
	minTTL              = 100 * time.Millisecond
	maxTTL              = 24 * time.Hour
)

// settings are what a call's options have set.
type settings struct {
	ttl, wait        time.Duration
	maxHold, minHold time.Duration
	retry            retry.Policy
	owner, name      string
	replicas         int
	permits          int // how many holders of a key it allows; 0 means 1
	voucher          string
	resumes          bool
	setsWait         bool // the call itself has a policy or a wait limit
}

// clientSettings are what a Client's options have set.
type clientSettings struct {
	defaults     settings
	prefix       string
	restartGrace time.Duration // negative if leases are not protected
	logger       *slog.Logger
	observer     func(Event)
	observeCall  func(ctx context.Context, name string) (context.Context, func(Event))

	observeRecoveries func(Event) // for the sake of observeCall
}

func defaultSettings() *clientSettings {
	host, _ := os.Hostname() // the pid alone is still a label
	owner := host + ":" + strconv.Itoa(os.Getpid())
	return &clientSettings{defaults: settings{ttl: defaultTTL, owner: owner}, prefix: store.DefaultPrefix, restartGrace: defaultRestartGrace}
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
	case s.permits < 0:
		return invalid("the number of permits is negative: %d", s.permits)
	case len(s.owner) > store.MaxOwner:
		return invalid("an owner label may have up to %d bytes, not %d", store.MaxOwner, len(s.owner))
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

// newValue draws a fresh token.
func (s *settings) newValue() store.Value { return store.NewValue(s.owner).Allowing(s.permits) }

// claim returns what a lease with these settings writes to its keys.
func (s *settings) claim(v store.Value) store.Claim {
	return store.Claim{Value: v, TTL: s.ttl, Replicas: s.replicas}
}
