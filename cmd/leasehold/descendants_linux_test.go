package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

// escapes are scripts that run "sh step" outside their own process group.
var escapes = map[string]string{
	"timeout":     "timeout 20 sh step; true",
	"setsid":      "setsid sh step & wait",
	"double fork": "(setsid sh step &); " + untilDone,
	"set -m":      "bash -c 'set -m; sh step & wait'; true",
}

const stubbornStep = `trap 'echo asked' TERM; echo $$ ready; ` + untilDone

func needTools(t *testing.T) {
	for _, name := range []string{"bash", "setsid", "timeout"} {
		if _, err := exec.LookPath(name); err != nil {
			t.Skip("needs " + name)
		}
	}
}

func eachEscape(t *testing.T, f func(t *testing.T, text string)) {
	t.Parallel()
	needTools(t)
	for name, text := range escapes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f(t, text)
		})
	}
}

func running(pid int) bool { return state(strconv.Itoa(pid)) != "Z" }

func TestASignalReachesEveryDescendantAndTheKeysWaitForThem(t *testing.T) {
	eachEscape(t, func(t *testing.T, text string) {
		s := testredis.Mini(t)
		p := script(t, s.URL(), "k", text).withStep(stubbornStep)
		step := p.ready()
		must(t, p.Process.Signal(syscall.SIGTERM))
		p.output.await(t, "asked")
		p.output.await(t, "the command has exited")
		script(t, s.URL(), "-n k", "").expect(75)
		p.letFinish()
		if p.expect(128 + 15); running(step) {
			t.Error("the step outlived the keys")
		}
		expectOnlyFences(t, s)
	})
}

func TestAMaximumHoldStopsEveryDescendant(t *testing.T) {
	eachEscape(t, func(t *testing.T, text string) {
		p := script(t, testredis.Mini(t).URL(), "--max-hold 2 --ttl 10 k", text).withStep(stubbornStep)
		step := p.ready()
		if p.expect(76, "asked"); running(step) {
			t.Error("the step outlived the keys")
		}
	})
}

func TestALossKillsAnEscapedDescendantBeforeTheKeysRunOut(t *testing.T) {
	needTools(t)
	testredis.EachSingle(t, func(t *testing.T, s *testredis.Server) {
		addr, proxy := proxyTo(t, s)
		has := exists(t, s)
		p := script(t, "redis://"+addr, "--ttl 3 k", escapes["double fork"]).withStep(stubbornStep)
		step := p.ready()
		proxy.Swallow()
		testredis.Eventually(t, patience, "the step dies", func() bool { return !running(step) })
		if !has("k") {
			t.Error("the key ran out first")
		}
		proxy.Heal()
		p.expect(76, "lease lost")
	})
}

func TestALossStopsDescendantsThatKeepForking(t *testing.T) {
	t.Parallel()
	needTools(t)
	for name, step := range map[string]string{
		"each in a new session":    `[ -e step ] && setsid sh step &`,
		"in one group, quickly":    `hop() { [ -e step ] && hop & }; hop`,
		"children that live on":    `while [ -e step ]; do setsid sh -c 'while [ -e step ]; do sleep 1; done' & sleep 0.02; done`,
		"a child that is put back": `while [ -e step ]; do setsid -w sleep 1; done`,
	} {
		t.Run(name, func(t *testing.T) {
			s := testredis.Mini(t)
			p := script(t, s.URL(), "--ttl 2 k", `trap '' TERM; setsid bash step & echo ready; `+untilDone).withStep(step)
			allGone := p.watchDescendants()
			p.ready()
			tool(t, s.URL(), "break", "k").expect(0)
			if p.expect(76); !allGone() {
				t.Error("part of the job runs on")
			}
		})
	}
}

func TestKeysAreHeldForADaemon(t *testing.T) {
	t.Parallel()
	needTools(t)
	s := testredis.Mini(t)
	p := script(t, s.URL(), "k", "setsid sh step & exit 3").withStep(untilDone).start()
	p.output.await(t, "--allow-daemons")
	script(t, s.URL(), "-n k", "").expect(75)
	p.letFinish()
	p.expect(3)
	expectOnlyFences(t, s)
}

