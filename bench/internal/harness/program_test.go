package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/retry"
)

func run(ctx context.Context, args string, peers ...Contender) (status int, stdout, stderr string) {
	var out, errs bytes.Buffer
	program := Program{Name: "bench", Workloads: "hot", Policies: []retry.Policy{{}}, Runs: 1, Peers: peers}
	status = program.Run(ctx, strings.Fields(args), &out, &errs)
	return status, out.String(), errs.String()
}

// measure returns the results of the one workload that args choose.
func measure(t *testing.T, args string, peers ...Contender) []Result {
	t.Helper()
	status, stdout, stderr := run(t.Context(), "-json "+args, peers...)
	var report Report
	if err := json.Unmarshal([]byte(stdout), &report); status != 0 || err != nil {
		t.Fatalf("exit status %d, %v:\n%s", status, err, stderr)
	}
	return report.Workloads[0].Results
}

// fakeLocker is a Locker made of its Do.
type fakeLocker func(ctx context.Context, work func()) error

func (f fakeLocker) Do(ctx context.Context, _ []string, work func()) error { return f(ctx, work) }
func (f fakeLocker) Close() error                                          { return nil }

func fakePeer(do fakeLocker) Contender {
	return Contender{Name: "fake", Peer: true, Open: func(Env) (Locker, error) { return do, nil }}
}

const quick = "-start miniredis -duration 100ms "

func TestEveryWorkloadPrintsATable(t *testing.T) {
	profile := filepath.Join(t.TempDir(), "cpu.prof")
	status, stdout, stderr := run(t.Context(), quick+"-workload all -workers 4 -keys 40 -cpuprofile "+profile)
	if status != 0 {
		t.Fatalf("exit status %d:\n%s", status, stderr)
	}
	wanted := []string{"do not represent Redis", "grants/s", "batches", "bytes/lease", "leasehold DoSome", "█"}
	for _, w := range workloads() {
		wanted = append(wanted, "\n"+w.Name+": ")
	}
	for _, want := range wanted {
		if !strings.Contains(stdout, want) {
			t.Errorf("%q is missing from:\n%s", want, stdout)
		}
	}
	if info, err := os.Stat(profile); err != nil || info.Size() == 0 {
		t.Errorf("no profile was written: %v", err)
	}
}

func TestABrokenLockerFailsTheRun(t *testing.T) {
	broken := fakePeer(func(_ context.Context, work func()) error {
		work()
		return nil
	})
	for _, workload := range []string{"hot", "overlap", "starve", "share"} {
		status, _, stderr := run(t.Context(), quick+"-keys 20 -workload "+workload, broken)
		if status != exitFailed || !strings.Contains(stderr, "fake: mutual exclusion was violated") {
			t.Errorf("%s: exit status %d:\n%s", workload, status, stderr)
		}
	}
}

func TestAWaiterThatIsNeverServedCountsWithItsWait(t *testing.T) {
	t.Parallel()
	stuck := fakePeer(func(ctx context.Context, _ func()) error {
		<-ctx.Done()
		return ctx.Err()
	})
	figures := measure(t, quick+"-workers 2 -duration 300ms", stuck)[1].Figures
	if figures[Grants].Median != 0 || figures[gaveUpOf].Median != 0 || figures[WaitWorst].Median < 0.1 {
		t.Errorf("got %v", figures)
	}
}

func TestAFailingPeerIsReportedAndLeftOut(t *testing.T) {
	results := measure(t, quick+"-workload solo", fakePeer(func(context.Context, func()) error { return errors.New("no can do") }))
	if results[1].Failure != "no can do" || len(results[1].Figures) > 0 || len(results[0].Ratios) > 0 {
		t.Errorf("got %+v", results)
	}
}

func TestSoloContendersTakeTurnsThatAddUp(t *testing.T) {
	t.Parallel()
	var order []string
	peer := func(name string) Contender {
		c := fakePeer(func(_ context.Context, work func()) error {
			order = append(order, name)
			work()
			return nil
		})
		c.Name = name
		return c
	}
	results := measure(t, "-start miniredis -workload solo -duration 200ms -hold 1ms", peer("first"), peer("second"))
	if switches := len(slices.Compact(slices.Clone(order))) - 1; switches < 5 {
		t.Errorf("they switched %d times", switches)
	}
	for _, r := range results[1:] {
		cycles := len(slices.DeleteFunc(slices.Clone(order), func(name string) bool { return name != r.Name }))
		if seconds := float64(cycles) / r.Figures[Grants].Median; seconds < 0.2 {
			t.Errorf("%s was timed for only %.3f s", r.Name, seconds)
		}
	}
}

func TestPoliciesRunSideBySide(t *testing.T) {
	t.Parallel()
	results := measure(t, quick+"-duration 300ms -workers 4 -keys 1 -retry default -retry once")
	if patient, hasty := results[0].Figures[gaveUpOf].Median, results[1].Figures[gaveUpOf].Median; patient != 0 || hasty == 0 {
		t.Errorf("gave up: %v by default and %v with once", patient, hasty)
	}
}

