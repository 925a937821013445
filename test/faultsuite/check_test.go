//go:build unix

package faultsuite

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// held returns a lease on key 1, with a TTL of 100, that was asked for just before it entered.
func held(fence int64, entered, live instant, changes ...func(*hold)) *hold {
	h := &hold{grant: grant{Keys: []int{1}, Fence: fence, TTL: 100, Asked: entered - 1, Entered: entered}, live: live, clean: true}
	for _, change := range changes {
		change(h)
	}
	return h
}

func asked(at instant) func(*hold)  { return func(h *hold) { h.Asked = at } }
func untold(at instant) func(*hold) { return func(h *hold) { h.untold = at } }
func on(keys ...int) func(*hold)    { return func(h *hold) { h.Keys = keys } }
func slow(h *hold)                  { h.Caller.Slow = true }
func lost(h *hold)                  { h.clean = false }

func allows(n int) func(*hold)      { return func(h *hold) { h.Permits = n } }
func shared(h *hold)                { h.Permits = anyNumber }
func gave(kept instant) func(*hold) { return func(h *hold) { h.gave = handoff{7, kept} } }
func resumes(h *hold)               { h.Resumes, h.Caller.Worker = 7, 1 }

func freed(at instant, keys ...int) func(*hold) {
	return func(h *hold) { h.freed = freeing{keys, at} }
}

func wrote(began, ended instant, refused ...int) func(*hold) {
	return func(h *hold) { h.writes = append(h.writes, write{began, ended, refused}) }
}

func of(holds ...*hold) history { return history{holds: holds} }

func (h history) calmFor(who caller) history {
	h.calm, h.calmUntil, h.callers = 100, 500, []caller{who}
	return h
}

