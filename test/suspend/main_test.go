// Package suspend_test tests leases on a machine that is suspended: its wall clock
// moves on, while its monotonic clock and its timers stand still. No test may
// set the machine's clock, so these run in a build whose package time is altered.
package suspend_test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
)

var long = flag.Bool("long", false, "run the tests, which compile much of the standard library again")

const (
	readsClocks = "func Now() Time {\n\tsec, nsec, mono := runtimeNow()\n"

	// Timers call Now where it may take no lock, so this is an atomic.
	addition = `package time

import "sync/atomic"

var skipped atomic.Int64

func (d Duration) SkipWallClock() { skipped.Add(int64(d / Second)) }
`
)

// A clockSkip is a time.Duration in the altered build. It moves the wall clock alone, by whole seconds.
type clockSkip interface{ SkipWallClock() }

func TestInABuildThatCanBeSuspended(t *testing.T) {
	if !*long {
		t.Skip("needs -long")
	}
	folder, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", "time").Output()
	Must(t, err)
	inTime := func(name string) string { return filepath.Join(strings.TrimSpace(string(folder)), name) }
	source, err := os.ReadFile(inTime("time.go"))
	Must(t, err)
	if !strings.Contains(string(source), readsClocks) {
		t.Fatal("time.Now has changed: make this test fit it again")
	}
	save := func(name, text string) string {
		path := filepath.Join(t.TempDir(), name)
		Must(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {
		inTime("time.go"):      save("time.go", strings.Replace(string(source), readsClocks, readsClocks+"\tsec += skipped.Load()\n", 1)),
		inTime("suspended.go"): save("suspended.go", addition),
	}})
	Must(t, err)

	command := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-v", "-vet=off",
		"-gcflags=all=-N -l", // which compiles sooner
		"-overlay", save("overlay.json", string(overlay)))
	if output, err := command.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS") {
		t.Fatalf("%v\n%s", err, output)
	}
}

func skipClock(d time.Duration) { any(d).(clockSkip).SkipWallClock() }

func needAlteredBuild(t *testing.T) {
	t.Helper()
	if _, altered := any(time.Second).(clockSkip); !altered {
		t.Skip("TestInABuildThatCanBeSuspended runs this")
	}
}
