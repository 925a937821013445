package lease

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/line"
)

// A request is what a call asks for.
type request struct {
	*settings
	keyList // DoSome reaches its keys as it goes, and has them all once it has been refused
	core    *core
	limit   int    // for DoSome: any so many of the keys will do. 0 means all of them.
	outer   *Lease // the lease that the caller's context comes from
	began   time.Time

	// For DoSome.
	lines   []string // the candidates that it stands in line for
	rota    *rota    // set while a poll of a long list can stand in for a whole pass
	avoided []*Lease // if it shares: the enclosing leases whose keys it leaves out
}

// setKeys checks the caller's keys, and reaches as many as the call needs to begin.
func (r *request) setKeys(keys []string) (err error) {
	if r.keyList, err = newKeyList(keys); err != nil {
		return err
	}
	r.limit, err = r.fit(r.limit, r.core.prefix)
	return err
}

// A turn is one attempt.
type turn struct {
	line.Turn
	outageEnds time.Time // set while attempts fail: nothing is awaited beyond it
}

// A method is one way to get a request's keys: [taking], [waiting] or [resuming].
type method interface {
	// attempt returns a grant, or a *refusal, or another error.
	attempt(ctx context.Context, t turn) (*grant, error)
	// covered reports whether the Client asks on this caller's behalf, in a turn that its policy does or does not count.
	covered(counted bool) bool
	// pause returns once there is a reason to try again, at the latest at limit or when ctx ends.
	pause(ctx context.Context, limit time.Time)
	// finish cleans up, after the last attempt.
	finish(ctx context.Context, granted bool)
}
