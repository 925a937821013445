package lease

import (
	"cmp"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/protocol"
)

const (
	// reserveAfter is how many holders may overtake a batch before it queues on
	// all its keys. Doing so at once would leave most keys idle; never doing so
	// starves big batches.
	reserveAfter = 8

	// bargerPoll is for a caller that ignores reservations. A release may wake
	// only the waiter that it would go before.
	bargerPoll = 100 * time.Millisecond

	// leavePatience bounds the wait for a waiter's entries to be removed. They
	// lapse by themselves.
	leavePatience = time.Second
)

// A waiter is an acquisition's place in the wait queue. The queue decides only
// who goes first: if any of this goes wrong, a caller is served late or out of
// turn, and the keys still have one holder.
//
// A waiter queues on the one key that last blocked it, and keeps its ticket as
// it moves. After reserveAfter holders it queues on every key.
type waiter struct {
	parts  []protocol.Part
	ticket protocol.Ticket
	woken  <-chan struct{}

	blocker    position // the key that last kept it out
	queuedOn   position
	unsure     []protocol.Part // keys where a lost reply may have left or removed its entry
	everywhere bool            // it has entries on all its keys
	reserveDue bool            // it should have, and the next check-in sees to it
	overtakers []string

	refreshAt time.Time // when its entries need keeping alive
	checkInAt time.Time
}

// A position picks out one of a waiter's keys. The zero position picks none.
type position struct {
	part, key int
	set       bool
}

func newWaiter(conn *protocol.Conn, parts []protocol.Part) *waiter {
	w := &waiter{parts: parts}
	w.ticket, w.woken = conn.Enrol()
	return w
}

func (w *waiter) isBlocked() bool { return w != nil && w.blocker.set }

func (w *waiter) isBatch() bool { return len(w.parts) > 1 || len(w.parts[0].Keys) > 1 }

func (w *waiter) keyAt(p position) protocol.Part { return w.parts[p.part].Only(p.key) }

func (w *waiter) find(key string) position {
	for i, part := range w.parts {
		if j := slices.Index(part.Keys, key); j >= 0 {
			return position{part: i, key: j, set: true}
		}
	}
	return position{}
}

// forgetWakeUp comes before each request: the reply will be newer than the hint.
func (w *waiter) forgetWakeUp() {
	select {
	case <-w.woken:
	default:
	}
}

// place says what a take should do about the queue. A batch of one part joins,
// moves and leaves within its take. Others do so by separate operations.
func (a *acquisition) place() protocol.Place {
	p := protocol.Place{Barge: a.barges()}
	w := a.waiter
	if w == nil {
		return p
	}
	p.Ticket = w.ticket
	switch {
	case len(w.parts) > 1:
	case w.everywhere || w.unsure != nil:
		p.At = protocol.Everywhere
	case w.queuedOn.set: // a single key has nowhere to move to
		p.Join, p.At = w.isBatch(), w.queuedOn.key+1
	default:
		p.Join = true
	}
	return p
}

func (w *waiter) afterTake(f *protocol.Flight, holders []protocol.Holder, barging bool) {
	w.absorb(f)
	if holders != nil {
		w.blockedBy(holders[0], barging)
	}
}

// absorb records what the operations that have ended did to the queue.
func (w *waiter) absorb(f *protocol.Flight) {
	if f == nil {
		return
	}
	for i := range f.Ops {
		op := &f.Ops[i]
		if !op.Ended() || op.Err != nil {
			switch {
			case op.Verb == protocol.Leave:
				w.unsure = append(w.unsure, op.Part)
			case op.Place.At != protocol.Nowhere: // an entry under a ticket never received simply lapses
				w.unsure = []protocol.Part{op.Part}
			}
			continue
		}
		w.ticket = cmp.Or(op.Ticket, w.ticket)
		switch {
		case op.Fence > 0 && op.Place.At != protocol.Nowhere:
			w.queuedOn, w.everywhere, w.unsure = position{}, false, nil
		case op.Fence == 0 && op.Place.Join:
			w.queuedOn, w.refreshAt = w.find(op.Holders[0].Key), time.Now().Add(protocol.CheckInEvery)
		}
	}
}

