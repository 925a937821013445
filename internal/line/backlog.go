package line

import "time"

// inLineEach is how many of a backlog's callers stand in line, for each [MaxCandidates] candidates.
const inLineEach = 4

// isFull reports whether enough callers like w stand in line.
func (b *backlog) isFull(w *Waiter) bool {
	return b.inLine >= inLineEach*((w.want.KeyCount-1)/MaxCandidates+1)
}

// holdBack reports whether w, which is in no line, must wait for one of those that are to leave.
func (r *roster) holdBack(w *Waiter) bool {
	b := r.backlogs[w.want.Likeness]
	if b == nil || !b.isFull(w) {
		return false
	}
	w.heldBack, w.holders = b.heldBack.PushBack(w), b.holders
	return true
}

// joinBacklog comes after a caller's first refusal.
func (r *roster) joinBacklog(w *Waiter) {
	if w.want.Likeness == 0 || r.holdBack(w) {
		return
	}
	if r.backlogs[w.want.Likeness] == nil {
		r.backlogs[w.want.Likeness] = &backlog{}
	}
	b := r.backlogs[w.want.Likeness]
	b.inLine++
	b.holders = w.holders
}

// leaveBacklog gives w's place in line to the oldest that still has time to use it.
func (r *roster) leaveBacklog(w *Waiter, now time.Time) {
	b := r.backlogs[w.want.Likeness]
	switch {
	case b == nil || !w.blocked:
		return
	case w.heldBack != nil:
		b.heldBack.Remove(w.heldBack)
		return
	}
	b.inLine--
	b.holders = w.holders
	if b.isFull(w) { // an outage has let everyone in
		return
	}
	next := b.heldBack.Front()
	for next != nil && next.Next() != nil && next.Value.(*Waiter).isLate(now) {
		next = next.Next()
	}
	if next != nil {
		r.letIn(b, next.Value.(*Waiter))
	} else if b.inLine == 0 {
		delete(r.backlogs, w.want.Likeness)
	}
}

// letAllIn is for an outage, of which each caller must learn for itself.
func (r *roster) letAllIn(w *Waiter) {
	for b := r.backlogs[w.want.Likeness]; b != nil && b.heldBack.Len() > 0; {
		r.letIn(b, b.heldBack.Front().Value.(*Waiter))
	}
}

func (r *roster) letIn(b *backlog, w *Waiter) {
	b.heldBack.Remove(w.heldBack)
	w.heldBack = nil
	b.inLine++
	r.urge(w)
}
