package lease

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/mailbox"
	"github.com/leasehold/leasehold/internal/store"
)

// A core is the part of a Client that its calls and leases use.
type core struct {
	server   server
	member   member
	prefix   string
	lobby    *lobby
	heart    *heart
	report   *reporter
	pending  *pending
	recent   *recentReleases // nil if leases are not protected
	releases mailbox.Mailbox // of leases whose context has ended
}

// A member is a [recovery.Member], or else [unprotected].
type member interface {
	Admit(ctx context.Context, by time.Time, key string, ttl time.Duration) error
	Granted(fence int64)
	Overlooked(asked time.Time) bool
	Leave(context.Context)
	Close()
}

// unprotected is the member of a Client with a negative restart grace.
type unprotected struct{}

func (unprotected) Admit(context.Context, time.Time, string, time.Duration) error { return nil }
func (unprotected) Granted(int64)                                                 {}
func (unprotected) Overlooked(time.Time) bool                                     { return false }
func (unprotected) Leave(context.Context)                                         {}
func (unprotected) Close()                                                        {}

// newRelease returns the release, not yet sent, of keys that last for life at most.
func (c *core) newRelease(r store.ReleaseRequest, parts []store.Part, life time.Duration) *resender {
	return newResender(c.pending, releases(c.server, r), parts, life)
}
