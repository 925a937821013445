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

// A Pause is the error of a grant during a recovery.
type Pause struct {
	// Over is closed when it is worth trying again.
	Over <-chan struct{}
	// Overdue is closed once the recovery has outlasted the shortest, for another member's sake.
	Overdue <-chan struct{}

	roll   *roll
	absent []store.Member
}

// waiters are the callers that a recovery holds up.
type waiters struct {
	over, overdue chan struct{}
	isOverdue     bool
}

// pause needs the Member's mutex, as do the roll's other methods here.
func (r *roll) pause() *Pause {
	if r.waiters == nil {
		r.waiters = &waiters{over: make(chan struct{}), overdue: make(chan struct{})}
		r.noteIfOverdue()
	}
	return &Pause{Over: r.waiters.over, Overdue: r.waiters.overdue, roll: r, absent: r.absent()}
}

func (r *roll) absent() []store.Member {
	return slices.DeleteFunc(slices.Clone(r.seen.Recovery.Awaited), func(m store.Member) bool { return m.Name == r.member.name })
}

// noteIfOverdue allows a beat for the last members to answer.
func (r *roll) noteIfOverdue() {
	w, recovery := r.waiters, r.seen.Recovery
	if w != nil && !w.isOverdue && recovery != nil && recovery.Least <= -beat && len(r.absent()) > 0 {
		w.isOverdue = true
		close(w.overdue)
	}
}

// releaseWaiters has them try again.
func (r *roll) releaseWaiters() {
	if r.waiters != nil {
		close(r.waiters.over)
		r.waiters = nil
	}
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
