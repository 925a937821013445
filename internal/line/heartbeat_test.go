package line

import (
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

func TestCrowdThatCameAtOnceChecksInOverManySeconds(t *testing.T) {
	const crowd = 3000
	now, parts := time.Unix(1e9, 0), []store.Part{{Keys: []string{"k"}}}
	r := NewRoom(now)
	var waiters []*Waiter
	for range crowd {
		w := r.Enter(Want{Parts: parts, KeyCount: 1, NewValue: func() store.Value { return store.NewValue("") }}, now)
		r.Next(w, now, Turn{})
		r.Refused(w, now, []store.Holder{heldBy("k", "x")}, store.Standing{Ticket: 1, Presence: 1})
		waiters = append(waiters, w)
	}
	bySecond := map[time.Duration]int{}
	for _, w := range waiters {
		bySecond[r.Due(w, now.Add(time.Hour)).Sub(now)]++
	}
	for after, n := range bySecond {
		if after%time.Second != 0 || after < longestCover/2 || after > longestCover || n > crowd/10 {
			t.Errorf("%d check in after %v", n, after)
		}
	}
}
