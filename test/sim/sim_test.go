package sim

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

var (
	histories = flag.Uint64("sim.histories", 30, "how many histories to play")
	firstSeed = flag.Uint64("sim.seed", 1, "the first history's seed; the others count up from it")
	repeats   = flag.Uint64("sim.repeat", 1, "how often to play each seed")
	only      = flag.String("sim.scenario", "", "play only these scenarios, separated by commas")
	trace     = flag.Bool("sim.trace", false, "show each run of a script among those events")
	lines     = flag.Int("sim.lines", 25, "how many events to show before a violation")
)

func TestMain(m *testing.M) {
	logging.Disable()
	debug.SetGCPercent(400) // little is live, so the default would collect all the time
	os.Setenv("GODEBUG", os.Getenv("GODEBUG")+",tracebacklabels=1")
	os.Exit(m.Run())
}

// named returns all the scenarios for no name.
func named(t *testing.T, names string) []scenario {
	chosen := slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool {
		return names != "" && !slices.Contains(strings.Split(names, ","), s.name)
	})
	if len(chosen) == 0 {
		t.Fatalf("no scenario is called %q", names)
	}
	return chosen
}

// A tally sums up histories.
type tally struct {
	mu                                                             sync.Mutex
	histories, calls, grants, losses, faults, recoveries, requests int
	broken                                                         map[string]int // histories, by the first rule that they broke
	excused                                                        map[limit]int
}

// add reports whether the history is the first to break its rule.
func (s *tally) add(h *history, found []violation) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.histories, s.calls, s.faults = s.histories+1, s.calls+len(h.calls), s.faults+len(h.faults)
	s.requests, s.recoveries = s.requests+h.requests, s.recoveries+len(h.recoveries)
	for name, n := range h.excused {
		s.excused[name] += n
	}
	for _, c := range h.calls {
		if c.wasGranted() {
			s.grants++
		}
		if lost(c.cause) {
			s.losses++
		}
	}
	if len(found) == 0 {
		return false
	}
	kind := found[0].rule + " in " + h.scenario
	s.broken[kind]++
	return s.broken[kind] == 1
}

func TestEveryHistoryKeepsThePromises(t *testing.T) {
	from, began := named(t, *only), time.Now()
	sum := tally{broken: map[string]int{}, excused: map[limit]int{}}
	var next atomic.Uint64
	var players sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		players.Go(func() {
			p := player{scenarios: from, trace: *trace}
			for i := next.Add(1) - 1; i < *histories**repeats; i = next.Add(1) - 1 {
				seed := *firstSeed + i / *repeats
				// Should a client panic, its traceback shows the seed.
				pprof.Do(t.Context(), pprof.Labels("seed", strconv.FormatUint(seed, 10)), func(context.Context) {
					h := p.play(t, seed)
					if found := h.check(); sum.add(h, found) {
						t.Errorf("%sTo replay: %s", h.explain(found[0], *lines), replay(seed))
					}
				})
			}
		})
	}
	players.Wait()
	t.Logf("%d histories, %d calls, %d grants, %d losses, %d faults, %d recoveries and %d commands in %v",
		sum.histories, sum.calls, sum.grants, sum.losses, sum.faults, sum.recoveries, sum.requests, time.Since(began).Round(time.Millisecond))
	t.Logf("keys that were lost under a limit: %v", sum.excused)
	for _, kind := range slices.Sorted(maps.Keys(sum.broken)) {
		t.Errorf("%d broke %s", sum.broken[kind], kind)
	}
}

func replay(seed uint64) string {
	command := fmt.Sprintf("go test ./test/sim -run EveryHistory -sim.seed %d -sim.histories 1 -sim.repeat 100", seed)
	if *only != "" {
		command += " -sim.scenario " + *only
	}
	return command
}
