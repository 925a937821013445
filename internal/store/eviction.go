package store

import "strings"

// An Eviction is what a server does when it is full. The zero value is for one that does not say.
type Eviction struct {
	Policy    string // its maxmemory-policy
	Unlimited bool   // it has no maxmemory, and so is never full
}

func evictionFrom(info map[string]string) Eviction {
	return Eviction{Policy: info["maxmemory_policy"], Unlimited: info["maxmemory"] == "0"}
}

// NeedsLedger reports whether a lock's key may be evicted.
func (e Eviction) NeedsLedger() bool { return !e.Unlimited && e.Policy != "noeviction" }

// Unsafe reports whether the ledger is known to be evicted too.
func (e Eviction) Unsafe() bool {
	return e.NeedsLedger() && e.Policy != "" && !strings.HasPrefix(e.Policy, "volatile-")
}