func TestAnAllowedDaemonIsNeitherAwaitedNorSignalled(t *testing.T) {
	t.Parallel()
	needTools(t)
	const daemon = `trap 'echo > signalled' TERM; echo $$ ready; exec >/dev/null 2>&1; ` + untilDone
	for name, c := range map[string]struct {
		end  func(p *process, url string)
		code int
	}{
		"exit":   {func(p *process, _ string) { fmt.Fprintln(p.input) }, 0},
		"signal": {func(p *process, _ string) { must(p.t, p.Process.Signal(syscall.SIGTERM)) }, 128 + 15},
		"loss":   {func(p *process, url string) { tool(p.t, url, "break", "k").expect(0) }, 76},
	} {
		t.Run(name, func(t *testing.T) {
			s := testredis.Mini(t)
			p := script(t, s.URL(), "--allow-daemons --ttl 3 k", "setsid sh step & read x").withStep(daemon)
			pid := p.ready()
			c.end(p, s.URL())
			p.expect(c.code)
			expectOnlyFences(t, s)
			if _, err := os.Stat(p.Dir + "/signalled"); err == nil || !running(pid) {
				t.Error("the daemon was signalled")
			}
		})
	}
}

func TestAllowingDaemonsLetsNoOtherDescendantGo(t *testing.T) {
	t.Parallel()
	needTools(t)
	s := testredis.Mini(t)
	p := script(t, s.URL(), "--allow-daemons --ttl 3 k", "timeout 20 sh step &").withStep(stubbornStep)
	step := p.ready()
	p.output.await(t, "the command has exited")
	tool(t, s.URL(), "break", "k").expect(0)
	if p.expect(76); running(step) {
		t.Error("the step outlived the keys")
	}
}

func TestEveryDescendantDiesWithTheWrapper(t *testing.T) {
	eachEscape(t, func(t *testing.T, text string) {
		p := script(t, testredis.Mini(t).URL(), "k", text).withStep(stubbornStep)
		step := p.ready()
		must(t, syscall.Kill(-p.Process.Pid, syscall.SIGKILL)) // its whole group, as a shell's kill -9 %1 does
		testredis.Eventually(t, patience, "the step dies", func() bool { return !running(step) })
	})
}

func TestAKilledKeeperKillsTheGroupAndFreesNoKey(t *testing.T) {
	t.Parallel()
	s := testredis.Mini(t)
	p := script(t, s.URL(), "k", "sh step & read x; kill -KILL $PPID; wait").withStep(stubbornStep)
	step := p.ready()
	fmt.Fprintln(p.input)
	p.expect(128+9, "may still be running")
	testredis.Eventually(t, patience, "the step dies", func() bool { return !running(step) })
	if !exists(t, s)("k") {
		t.Error("released, with nobody to say that the job had gone")
	}
}

func TestALossKillsTheJobOfAStoppedKeeper(t *testing.T) {
	t.Parallel()
	script(t, testredis.Mini(t).URL(), "--max-hold 0.5 --ttl 2 k", "trap '' TERM; kill -STOP $PPID; read x").expect(76)
}

func TestAStoppedKeeperDoesNotKeepTheKeysOfAJobThatHasEnded(t *testing.T) {
	t.Parallel()
	s := testredis.Mini(t)
	script(t, s.URL(), "k", "sleep 0.3; kill -STOP $PPID; exit 3").expect(3)
	expectOnlyFences(t, s)
}

// As from: while kill $pid; do :; done. Each signal costs the keeper a listing.
func TestAStreamOfSignalsDoesNotDelayTheKill(t *testing.T) {
	const crowd = `trap '' TERM; for i in $(seq 500); do sleep 14 & done; echo $$ ready; wait`
	s := testredis.Mini(t)
	p := script(t, s.URL(), "--ttl 2 k", crowd)
	command := p.ready()
	signalFor := func(limit time.Duration) {
		for began := time.Now(); time.Since(began) < limit && running(command); time.Sleep(100 * time.Microsecond) {
			_ = p.Process.Signal(syscall.SIGTERM) // it may just have exited
		}
	}
	signalFor(time.Second)
	tool(t, s.URL(), "break", "k").expect(0)
	if signalFor(3 * time.Second); running(command) {
		t.Fatal("the job runs on, 3 s after a loss")
	}
	p.expect(76)
}

// As pid 1, run inherits every orphan in the container in the same way.
func TestAChildFromBeforeTheRunIsReaped(t *testing.T) {
	t.Parallel()
	p := script(t, testredis.Mini(t).URL(), "k", `kill $helper; while kill -0 $helper; do sleep 0.05; done; exit 3`).withStep(untilDone)
	p.Path, p.Args = "/bin/sh", append([]string{"sh", "-c", `sh step & helper=$! exec "$@"`, "sh"}, p.Args...)
	p.expect(3)
}