// pingTwice stands for a lock whose cycle is exactly two round trips.
func pingTwice(env Env) (Locker, error) {
	rdb := env.Client()
	return closing{rdb.Close, func(ctx context.Context, work func()) error {
		err := rdb.Ping(ctx).Err()
		work()
		return errors.Join(err, rdb.Ping(ctx).Err())
	}}, nil
}

type closing struct {
	close func() error
	fakeLocker
}

func (c closing) Close() error { return c.close() }

func TestRoundTripsAreCountedAndDelayed(t *testing.T) {
	figures := measure(t, quick+"-workload solo -rtt 5ms", Contender{Name: "ping", Peer: true, Open: pingTwice})[1].Figures
	if figures[roundTrips].Median != 2 || figures[waitP50].Median < 0.0049 {
		t.Errorf("got %v", figures)
	}
}

func TestHoldSeesRenewalsAndLosses(t *testing.T) {
	t.Parallel()
	figures := measure(t, "-start miniredis -workload hold -keys 50 -ttl 2s -duration 1s")[0].Figures
	if figures[LeasesLost].Median != 0 || figures[renewalsPerTrip].Median == 0 {
		t.Errorf("got %v", figures)
	}
	forgetful := Contender{Name: "forgetful", Peer: true, Open: func(Env) (Locker, error) { return losesAll{}, nil }}
	if lost := measure(t, quick+"-workload hold -keys 50", forgetful)[1].Figures[LeasesLost].Median; lost != 50 {
		t.Errorf("%v of 50 losses were seen", lost)
	}
}

type losesAll struct{ fakeLocker }

func (l losesAll) Keep(context.Context, string) (Kept, error) { return l, nil }
func (losesAll) Err() error                                   { return errors.New("lost") }
func (losesAll) Release() error                               { return nil }

func TestInterruptStopsAndLeavesOnlyTheUsersKeys(t *testing.T) {
	isLock := func(key string) bool { return strings.Contains(key, keyMark) }
	for _, workload := range []string{"hot", "solo", "hold", "share"} {
		server := miniredis.RunT(t)
		if err := server.Set("bench:mine", "1"); err != nil {
			t.Fatal(err)
		}
		ctx, interrupt := context.WithTimeout(t.Context(), 10*second)
		go func() {
			defer interrupt()
			for !slices.ContainsFunc(server.Keys(), isLock) && ctx.Err() == nil {
				time.Sleep(ms)
			}
		}()
		status, _, stderr := run(ctx, "-redis redis://"+server.Addr()+" -duration 1h -hold 1h -workers 2 -keys 20 -workload "+workload)
		if !errors.Is(ctx.Err(), context.Canceled) {
			t.Errorf("%s locked no key", workload)
		}
		interrupt()
		if keys := server.Keys(); status != exitInterrupted || !slices.Equal(keys, []string{"bench:mine"}) {
			t.Errorf("%s: exit status %d, keys %q:\n%s", workload, status, keys, stderr)
		}
	}
}

func TestRealServersReportTheirCPU(t *testing.T) {
	t.Parallel()
	testredis.Need(t)
	for _, kind := range []string{"redis", "cluster"} {
		if figures := measure(t, "-workload batch -duration 100ms -start "+kind)[0].Figures; figures[serverCPU].Median == 0 {
			t.Errorf("%s: got %v", kind, figures)
		}
	}
}

func TestBadFlagsAreRefusedBeforeAnythingRuns(t *testing.T) {
	for args, cause := range map[string]string{
		"-workload warm":                     "choose from hot, overlap",
		"-retry constant":                    "needs a delay",
		"-retry once 10ms":                   "quotes",
		"-workers 0":                         "-workers",
		"-workers many":                      "whole number",
		"-clients -1":                        "-clients",
		"-keys 5 -batch 6":                   "more than -keys",
		"-batch 0":                           "-batch",
		"-keys 0 -batch 1000000":             "-workers times -batch",
		"-workload share -keys 0":            "-keys",
		"-workload permits -keys 2 -batch 2": "-batch must be 1",
		"-hold 3ms..1ms":                     "10ms..30ms",
		"-ttl 1ms":                           "-ttl",
		"-duration 0s":                       "-duration",
		"-runs 0":                            "-runs",
		"-rtt -1ms":                          "-rtt",
		"-start memcached":                   "-start",
		"-start redis -redis redis://a":      "not both",
		"-redis unix:///r.sock -rtt 1ms":     "TCP",
		"-redis redis://:hunter2/x@a":        "percent-encode",
		"redis://:hunter2@a":                 "needs a flag",
		"-peers redlock":                     "choose from fake",
		"-colour":                            "not defined",
	} {
		status, stdout, stderr := run(t.Context(), args, fakePeer(nil))
		if status != exitUsage || stdout != "" || !strings.Contains(stderr, cause) || strings.Contains(stderr, "hunter2") {
			t.Errorf("%s: exit status %d, want %q in:\n%s", args, status, cause, stderr)
		}
	}
}

func TestAnErrorDoesNotRepeatAllOfALongFlag(t *testing.T) {
	status, _, stderr := run(t.Context(), "-workload "+strings.Repeat("x", 100_000))
	if status != exitUsage || len(stderr) > 1000 || !strings.Contains(stderr, "choose from") {
		t.Errorf("exit status %d, and %d bytes", status, len(stderr))
	}
}
