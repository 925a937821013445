package lease

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

func TestTheLimitOnBytesCountsDistinctKeysWithTheirPrefix(t *testing.T) {
	prefix := strings.Repeat("p", maxLeaseBytes/4-1)
	for keys, want := range map[string]error{"a b c d": nil, "a b c d a b c d": nil, "a b c dd": ErrInvalid} {
		list, _ := newKeyList(strings.Fields(keys))
		if _, err := list.fit(0, prefix); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", keys, err, want)
		}
	}
}

func TestDoSomeTakesFewerRatherThanTooManyBytes(t *testing.T) {
	prefix := strings.Repeat("p", maxLeaseBytes/4-maxKeyLength)
	for candidates, want := range map[int]int{4: math.MaxInt, 5: 4} {
		list, _ := newKeyList(numbered("", candidates))
		if limit, err := list.fit(math.MaxInt, prefix); err != nil || limit != want {
			t.Errorf("of %d candidates it takes up to %d, with error %v", candidates, limit, err)
		}
	}
}

func TestASampleIsFullWhereverItBeginsAndHasNoDuplicates(t *testing.T) {
	keys := strings.Fields("a b a x c c d d d")
	for from := range keys[2:] { // two are dropped as it reaches three
		list, _ := newKeyList(keys)
		list.exclude(func(key string) bool { return key == "x" })
		list.reach(3)
		got := list.sample(from, 3)
		if distinct := slices.Compact(slices.Sorted(slices.Values(got))); len(got) != 3 || len(distinct) != 3 || slices.Contains(got, "x") {
			t.Errorf("from %d: %q", from, got)
		}
	}
}

func TestALargeBatchThatFailsLateWaitsForItsRollback(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.call(r.Context(), call{keys: append(numbered("b", 5*store.PartKeys), "a")})
		r.next(take).answer(reply{fence: 1})
		time.Sleep(2 * releasePatience)
		r.next(take).answer(reply{fence: 1})
		answerAll(r.expect(confirm, confirm), reply{err: &store.Failure{Err: errors.New("denied"), Class: store.Denied}})
		r.next(release).answer(reply{})
		r.next(release) // which takes too long, and is sent again
		time.Sleep(releasePatience + time.Second)
		if isClosed(a.done) {
			r.Fatal("the call returned with its keys still locked")
		}
		r.next(release).answer(reply{})
		if synctest.Wait(); !isClosed(a.done) || a.err == nil {
			r.Fatalf("the call has not failed: %v", a.err)
		}
	})
}

func TestASlowSearchOfHeldCandidatesDoesNotUseUpTheTTL(t *testing.T) {
	withRig(t, func(r *rig) {
		a := r.call(r.Context(), call{keys: numbered("k", 500), limit: 1})
		for range 2 {
			window := r.next(takeSome)
			time.Sleep(trusted * 2 / 3)
			refuse(window, 0)
		}
		r.next(takeSome).answer(reply{fence: 1, taken: []string{"k499"}})
		a.ended(nil)
	})
}