func TestAChildFromBeforeTheRunIsNotPartOfTheJob(t *testing.T) {
	t.Parallel()
	p := script(t, testredis.Mini(t).URL(), "--max-hold 0.5 --ttl 2 k", untilDone).withStep(untilDone)
	p.Path, p.Args = "/bin/sh", append([]string{"sh", "-c", `sh step >/dev/null 2>&1 & echo $! ready; exec "$@"`, "sh"}, p.Args...)
	bystander := p.ready()
	if p.expect(76); !running(bystander) {
		t.Error("it was killed")
	}
}

func TestAnEscapedOrNestedProcessGetsOneSignal(t *testing.T) {
	t.Parallel()
	needTools(t)
	for name, text := range map[string]string{
		"setsid":         "setsid sh step & wait",
		"nested":         "INNER sh step; true",
		"nested, setsid": "setsid INNER sh -c 'setsid sh step & wait' & wait",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testredis.Mini(t)
			p := script(t, s.URL(), "k", strings.Replace(text, "INNER", inner(s.URL())+"other --", 1)).withStep(countingStep)
			p.ready()
			must(t, p.Process.Signal(syscall.SIGTERM))
			p.output.await(t, "the command has exited")
			p.letFinish()
			p.expect(128+15, "count 1.")
			expectOnlyFences(t, s)
		})
	}
}

func TestAStoppedDescendantIsContinuedToActOnASignal(t *testing.T) {
	t.Parallel()
	needTools(t)
	p := script(t, testredis.Mini(t).URL(), "k", "setsid sh step & wait").withStep(`trap 'echo asked; exit' TERM; echo $$ ready; kill -STOP $$`)
	step, err := os.FindProcess(p.ready()) // a handle, which cannot reach a successor
	must(t, err)
	t.Cleanup(func() { _ = step.Kill() })
	testredis.Eventually(t, patience, "the step stops", func() bool { return state(strconv.Itoa(step.Pid)) == "T" })
	must(t, p.Process.Signal(syscall.SIGTERM))
	p.expect(128+15, "asked")
}

func TestAnOuterLossKillsTheJobOfAnInnerRun(t *testing.T) {
	t.Parallel()
	needTools(t)
	s := testredis.Mini(t)
	p := script(t, s.URL(), "--ttl 3 k", inner(s.URL())+"other -- timeout 20 sh step").withStep(stubbornStep)
	step := p.ready()
	tool(t, s.URL(), "break", "k").expect(0)
	if p.expect(76); running(step) {
		t.Error("the step outlived the keys")
	}
}

func TestKeysAreHeldForADescendantThatCannotBeKilled(t *testing.T) {
	t.Parallel()
	const withoutKill, asNobody = "setpriv --bounding-set -kill --inh-caps -kill ", "setpriv --reuid 65534 "
	if exec.Command("sh", "-c", withoutKill+asNobody+"true").Run() != nil {
		t.Skip("needs root and setpriv")
	}
	s := testredis.Mini(t)
	p := script(t, s.URL(), "--kill-after 0.1 k", asNobody+`sh -c 'echo ready; read x'; true`)
	p.Path, p.Args = "/bin/sh", append([]string{"sh", "-c", "exec " + withoutKill + `"$@"`, "sh"}, p.Args...)
	p.ready()
	must(t, p.Process.Signal(syscall.SIGTERM))
	p.output.await(t, "cannot be killed")
	script(t, s.URL(), "-n k", "").expect(75)
	fmt.Fprintln(p.input)
	p.expect(128 + 15)
	expectOnlyFences(t, s)
}

func TestAProcessThatReusesAPidIsNotSignalled(t *testing.T) {
	t.Parallel()
	p := tool(t, "")
	p.Path, p.Args = "/bin/sh", []string{"sh", "-c", "echo $$ ready; read x"}
	successor, found := readProcess(p.ready())
	if !found {
		t.Fatal("not in /proc")
	}
	earlier := descendant{processInfo: successor}
	earlier.born--
	earlier.signal(syscall.SIGKILL)
	earlier.signalGroup(syscall.SIGKILL)
	fmt.Fprintln(p.input)
	p.expect(0)
}

// watchDescendants gives the job a pipe as descriptor 3. Once the wrapper has
// exited, the function returned reports whether every process has let go of it.
func (p *process) watchDescendants() (allGone func() bool) {
	r, w, err := os.Pipe()
	must(p.t, err)
	p.ExtraFiles = []*os.File{w}
	return func() bool {
		defer r.Close()
		must(p.t, w.Close())
		must(p.t, r.SetReadDeadline(time.Now().Add(2*time.Second))) // a parallel test's fork may hold it for a moment
		_, err := r.Read(make([]byte, 1))
		return !os.IsTimeout(err)
	}
}
