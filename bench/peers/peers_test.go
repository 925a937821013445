package main

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/leasehold/leasehold/bench/internal/harness"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

// run fails the test on a violation of mutual exclusion, as on any other error.
func run(t *testing.T, args string) []harness.Comparison {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if status := program.Run(t.Context(), strings.Fields("-json -runs 1 -duration 150ms "+args), &stdout, &stderr); status != 0 {
		t.Fatalf("exit status %d:\n%s", status, &stderr)
	}
	var report harness.Report
	if err := json.Unmarshal(stdout.Bytes(), &report); err != nil {
		t.Fatal(err)
	}
	return report.Workloads
}

// expect checks that all contenders were granted keys, except those that must fail for a reason.
func expect(t *testing.T, c harness.Comparison, failures map[string]string) {
	t.Helper()
	for _, r := range c.Results {
		if reason, fails := failures[strings.Fields(r.Name)[0]]; fails {
			if !strings.Contains(r.Failure, reason) {
				t.Errorf("%s: got failure %q, want %q", r.Name, r.Failure, reason)
			}
		} else if r.Figures[harness.Grants].Median == 0 {
			t.Errorf("%s had no grant: %s", r.Name, r.Failure)
		}
	}
}

const contended = "-workers 6 -clients 2 -keys 12 -batch 3 -hold 1ms"

func TestPeersExcludeOnMiniredis(t *testing.T) {
	expect(t, run(t, "-start miniredis "+contended)[0], map[string]string{"rueidislock": "tracking"})
}

func TestPeersExcludeOnRedis(t *testing.T) {
	testredis.Need(t)
	expect(t, run(t, contended)[0], nil)
}

func TestPeersExcludeAcrossClusterSlots(t *testing.T) {
	testredis.Need(t)
	expect(t, run(t, "-start cluster "+contended)[0], map[string]string{"redislock": "CROSSSLOT"})
}

func TestPeersStandInForReadLocksAndPermits(t *testing.T) {
	testredis.Need(t)
	for _, c := range run(t, "-workload readers,permits -workers 8 -clients 2 -hold 2ms") {
		expect(t, c, nil)
	}
}

func TestOnlyPeersThatRenewRunHold(t *testing.T) {
	testredis.Need(t)
	for _, r := range run(t, "-workload hold -keys 20")[0].Results {
		if renews := r.Name == "leasehold" || r.Name == "rueidislock"; renews != (r.Failure == "") {
			t.Errorf("%s: failure %q", r.Name, r.Failure)
		}
	}
}
