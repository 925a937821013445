package deadlock

import (
	"strconv"
	"testing"
)

func TestPosterSendsEachChangeOnceAndNoRemovalLate(t *testing.T) {
	waits := make([]Wait, maxNewNotes) // of two notes each
	for i := range waits {
		waits[i] = Wait{ID: strconv.Itoa(i), Keys: [][]byte{[]byte("k")}, Inside: []string{"A"}}
	}
	moved := waits[0]
	moved.Inside = []string{"B"}

	p, beat := NewPoster("p"), int64(0)
	for i, step := range []struct {
		waits          []Wait
		renew, sends   bool
		removed, added int
	}{
		{waits: waits, sends: true, added: maxNewNotes},
		{waits: waits, sends: true, added: maxNewNotes},
		{waits: waits},
		{waits: waits, renew: true, sends: true},
		{waits: []Wait{moved}, sends: true, removed: 2 * maxNewNotes, added: 2},
		{sends: true, removed: 2},
		{renew: true},
	} {
		r := p.Update(step.waits, step.renew)
		if (r != nil) != step.sends {
			t.Fatalf("step %d: sent %v", i, r != nil)
		}
		if r == nil {
			continue
		}
		if beat++; r.Beat != beat || len(r.Remove) != step.removed || len(r.Add) != step.added {
			t.Errorf("step %d: beat %d removes %d notes and adds %d", i, r.Beat, len(r.Remove), len(r.Add))
		}
	}
}
