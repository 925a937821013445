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
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
)

var long = flag.Bool("long", false, "run the tests, which compile much of the standard library again")

const (
	// secondsEnv is how far the altered build's wall clock is ahead.
	secondsEnv = "LEASEHOLD_TEST_SUSPENDED"

	readsClocks = "func Now() Time {\n\tsec, nsec, mono := runtimeNow()\n"
	addition    = `package time

import "syscall"

func suspended() int64 {
	text, _ := syscall.Getenv("` + secondsEnv + `")
	seconds, _ := atoi(text)
	return int64(seconds)
}
`
)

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
		inTime("time.go"):      save("time.go", strings.Replace(string(source), readsClocks, readsClocks+"\tsec += suspended()\n", 1)),
		inTime("suspended.go"): save("suspended.go", addition),
	}})
	Must(t, err)

	command := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-v", "-vet=off",
		"-gcflags=all=-N -l", // which compiles sooner
		"-overlay", save("overlay.json", string(overlay)))
	command.Env = append(os.Environ(), secondsEnv+"=0")
	if output, err := command.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS") {
		t.Fatalf("%v\n%s", err, output)
	}
}

// skipClock moves the wall clock alone, by whole seconds.
func skipClock(t *testing.T, d time.Duration) {
	t.Helper()
	before, err := strconv.Atoi(os.Getenv(secondsEnv))
	Must(t, err)
	t.Setenv(secondsEnv, strconv.Itoa(before+int(d.Seconds())))
}

func needAlteredBuild(t *testing.T) {
	t.Helper()
	if os.Getenv(secondsEnv) == "" {
		t.Skip("TestInABuildThatCanBeSuspended runs this")
	}
}
