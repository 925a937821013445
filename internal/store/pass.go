package store

import (
	"fmt"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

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
