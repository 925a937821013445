package recovery

import (
	"fmt"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// mostNamed is how many absent members an error names.
const mostNamed = 3

// A Pause is the error of a grant during a recovery.
type Pause struct {
	// Over is closed when it is worth trying again.
	Over <-chan struct{}
	// Overdue is closed once the recovery has outlasted the shortest, for another member's sake.
	Overdue <-chan struct{}

	// Latest returns the Pause as it stands now, since members answer one by one.
	Latest func() *Pause

	absent []store.Member
}

// waiters are the callers that a recovery holds up.
type waiters struct {
	over, overdue chan struct{}
	isOverdue     bool
}

func (p *Pause) Error() string {
	const why = "it is new or may have lost data, so grants wait "
	if len(p.absent) == 0 {
		return why + "a moment for holders to reclaim their keys"
	}
	var names []string
	var longest time.Duration
	for _, m := range p.absent {
		names, longest = append(names, store.Printable(m.Owner())), max(longest, m.Left)
	}
	if len(names) > mostNamed {
		names = append(names[:mostNamed], "others")
	}
	return fmt.Sprintf("%sup to %v more for these holders to reclaim their keys: %s", why, longest.Round(100*time.Millisecond), strings.Join(names, ", "))
}
