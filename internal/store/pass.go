package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

// unverified is a script's reply where the server may have lost data that the client
// does not know of. The script has granted nothing, and judged nothing.
const unverified = "unverified"

var errUnverified error = &Failure{Err: errors.New("cannot tell yet whether Redis has lost data"), Effect: NotRun}

// A Guard keeps a client on the rolls, and gives the Store its passes.
type Guard interface {
	// Verify looks anew at the roll of each part's primary, and waits until the client has
	// reclaimed its keys there. With grants, an error also says why there can be none now.
	Verify(ctx context.Context, by time.Time, parts []Part, grants bool) []error
	// Heard must not block.
	Heard(News)
}

// Protect has the server refuse every grant for which g has given no pass. It must
// come before any other use of the Store.
func (s *Store) Protect(g Guard) {
	s.guard, s.subscriber.guard = g, g
	s.conn.RequirePasses(transport.PassArgs{"-", ""})
}

// A Permission is what a pass lets scripts do.
type Permission int

const (
	// MayReclaim puts back forgotten keys. Until that is done, a missing key is no loss.
	MayReclaim Permission = iota
	// MayJudge says that a missing key is lost.
	MayJudge
	// MayGrant also says that it is free.
	MayGrant
)

// GivePass lets requests to r's server do this much, until then.
func (r Roll) GivePass(p Permission, until time.Time) {
	sealed, checked, reclaimsIn := "-", r.checked, int64(0)
	switch p {
	case MayReclaim:
		checked, reclaimsIn = 0, r.Era
	case MayGrant:
		sealed = fmt.Sprint("sealed ", r.Era)
	}
	ledger := "n"
	if r.Eviction.NeedsLedger() {
		ledger = "L"
	}
	details := fmt.Sprint(ledger, " ", checked, r.fence, reclaimsIn, r.heard) // as lua/seal.lua reads them
	r.primary.SetPass(&transport.Pass{Identity: r.identity, Key: r.probeKey, Until: until, Args: transport.PassArgs{sealed, details}})
}

// WithdrawPassBefore takes back the pass that r gave, unless next is from the same primary.
func (r Roll) WithdrawPassBefore(next Roll) {
	if r.Era != 0 && r.primary != next.primary {
		r.primary.SetPass(nil)
	}
}