func TestCheckerFindsExactlyTheBrokenRules(t *testing.T) {
	// An overlap upsets the order of fences too: each lease entered while the other was live.
	overlap := []rule{fencesGrow, oneHolder}
	for _, c := range []struct {
		name    string
		history history
		want    []rule
	}{
		{"one after the other", of(held(2, 30, 40), held(1, 10, 20)), nil},
		{"together on different keys", of(held(1, 10, 40), held(2, 20, 30, on(2))), nil},
		{"together", of(held(1, 10, 30), held(2, 20, 40)), overlap},
		{"together on one key of a batch", of(held(1, 10, 30, on(3, 2)), held(2, 20, 40, on(1, 2))), overlap},
		{"together, with a dead lease between", of(held(1, 10, 50), held(0, 15, 0, asked(5)), held(2, 30, 40)), overlap},
		{"paused between grant and entry", of(held(1, 30, 0, asked(5)), held(2, 20, 40)), nil},

		{"told in time", of(held(1, 10, 11, untold(19)), held(2, 20, 40)), nil},
		{"told late", of(held(1, 10, 11, untold(21)), held(2, 20, 40)), []rule{toldFirst}},

		{"fence falls", of(held(2, 10, 20), held(1, 30, 40)), []rule{fencesGrow}},
		{"fence repeats", of(held(1, 10, 20), held(1, 30, 40)), []rule{fencesGrow}},
		{"fence falls for a long waiter", of(held(2, 10, 20), held(1, 30, 40, asked(5))), []rule{fencesGrow}},
		{"fence falls for a lease never live", of(held(2, 10, 20), held(1, 30, 0)), []rule{fencesGrow}},

		{"stale write refused", of(held(1, 10, 20, wrote(35, 36, 1)), held(2, 30, 40, wrote(31, 32))), nil},
		{"stale write racing", of(held(1, 10, 20, wrote(31, 36)), held(2, 30, 40, wrote(32, 33))), nil},
		{"stale write accepted", of(held(1, 10, 20, wrote(35, 36)), held(2, 30, 40, wrote(31, 32))), []rule{staleRefused}},

		{"readers, fences in any order", of(held(3, 10, 50, shared), held(2, 20, 50, shared, asked(5)), held(3, 30, 50, shared, asked(5))), nil},
		{"reader's fence below one granted before it asked", of(held(2, 10, 50, shared), held(1, 20, 50, shared)), []rule{fencesGrow}},
		{"waiting reader's fence below a writer's", of(held(2, 10, 20), held(1, 30, 40, shared, asked(5))), []rule{fencesGrow}},
		{"reader beside a writer", of(held(1, 10, 30), held(2, 20, 40, shared)), overlap},
		{"writer beside a reader", of(held(1, 10, 30, shared), held(2, 20, 40)), overlap},
		{"permits reused", of(held(1, 10, 25, allows(2)), held(2, 20, 50, allows(2)), held(3, 30, 50, allows(2))), nil},
		{"the strictest counts", of(held(1, 10, 50, allows(2)), held(2, 20, 50, shared), held(3, 30, 50, allows(3))), []rule{withinPermits}},
		{"permit's holder told late", of(held(1, 10, 11, allows(2), untold(31)), held(2, 20, 50, shared), held(3, 30, 50, shared)), []rule{toldFirst}},

		{"freed key taken", of(held(1, 10, 50, on(1, 2), freed(20, 1), untold(50), wrote(35, 36), gave(60)), held(2, 30, 40, wrote(31, 32))), nil},
		{"taken before it was freed", of(held(1, 10, 50, on(1, 2), freed(35, 1)), held(2, 30, 40)), overlap},
		{"kept key taken", of(held(1, 10, 50, on(1, 2), freed(20, 2)), held(2, 30, 40)), overlap},

		{"resumed", of(held(1, 10, 20, gave(21)), held(2, 30, 40, resumes), held(3, 50, 60)), nil},
		{"resumed with the giver's fence", of(held(1, 10, 20, gave(21)), held(1, 30, 40, resumes)), []rule{fencesGrow}},
		{"giver still live", of(held(1, 10, 35, gave(21)), held(2, 30, 40, resumes)), overlap},
		{"resumed twice", of(held(1, 10, 20, gave(21)), held(2, 30, 40, resumes), held(3, 50, 0, resumes)), []rule{resumedOnce}},
		{"taken before the resume", of(held(1, 10, 20, gave(21)), held(2, 30, 40), held(3, 50, 60, resumes)), []rule{keptLocked}},
		{"taken from a resumer paused before entry", of(held(1, 10, 20, gave(21)), held(3, 30, 40), held(2, 50, 0, resumes, asked(22))), nil},
		{"hand-off ran out", of(held(1, 10, 20, gave(29)), held(2, 30, 40)), nil},
		{"hand-off cut short", of(held(1, 10, 20, gave(31)), held(2, 30, 40)), []rule{keptLocked}},
		{"permit handed off counts once", of(held(1, 5, 60, allows(2)), held(2, 10, 20, allows(2), gave(21)), held(3, 30, 40, allows(2), resumes)), nil},
		{"permit taken during its hand-off", of(held(1, 5, 60, allows(2)), held(2, 10, 20, allows(2), gave(31)), held(3, 30, 40, allows(2))), []rule{keptLocked}},

		{"deadlock", history{deadlocks: []string{"a ring"}}, []rule{noDeadlock}},

		{"recovered", of(held(1, 110, 120)).calmFor(caller{}), nil},
		{"granted only before the calm", of(held(1, 90, 120)).calmFor(caller{}), []rule{progress}},
		{"granted too late", of(held(1, 510, 520)).calmFor(caller{}), []rule{progress}},
		{"granted and lost", of(held(1, 110, 120, lost)).calmFor(caller{}), []rule{progress}},
		{"only another caller recovered", of(held(1, 110, 120)).calmFor(caller{Index: 1}), []rule{progress}},
		{"renewed", of(held(1, 110, 220, slow)).calmFor(caller{Slow: true}), nil},
		{"never renewed", of(held(1, 110, 200, slow)).calmFor(caller{Slow: true}), []rule{progress}},
		{"stuck", history{stuck: []string{"a call"}}, []rule{progress}},

		{"leftover", history{leftovers: []string{"a key"}}, []rule{nothingLeft}},
		{"surprise", history{surprises: []string{"a crash"}}, []rule{nothingAmiss}},
	} {
		v := check(&c.history)
		if got := v.brokenRules(); !slices.Equal(got, c.want) {
			t.Errorf("%s: broken rules are %q, want %q", c.name, got, c.want)
		}
	}
}

