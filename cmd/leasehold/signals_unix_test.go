//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

// untilDone ends by itself after the test, so no test has to kill by pid.
const untilDone = `while [ -e step ] && [ ! -e done ]; do sleep 0.05; done`

const countingStep = `trap 'n=$((n+1))' TERM; echo $$ ready; ` + untilDone + `; echo "count $n."`

// withStep runs p in a directory of its own, which has text as the file "step".
func (p *process) withStep(text string) *process {
	p.Dir = p.t.TempDir()
	must(p.t, os.WriteFile(filepath.Join(p.Dir, "step"), []byte(text), 0o600))
	return p
}

func (p *process) letFinish() { must(p.t, os.WriteFile(filepath.Join(p.Dir, "done"), nil, 0o600)) }

func TestASignalledApplicationGetsOneSignalAndAllTheTimeItNeeds(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *testredis.Server) {
		p := script(t, s.URL(), "--ttl 2 k", "sh step; true").withStep(countingStep)
		p.ready()
		must(t, p.Process.Signal(syscall.SIGTERM))
		time.Sleep(2500 * time.Millisecond) // past the grace, and the TTL
		script(t, s.URL(), "-n k", "").expect(75)
		p.letFinish()
		p.expect(128+15, "count 1.")
		expectOnlyFences(t, s)
	})
}

func TestACommandThatCrashesHasNothingKilledForIt(t *testing.T) {
	t.Parallel()
	p := script(t, testredis.Mini(t).URL(), "--ttl 3 k", "sh step & read x; kill -KILL $$").withStep(countingStep)
	p.ready()
	must(t, p.input.Close())
	p.output.await(t, "the command has exited")
	p.letFinish()
	p.expect(128+9, "count .")
}

func TestKillAfterBoundsTheTimeFromASignal(t *testing.T) {
	t.Parallel()
	for text, c := range map[string]struct {
		signalled bool
		code      int
	}{
		"exec sh step":                       {true, 128 + 9},
		"trap 'exit 0' TERM; sh step & wait": {true, 128 + 9},
		"sh step; true":                      {true, 128 + 15},
		"sh step & read x; kill -TERM $$":    {false, 128 + 15},
	} {
		s := testredis.Mini(t)
		p := script(t, s.URL(), "--kill-after 0.5 k", text).withStep(countingStep)
		step := p.ready()
		began := time.Now()
		if c.signalled {
			must(t, p.Process.Signal(syscall.SIGTERM))
		} else {
			must(t, p.input.Close())
		}
		p.expect(c.code, "--kill-after")
		if took := time.Since(began); took < 500*time.Millisecond || alive(step) {
			t.Errorf("%s: ended after %v, and the step lives: %v", text, took, alive(step))
		}
		expectOnlyFences(t, s)
	}
}

func TestKillAfterSparesAJobThatNobodyAskedToEnd(t *testing.T) {
	t.Parallel()
	p := script(t, testredis.Mini(t).URL(), "--kill-after 0.1 k", "trap 'exit 3' USR1; sh step & wait").withStep(countingStep)
	p.ready()
	must(t, p.Process.Signal(syscall.SIGUSR1))
	p.output.await(t, "the command has exited")
	p.letFinish()
	p.expect(3, "count .")
}

func TestKillAfterGivesALostLeaseNoMoreTime(t *testing.T) {
	t.Parallel()
	s := testredis.Mini(t)
	p := script(t, s.URL(), "--kill-after 1h --ttl 2 k", "sh step; true").withStep(countingStep)
	p.ready()
	must(t, p.Process.Signal(syscall.SIGTERM))
	tool(t, s.URL(), "break", "k").expect(0)
	p.expect(76)
}

func TestASignalToTheCommandsParentIsASignalToRun(t *testing.T) {
	t.Parallel()
	script(t, testredis.Mini(t).URL(), "k", "kill -TERM $PPID; read x").expect(128 + 15)
}

func TestTheCommandInheritsTheCallersDescriptors(t *testing.T) {
	t.Parallel()
	p := script(t, testredis.Mini(t).URL(), "k", "echo three >&3; echo four >&4")
	p.Path, p.Args = "/bin/sh", append([]string{"sh", "-c", `exec "$@" 3>&1 4>&1`, "sh"}, p.Args...)
	if output := p.expect(0); strings.Join(strings.Fields(output), " ") != "three four" {
		t.Errorf("wrote %q", output)
	}
}
