package harness

import (
	"strings"
	"testing"

	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

func TestCostHasARowForEachServerAndWorkload(t *testing.T) {
	t.Parallel()
	testredis.Need(t)
	status, stdout, stderr := run(t.Context(), "-cost -runs 1 -duration 50ms")
	if status != 0 {
		t.Fatalf("exit status %d:\n%s", status, stderr)
	}
	for _, server := range []string{"does not evict", "`volatile-lru`"} {
		for workload := range strings.SplitSeq(costWorkloads, ",") {
			if row := "\n| " + server + " | " + workload + " | "; !strings.Contains(stdout, row) {
				t.Errorf("%q is missing from:\n%s", row, stdout)
			}
		}
	}
}

func TestOnlyTheProtectedClientPaysForALedgerAndOnlyWhereRedisEvicts(t *testing.T) {
	t.Parallel()
	testredis.Need(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, args := range [][]string{nil, evictingArgs} {
		srv, err := openServer(t.Context(), config{start: "redis", serverArgs: args})
		must(err)
		t.Cleanup(func() { must(srv.close()) })
		for _, contender := range []Contender{protected, unprotected} {
			trial := newTrial(srv, Workload{Clients: 1, Keys: 1, TTL: defaultTTL}, contender, 1)
			t.Cleanup(func() { must(trial.close()) })
			must(trial.open())
			_, err := trial.lockers[0].(Keeper).Keep(t.Context(), trial.names[0])
			must(err)
			ledgers, err := srv.admin.Keys(t.Context(), trial.env.Prefix+"*ledger").Result()
			must(err)
			if want := args != nil && contender.Name == protected.Name; (len(ledgers) > 0) != want {
				t.Errorf("%s, on a server with %q, has the ledgers %q", contender.Name, args, ledgers)
			}
		}
	}
}

func TestCostIsTheMedianOfEachRunsOwnRatio(t *testing.T) {
	result := func(grants ...float64) (r Result) {
		for _, g := range grants {
			r.samples = append(r.samples, sample{values: map[Figure]float64{Grants: g}})
		}
		return r
	}
	if got := pairedRatio(result(90, 100, 400, 5), result(100, 200, 500, 0)); got != "0.80x ±0.20" {
		t.Errorf("got %s", got)
	}
}

func TestCostRefusesWhatItCannotMeasure(t *testing.T) {
	for args, cause := range map[string]string{
		"-redis unix:///r.sock": "-cost or -redis",
		"-retry once":           "-cost or -retry",
		"-rate 5":               "-cost or -rate",
		"-start miniredis":      "real server",
		"-workload hold":        "grants a second",
		"-runs 0":               "-runs",
	} {
		if status, _, stderr := run(t.Context(), "-cost "+args); status != exitUsage || !strings.Contains(stderr, cause) {
			t.Errorf("%s: exit status %d, want %q in:\n%s", args, status, cause, stderr)
		}
	}
}
