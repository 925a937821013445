package line

import (
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// A spreadRoom has batches of two keys, each in a slot of its own.
type spreadRoom struct {
	*Room
	now time.Time
}

// arrive refuses a new batch's first take, and reports whether it was held back instead.
func (r spreadRoom) arrive(first, second string) (w *Waiter, heldBack bool) {
	w = r.Enter(Want{
		Parts: []store.Part{{Keys: []string{first}, Slot: 1}, {Keys: []string{second}, Slot: 2}}, KeyCount: 2,
		NewValue: func() store.Value { return store.NewValue("") },
	}, r.now)
	if _, heldBack = r.Next(w, r.now, Turn{}).(Stay); !heldBack {
		r.refuse(w)
	}
	return w, heldBack
}

func (r spreadRoom) refuse(w *Waiter) {
	r.Refused(w, r.now, []store.Holder{heldBy(w.want.Parts[0].Keys[0], "x")}, store.Standing{})
}

// newThrashingRoom has two batches that have been refused again and again, and those that are held back behind them.
func newThrashingRoom(t *testing.T, behind int) (r spreadRoom, inLine, held []*Waiter) {
	r.now = time.Unix(1e9, 0)
	r.Room = NewRoom(r.now)
	for range spreadInLine {
		w, _ := r.arrive("a", "b")
		inLine = append(inLine, w)
	}
	for range mostRefusals {
		r.refuse(inLine[0])
	}
	for range behind {
		w, heldBack := r.arrive("c", "b")
		if !heldBack {
			t.Fatal("a batch that shares a key is not held back")
		}
		held = append(held, w)
	}
	return r, inLine, held
}

func (r spreadRoom) wantHeldBack(t *testing.T, waiters []*Waiter, from int) {
	t.Helper()
	r.Changed()
	for i, w := range waiters {
		if asleep := !r.Due(w, r.now.Add(time.Hour)).IsZero(); asleep != (i >= from) {
			t.Fatalf("batch %d sleeps: %v", i, asleep)
		}
	}
}

func TestSpreadBatchesAreNotHeldBackWhileRefusalsAreFew(t *testing.T) {
	r := spreadRoom{Room: NewRoom(time.Time{})}
	for i := range mostRefusals {
		if _, heldBack := r.arrive("a", "b"); heldBack {
			t.Fatalf("batch %d is held back", i)
		}
	}
}

func TestSpreadBatchThatSharesNoKeyIsNotHeldBack(t *testing.T) {
	r, _, _ := newThrashingRoom(t, 1)
	if _, heldBack := r.arrive("x", "y"); heldBack {
		t.Error("it is held back")
	}
}

func TestSpreadBatchesAreLetInOldestFirstAndAllIfNothingMoves(t *testing.T) {
	r, inLine, held := newThrashingRoom(t, 20)
	r.Granted(inLine[0], r.now)
	r.wantHeldBack(t, held, 1)
	r.Heartbeats(r.now) // those in line may be stuck, so as many more join them
	r.wantHeldBack(t, held, 1+spreadInLine)
	r.Heartbeats(r.now)
	r.wantHeldBack(t, held, len(held))

	for _, w := range append(held, inLine[1]) {
		r.GaveUp(w, r.now)
	}
	if left := len(r.backlogs.members) + len(r.backlogs.wanted) + len(r.backlogs.spread.inLine) + r.waiting; left != 0 {
		t.Errorf("%d records are left", left)
	}
}