// blockedBy counts a refusal, and sets the time of the next check-in.
func (w *waiter) blockedBy(h protocol.Holder, barging bool) {
	if !w.blocker.set || w.keyAt(w.blocker).Keys[0] != h.Key {
		w.blocker = w.find(h.Key)
	}
	if w.isBatch() && h.ReservedBy == "" && len(w.overtakers) < reserveAfter {
		if who := cmp.Or(h.Token, h.Key); !slices.Contains(w.overtakers, who) {
			w.overtakers = append(w.overtakers, who)
		}
	}
	if len(w.overtakers) == reserveAfter && !w.everywhere && w.ticket.Stamped() {
		w.reserveDue = true
	}

	now := time.Now()
	switch {
	case w.reserveDue || !w.everywhere && (w.unsure != nil || w.queuedOn != w.blocker):
		w.checkInAt = now
	case h.TTL >= 0 && h.TTL < protocol.CheckInEvery: // nobody announces an expiry
		w.checkInAt = earlier(w.refreshAt, now.Add(h.TTL+time.Millisecond))
	default:
		w.checkInAt = w.refreshAt
	}
	if barging {
		w.checkInAt = earlier(w.checkInAt, now.Add(bargerPoll))
	}
}

// checkIn puts the waiter's entries where they belong, keeps them alive, and
// reports who is in the way. An empty outcome means that a take may succeed.
func (a *acquisition) checkIn() outcome {
	w, now := a.waiter, time.Now()
	reserving := w.reserveDue
	place := protocol.Place{Ticket: w.ticket, Barge: a.barges()}
	ops := w.checkInOps(place, now)
	w.checkInAt = now.Add(protocol.CheckInEvery)

	f, out := a.exchange(ops, now)
	w.absorb(f)
	if out.err != nil {
		return out
	}
	w.reserveDue = false
	for i := range f.Ops {
		if f.Ops[i].Lapsed && w.everywhere && !reserving {
			w.reserveDue = true
		}
	}
	if out.holders == nil {
		return out
	}
	w.blockedBy(out.holders[0], place.Barge)
	if len(w.parts) == 1 && a.last.holders != nil && a.last.holders[0].Key == out.holders[0].Key {
		a.last.holders[0] = out.holders[0] // the last take named them all
		return a.last
	}
	return outcome{holders: out.holders[:1]}
}

func (w *waiter) checkInOps(place protocol.Place, now time.Time) []protocol.Op {
	wait := protocol.Request{Verb: protocol.Wait, Place: place}
	parts := []protocol.Part{w.keyAt(w.blocker)}
	var leave []protocol.Op
	switch {
	case w.reserveDue:
		parts, w.everywhere = append(parts, w.parts...), true
	case w.everywhere && now.Before(w.refreshAt):
		return protocol.Ops(wait, parts...)
	case w.everywhere: // a ticket is kept alive once in each slot
		seen := map[int]bool{parts[0].Slot: true}
		for _, part := range w.parts {
			if !seen[part.Slot] {
				seen[part.Slot], parts = true, append(parts, part.Only(0))
			}
		}
	default:
		if w.queuedOn == w.blocker {
			w.queuedOn = position{} // no need to leave it
		}
		leave, w.unsure = w.leaveOps(), nil
	}
	w.queuedOn, w.refreshAt = w.blocker, now.Add(protocol.CheckInEvery)
	return append(leave, protocol.Ops(wait, parts...)...)
}

// leaveQueue removes the waiter's entries, so that nobody waits for them to lapse.
func (a *acquisition) leaveQueue() {
	client, w, stray := a.client, a.waiter, a.stray
	client.conn.Dismiss(w.ticket)
	deadline := time.Now().Add(leavePatience)

	if stray != nil && a.ctx.Err() != nil { // it may yet join, or come back with a ticket
		client.inBackground(func() {
			client.await(stray.Landed(), client.closed, deadline)
			w.absorb(stray)
			client.await(client.conn.Send(w.leaveOps()).Landed(), client.closed, time.Now().Add(leavePatience))
		})
		return
	}
	ops := w.leaveOps()
	if len(ops) == 0 {
		return
	}
	f := client.conn.Send(ops)
	// A caller that gives up and asks again must not find itself in the way.
	if a.granted || !client.await(f.Landed(), a.ctx.Done(), deadline) {
		client.inBackground(func() { client.await(f.Landed(), client.closed, deadline) })
	}
}

func (w *waiter) leaveOps() []protocol.Op {
	parts := w.unsure
	switch {
	case !w.ticket.Stamped():
		return nil
	case w.everywhere:
		parts = w.parts
	case w.queuedOn.set:
		parts = append(slices.Clip(parts), w.keyAt(w.queuedOn))
	}
	return protocol.Ops(protocol.Request{Verb: protocol.Leave, Place: protocol.Place{Ticket: w.ticket}}, parts...)
}