func TestFeatureCountsOnlyWhenItMadeADifference(t *testing.T) {
	handedOff := []*hold{held(1, 10, 20, gave(21)), held(2, 30, 40, resumes)}
	for _, c := range []struct {
		name    string
		history history
		want    feature
	}{
		{"readers in turn", of(held(1, 10, 20, shared), held(2, 30, 40, shared)), ""},
		{"readers together", of(held(1, 10, 40, shared), held(2, 30, 40, shared)), sharedKey},
		{"a permit to spare", of(held(1, 10, 40, allows(3)), held(2, 30, 40, allows(3))), ""},
		{"no permit to spare", of(held(1, 10, 40, allows(2)), held(2, 30, 40, allows(3))), lastPermit},
		{"freed key taken afterwards", of(held(1, 10, 25, on(1, 2), freed(20, 1)), held(2, 30, 40)), ""},
		{"freed key taken meanwhile", of(held(1, 10, 50, on(1, 2), freed(20, 1)), held(2, 30, 40)), freedKey},
		{"resumed alone", history{holds: handedOff, beaten: []handoffID{8}}, ""},
		{"resumed against a rival", history{holds: handedOff, beaten: []handoffID{8, 7}}, racedResume},
		{"long nested wait", history{longWaits: 1}, nestedWait},
		{"released during the recovery", of(lasting(0, 1, 500, 2000)).after(wiped()), ""},
		{"lost after the recovery", of(lasting(0, 1, 500, 3000, lost)).after(wiped()), ""},
		{"perhaps never forgotten", of(lasting(0, 1, 500, 3000)).after(lagged()), ""},
		{"released after the recovery", of(lasting(0, 1, 500, 3000)).after(wiped()), reclaimed},
	} {
		got := check(&c.history)
		if want := slices.DeleteFunc(slices.Clone(features), func(f feature) bool { return f == c.want }); !slices.Equal(got.unshown(features), want) {
			t.Errorf("%s: shows %v, want only %q", c.name, got.shown, c.want)
		}
	}
}

func TestJournalOfKilledWorkerKeepsItsWholeLines(t *testing.T) {
	var h history
	err := h.readJournal(strings.NewReader(`{"Hold":1,"Grant":{"Fence":7},"Live":10,"Freed":{"Keys":[3],"Began":9}}
{"Hold":2,"Grant":{"Fence":8},"Live":11,"Gave":{"ID":5,"Kept":12}}
{"Hold":1,"Live":20,"Untold":21,"Writes":[{"Began":1,"Ended":2}]}
{"Hold":2,"Clean":true}
{"Hold":1,"Live":3`))
	if err != nil || len(h.holds) != 2 {
		t.Fatalf("read %d holds, error %v", len(h.holds), err)
	}
	if killed := h.holds[0]; killed.live != 20 || killed.untold != 21 || len(killed.writes) != 1 || killed.freed.Began != 9 || killed.clean {
		t.Errorf("the killed holder is %v", killed)
	}
	if finished := h.holds[1]; finished.live != 11 || finished.gave.Kept != 12 || !finished.clean {
		t.Errorf("the finished holder is %v", finished)
	}
}

func TestStoreRefusesOnlyLowerFences(t *testing.T) {
	s := make(store, 2)
	got := []bool{s.put(0, 5), s.put(0, 5), s.put(0, 4), s.put(1, 4), s.put(0, 6), s.put(0, 5)}
	if want := []bool{true, true, false, true, true, false}; !slices.Equal(got, want) {
		t.Errorf("accepted %v, want %v", got, want)
	}
}

func TestSeedFixesScheduleAndEveryKindIsDealt(t *testing.T) {
	const kinds, lanes = 11, 4
	required := func(seed uint64) (dealt []int, choices []uint64) {
		for share := range lanes {
			for s := range deal(seed, kinds, pace{time.Second, 0, time.Second}, share, lanes) {
				if s.optional {
					break
				}
				dealt, choices = append(dealt, s.injector), append(choices, uint64(s.after), uint64(s.length), s.rng.Uint64())
			}
		}
		return dealt, choices
	}
	dealt, choices := required(1)
	if again, sameChoices := required(1); !slices.Equal(dealt, again) || !slices.Equal(choices, sameChoices) {
		t.Error("one seed gave two schedules")
	}
	if other, _ := required(2); slices.Equal(dealt, other) {
		t.Error("two seeds gave one schedule")
	}
	if slices.Sort(dealt); !slices.Equal(dealt, keysBelow(kinds)) {
		t.Errorf("the kinds dealt are %v", dealt)
	}
}
