package recovery

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// mostNamed is how many absent members an error names.
const mostNamed = 3

// Evicting is the error of a grant on a server that may evict any key.
type Evicting struct{ Policy string }

func (e *Evicting) Error() string {
	return fmt.Sprintf("its maxmemory-policy is %q: set that to noeviction, or to a volatile-* policy", e.Policy)
}

// A Pause is the error of a grant during a recovery.
type Pause struct {
	// Over is closed when it is worth trying again.
	Over <-chan struct{}
	// Usual is by when the recovery will have ended, if every member is alive.
	Usual time.Time

	roll    *roll
	awaited []store.Member
}

// pause needs the Member's mutex.
func (r *roll) pause() *Pause {
	if r.recoveryOver == nil {
		r.recoveryOver = make(chan struct{})
	}
	usual := r.seen.Sent.Add(r.seen.Recovery.Least + beat + redialTrips*r.roundTrip)
	return &Pause{Over: r.recoveryOver, Usual: usual, roll: r, awaited: r.seen.Recovery.Awaited}
}

// Latest returns p as it stands now, since members answer one by one.
func (p *Pause) Latest() *Pause {
	r := p.roll
	r.member.mu.Lock()
	defer r.member.mu.Unlock()
	if r.seen.Recovery == nil {
		return p
	}
	return r.pause()
}

func (p *Pause) Error() string {
	const why = "it is new or may have lost data, so grants wait "
	others := slices.DeleteFunc(slices.Clone(p.awaited), func(m store.Member) bool { return m.Name == p.roll.member.name })
	if len(others) == 0 {
		return why + "a moment for holders to reclaim their keys"
	}
	var names []string
	var longest time.Duration
	for _, m := range others {
		names, longest = append(names, store.Printable(m.Owner())), max(longest, m.Left)
	}
	if len(names) > mostNamed {
		names = append(names[:mostNamed], "others")
	}
	return fmt.Sprintf("%sup to %v more for these holders to reclaim their keys: %s", why, longest.Round(100*time.Millisecond), strings.Join(names, ", "))
}
