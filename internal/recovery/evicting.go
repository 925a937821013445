package recovery

import "fmt"

// Evicting is the error of a grant on a server that may evict any key.
type Evicting struct{ Policy string }

func (e *Evicting) Error() string {
	return fmt.Sprintf("its maxmemory-policy is %q: set that to noeviction, or to a volatile-* policy", e.Policy)
}
