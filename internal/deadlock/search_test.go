package deadlock

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestOnlyTheYoungestOfARingThatCannotEndGivesWay(t *testing.T) {
	for name, c := range map[string]struct{ jobs, want string }{
		"ring":                     {"A a b; B b c; C c a", "2"},
		"chain":                    {"A a b; B b c; C c -", ""},
		"younger onlooker":         {"A a b; B b a; C c a", "1"},
		"two rings":                {"A a b; B b a; C c d; D d c", "1 3"},
		"ring behind a ring":       {"A a b; B b a; C c d,a; D d c", "1"},
		"batch with a slow holder": {"A a b,c; B b a; C c -", "1"},
		"any with a way out":       {"A a b|c; B b a; C c -", ""},
		"any with none":            {"A a b|c; B b,c a", "1"},
		"a permit will come free":  {"A a b*2; B b*2 a; C b*2 -", ""},
		"no permit will":           {"A a b*2; B b*2 a; C b*2 a", "2"},
		"a holder's lower limit":   {"A a b*9; B b*2 a; C b*9 a", "2"},
		"readers fit":              {"A a*9 b*9; B b*9 a*9", ""},
		"a sibling that will end":  {"A a b; B b a; B - c; C c -", "1"},
		"only a place in line":     {"A a*9 b; B b a*9", ""},
	} {
		if got := strings.Join(worldOf(strings.Split(c.jobs, ";")...).victims(), " "); got != c.want {
			t.Errorf("%s: %q give way, want %q", name, got, c.want)
		}
	}
}

func TestPlaceInLineClosesARingOnlyIfTheHoldersWaitForIt(t *testing.T) {
	for _, c := range []struct {
		jobs   string
		jumper int
		want   bool
	}{
		{"A a*9 b; B b a*9", 1, true},
		{"B b a*9; A a*9 b", 0, true}, // whatever its age
		{"A a*9 c; B b a*9", 1, false},
		{"A a*2 b; C a*2 -; B b a*2", 2, false}, // it is holders that keep it out
	} {
		w := worldOf(strings.Split(c.jobs, ";")...)
		if call := w.calls[c.jumper]; w.search(Findings{}, call).MayJump(call.Wait) != c.want {
			t.Errorf("with %q, want %v", c.jobs, c.want)
		}
	}
}

func TestRingIsConfirmedOnlyByFreshBeatsFromAllOfIt(t *testing.T) {
	var last Findings
	for i, round := range []struct {
		other, poster string
		theirs        int64
		want          bool
	}{
		{"A a b", "p", 1, false},
		{"A a b", "p", 5, false}, // these may have come before the first search ended
		{"A a b", "p", 5, false}, // the other has stopped
		{"A a b", "p", 6, false}, // or had, with one beat on its way
		{"A a b", "p", 7, true},
		{"Z a b", "p", 9, false}, // another holder
		{"Z a c", "p", 11, false},
		{"Z a c", "p", 13, false},
		{"Z a c", "p", 15, false}, // no ring, however steady
		{"Z a b", "p", 17, false},
		{"Z a b", "p", 19, false},
		{"Z a b", "q", 21, false}, // another poster's beats
		{"Z a b", "q", 23, true},
	} {
		w := worldOf(round.other, "B b a")
		w.pulses[0], w.pulses[1].beat = pulse{round.poster, round.theirs}, int64(10*i)
		last = w.search(last, w.calls[1])
		if _, must := last.MustGiveWay(w.calls[1].Wait); must != round.want {
			t.Errorf("round %d: want %v", i, round.want)
		}
	}
}

func TestRingOfTwoCrowdsIsAsLargeAsTheirSum(t *testing.T) {
	const each = 2000
	var jobs []string
	for i := range each {
		jobs = append(jobs, fmt.Sprintf("A%d a*9 b", i), fmt.Sprintf("B%d b*9 a", i))
	}
	w := worldOf(jobs...)
	seen := w.search(Findings{}, w.calls...).sightings
	if links := len(seen[w.calls[2*each-1].ID].links); len(seen) != 1 || links != 6*each {
		t.Errorf("%d give way, and the youngest has a ring of %d links", len(seen), links)
	}
}

func TestMembersOfALongRingDoNotAllGoRoundIt(t *testing.T) {
	const members = 300
	random := rand.New(rand.NewPCG(1, 2)).Perm(members)
	for name, placeByAge := range map[string]func(int) int{
		"each waits for a younger": func(age int) int { return age },
		"each waits for an older":  func(age int) int { return members - 1 - age },
		"in no order":              func(age int) int { return random[age] },
	} {
		var jobs []string
		for age := range members {
			jobs = append(jobs, fmt.Sprintf("L%d k%[1]d k%d", placeByAge(age), (placeByAge(age)+1)%members))
		}
		w := worldOf(jobs...)
		if got := w.victims(); !slices.Equal(got, []string{strconv.Itoa(members - 1)}) {
			t.Errorf("%s: %q give way", name, got)
		}
		if w.levels > 3*7*members {
			t.Errorf("%s: three searches by each member read %d levels", name, w.levels)
		}
	}
}

func TestDescriptionOfALongRingIsShort(t *testing.T) {
	var jobs []string
	for i := range 9 {
		jobs = append(jobs, fmt.Sprintf("L%d k%[1]d k%d", i, (i+1)%9))
	}
	w := worldOf(jobs...)
	const want = `this caller waits for "k1", held by L1, which waits for "k2", held by L2, which waits for "k3", held by L3, ` +
		`which waits for "k4", held by L4, which leads by 4 more steps to a caller, which waits for "k0", held by L0, which is this caller`
	f := w.search(Findings{}, w.calls...)
	if got := f.stuck.describe(node{waitNode, w.calls[0].ID}, f.graph.holders); got != want {
		t.Error(got)
	}
}

// The shortcuts of a search must change nothing in what the whole graph shows.
func TestSearchesOfSeparateClientsAgreeWithTheWholeGraph(t *testing.T) {
	dice, rings := rand.New(rand.NewPCG(3, 4)), 0
	for range 500 {
		var jobs []string
		for i := range 6 {
			own, other := "abcd"[i%4], func() byte { return "abcd"[(i+1+dice.IntN(3))%4] }
			wanted := []string{"-", "%c", "%c", "%c*2", "%c,e", "%c|e", "a,%c"}[dice.IntN(7)]
			if wanted != "-" {
				wanted = fmt.Sprintf(wanted, other())
			}
			if own == 'a' {
				wanted = strings.TrimPrefix(wanted, "a,")
			}
			jobs = append(jobs, fmt.Sprintf("L%d %c*2 %s", i, own, wanted))
		}
		jobs = append(jobs, "E e "+[]string{"-", "b", "c"}[dice.IntN(3)])
		dice.Shuffle(len(jobs), func(i, j int) { jobs[i], jobs[j] = jobs[j], jobs[i] })

		w := worldOf(jobs...)
		got, want := w.victims(), w.victimsByDefinition()
		if !slices.Equal(got, want) {
			t.Fatalf("of %q, %q give way, want %q", jobs, got, want)
		}
		rings += len(want)
	}
	if rings < 150 {
		t.Errorf("there were only %d rings", rings)
	}
}
