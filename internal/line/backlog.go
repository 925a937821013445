package line

import (
	"container/list"
	"math"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

const (
	// alikeInLine is how many callers of DoSome with the same candidates stand in line, for each [MaxCandidates].
	alikeInLine = 4

	// A batch over several slots tries them all whenever it is woken. Once a Room's batches have
	// been refused so often between two heartbeats, only a few stand in line.
	mostRefusals = 70
	spreadInLine = 2
	unlimited    = math.MaxInt
)

// A backlog is callers for whom standing in line is costly. Only the oldest can be
// next, so a few stand there, and the rest are held back and send nothing.
type backlog struct {
	limit    int
	inLine   map[*Waiter]struct{}
	heldBack list.List // of *Waiter, oldest first
}

// backlogs has a Room's backlogs. A caller is in one from its first refusal, or earlier if that is limited.
type backlogs struct {
	alike    map[uint64]*backlog // of DoSome, by likeness
	spread   backlog             // of small batches over several slots
	wanted   map[string]int      // how many of those want each key
	refusals int                 // of those, since the last heartbeat
	moving   bool                // since then one of them has been granted its keys, or refused again
	letGo    []*Waiter           // no longer held back, and not yet told
	members  map[*Waiter]*list.Element
}

func newBacklogs() backlogs {
	return backlogs{
		alike: map[uint64]*backlog{}, spread: backlog{limit: unlimited, inLine: map[*Waiter]struct{}{}},
		wanted: map[string]int{}, members: map[*Waiter]*list.Element{},
	}
}

func (bs *backlogs) has(w *Waiter) bool {
	_, member := bs.members[w]
	return member
}

func (bs *backlogs) holdsBack(w *Waiter) bool { return bs.members[w] != nil }

// of returns w's backlog, if there is one.
func (bs *backlogs) of(w *Waiter) *backlog {
	if w.want.spread() {
		return &bs.spread
	}
	return bs.alike[w.want.Likeness]
}

// admit comes before a caller's first take, and again with its refusal. It returns who is in the way of one that is held back.
func (bs *backlogs) admit(w *Waiter) []store.Holder {
	b := bs.of(w)
	if b == nil || b.limit == unlimited || bs.has(w) {
		return nil
	}
	holders := bs.inTheWay(w, b)
	if holders != nil || b == &bs.spread && bs.sharedKey(w) != nil {
		bs.join(w, holders != nil)
	}
	return holders
}

func (bs *backlogs) inTheWay(w *Waiter, b *backlog) []store.Holder {
	if len(b.inLine) < b.limit {
		return nil
	}
	if b != &bs.spread {
		for other := range b.inLine {
			return other.holders
		}
	}
	return bs.sharedKey(w)
}

// sharedKey returns, as reserved, a key of w's that an earlier batch wants.
func (bs *backlogs) sharedKey(w *Waiter) []store.Holder {
	for _, part := range w.want.Parts {
		if i := slices.IndexFunc(part.Keys, func(key string) bool { return bs.wanted[key] > 0 }); i >= 0 {
			return []store.Holder{{Key: part.Keys[i], Slot: part.Slot, ReservedBy: "this client"}}
		}
	}
	return nil
}

// join comes as a caller is first kept out.
func (bs *backlogs) join(w *Waiter, heldBack bool) {
	b := bs.of(w)
	if b == nil && w.want.Likeness != 0 {
		b = &backlog{limit: alikeInLine * ((w.want.KeyCount-1)/MaxCandidates + 1), inLine: map[*Waiter]struct{}{}}
		bs.alike[w.want.Likeness] = b
	}
	switch {
	case b == nil:
		return
	case heldBack:
		bs.members[w] = b.heldBack.PushBack(w)
	default:
		bs.members[w], b.inLine[w] = nil, struct{}{}
	}
	bs.countKeys(w, 1)
}

func (bs *backlogs) leave(w *Waiter, now time.Time) {
	seat, member := bs.members[w]
	if !member {
		return
	}
	b := bs.of(w)
	if seat != nil {
		b.heldBack.Remove(seat)
	}
	delete(b.inLine, w)
	delete(bs.members, w)
	bs.countKeys(w, -1)
	bs.fill(b, b.limit, now)
	if len(b.inLine) == 0 && b != &bs.spread {
		delete(bs.alike, w.want.Likeness)
	}
}

func (bs *backlogs) countKeys(w *Waiter, change int) {
	if !w.want.spread() {
		return
	}
	for _, part := range w.want.Parts {
		for _, key := range part.Keys {
			if bs.wanted[key] += change; bs.wanted[key] == 0 {
				delete(bs.wanted, key)
			}
		}
	}
}

// fill lets callers into line until it has so many: first the oldest that still have time to use a turn.
func (bs *backlogs) fill(b *backlog, inLine int, now time.Time) {
	for len(b.inLine) < inLine && b.heldBack.Len() > 0 {
		next := b.heldBack.Front()
		for inLine != unlimited && next.Next() != nil && next.Value.(*Waiter).inLastQuarter(now) {
			next = next.Next()
		}
		w := b.heldBack.Remove(next).(*Waiter)
		bs.members[w], b.inLine[w] = nil, struct{}{}
		w.lateFrom = time.Time{} // it would step back again and again
		bs.letGo = append(bs.letGo, w)
	}
}

// letAllGo is for an outage, of which each caller must learn for itself.
func (bs *backlogs) letAllGo(w *Waiter, now time.Time) {
	if b := bs.of(w); b != nil {
		bs.fill(b, unlimited, now)
	}
}

func (bs *backlogs) refused(w *Waiter) {
	if !bs.has(w) {
		bs.join(w, false)
	}
	if w.want.spread() {
		bs.moving = bs.moving || w.blocked
		if bs.refusals++; bs.refusals > mostRefusals && bs.spread.limit == unlimited {
			bs.spread.limit = spreadInLine
		}
	}
}

// granted comes before leave. A caller of DoSome that found a key as soon as it was let go
// shows that keys are idle, so two follow it.
func (bs *backlogs) granted(w *Waiter, now time.Time) {
	switch b := bs.of(w); {
	case !bs.has(w):
	case w.want.spread():
		bs.moving = true
	case !w.blocked:
		bs.fill(b, len(b.inLine)+2, now)
	}
}

// review comes with each heartbeat. Batches that are still in line may be stuck, so they no longer
// count. If all are, they cost nothing, and nobody need be held back.
func (bs *backlogs) review(now time.Time) {
	b := &bs.spread
	switch {
	case !bs.moving:
		b.limit = unlimited
	case bs.refusals > mostRefusals:
		b.limit = max(b.limit/2, spreadInLine)
	case b.heldBack.Len() == 0:
		b.limit = unlimited
	default:
		b.limit += b.limit / 2
	}
	bs.refusals, bs.moving = 0, false
	clear(b.inLine)
	bs.fill(b, b.limit, now)
}
