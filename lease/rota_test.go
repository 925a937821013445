package lease

import (
	"slices"
	"strconv"
	"testing"
	"time"
)

func numbered(stem string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = stem + strconv.Itoa(i)
	}
	return keys
}

func TestARotaCoversEveryCandidateInItsTimeUnderAnyPolicy(t *testing.T) {
	for _, n := range []int{polledWhole + 1, 4000, 12_345} {
		for _, rate := range []int{cheapPollRate, costlyPollRate} {
			for _, delay := range []time.Duration{time.Millisecond, 700 * time.Millisecond, time.Hour} {
				candidates, now := numbered("", n), time.Now()
				r, seen := newRota(n, rate, uint(n/3), now), map[string]bool{}
				roundEnds := now.Add(time.Duration(n)*time.Second/time.Duration(rate) + delay)
				for len(seen) < n {
					if now = now.Add(delay); now.After(roundEnds) {
						t.Fatalf("%d of %d were polled in time, at %d a second and a delay of %v", len(seen), n, rate, delay)
					}
					due := r.due(candidates, now)
					if most := min(float64(n), max(delay.Seconds(), 0.25)*float64(rate)); len(due) > int(most) {
						t.Fatalf("a poll after %v has %d of %d", delay, len(due), n)
					}
					for _, key := range due {
						seen[key] = true
					}
				}
			}
		}
	}
}

func TestARotaSoonMeetsARunOfNeighbours(t *testing.T) {
	candidates, now := numbered("", 100_000), time.Now()
	run := map[string]bool{}
	for _, key := range candidates[54_321:][:100] {
		run[key] = true
	}
	r := newRota(len(candidates), cheapPollRate, 777, now)
	for poll := range 100 {
		now = now.Add(3 * time.Second)
		if !slices.ContainsFunc(r.due(candidates, now), func(key string) bool { return run[key] }) {
			t.Fatalf("poll %d has none of them", poll)
		}
	}
}
