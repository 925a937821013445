package line

import (
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// A roster finds waiters: by token, and by the slots that they listen to.
type roster struct {
	epoch   time.Time
	deaf    bool               // the server sends no notices
	byToken map[string]*Waiter // nil once the token is a lease's, whose notice may yet come
	bySlot  map[int]*slot
	waiting int       // how many have been refused, and not left
	changed []*Waiter // whose next turn may have moved
}

// A slot is the waiters that one heartbeat keeps alive.
type slot struct {
	waiters map[*Waiter]store.Presence // the one in which each last checked in, if any
	failing bool                       // its heartbeat does, so each checks in for itself
	gone    []string                   // tokens that the last heartbeat named, and that wait no more

	part      store.Part     // any one key of the slot
	presence  store.Presence // that the latest check-in found
	prolonged bool           // since the last heartbeat, a check-in has renewed a presence that was already there
}

// urge makes w ask at once.
func (r *roster) urge(w *Waiter) {
	w.urged = true
	r.changed = append(r.changed, w)
}

// listen files w under the slots of parts, in place of its former ones.
func (r *roster) listen(w *Waiter, parts []store.Part) {
	for _, part := range w.slots {
		delete(r.bySlot[part.Slot].waiters, w)
	}
	w.slots = parts
	for _, part := range parts {
		if r.bySlot[part.Slot] == nil {
			r.bySlot[part.Slot] = &slot{waiters: map[*Waiter]store.Presence{}}
		}
		r.bySlot[part.Slot].waiters[w] = 0
	}
}

// notePresence records that w has checked in at part.
func (r *roster) notePresence(w *Waiter, part store.Part, presence store.Presence) {
	s := r.bySlot[part.Slot]
	if s == nil || presence == 0 {
		return
	}
	if _, listens := s.waiters[w]; listens {
		s.waiters[w] = presence
		if presence == s.presence {
			s.prolonged = true
		} else {
			s.part, s.presence = store.Part{Keys: []string{part.Keys[0]}, Slot: part.Slot}, presence
		}
	}
}

// rename gives w a token that has no entries, and that no request on its way can touch.
func (r *roster) rename(w *Waiter) {
	delete(r.byToken, w.value.Token())
	w.value = w.want.NewValue()
	w.notice, w.entries, w.checkInAt, w.quiet = store.Notice{}, nil, time.Time{}, false
	r.byToken[w.value.Token()] = w
}
