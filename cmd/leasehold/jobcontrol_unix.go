//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The shell knows only the wrapper's process group. This file makes the
// command's group stop and continue with it, as if they were one job. A stopped
// wrapper renews nothing, so the command must never run while it is stopped.

const (
	ownGroup = 0 // as a target of kill

	// tidyUp is the time that a program gets to restore the terminal after Ctrl-Z.
	tidyUp = 50 * time.Millisecond
)

func wantsTerminal(sig syscall.Signal) bool { return sig == syscall.SIGTTIN || sig == syscall.SIGTTOU }

// passOnStop handles a signal that would have stopped the wrapper.
func (g *group) passOnStop(sig syscall.Signal) {
	switch {
	case wantsTerminal(sig) && g.terminal.takeBack(g.id): // for a pager, say, further down the pipeline
	case wantsTerminal(sig) && g.terminal.isOurs(): // since the signal was sent
	case !canBeContinued():
	case g.exited:
		g.suspend(0)
	default:
		g.stopAsked = true
		g.signal(sig)
	}
}

// followStop handles a command that has stopped.
func (g *group) followStop() {
	if g.nested && !g.stopAsked && !g.terminal.belongsTo(g.id) {
		g.stoppedBy = syscall.SIGTTIN // another wrapper can stop only by SIGSTOP, whatever its reason
	}
	asksForTerminal := wantsTerminal(g.stoppedBy)
	switch {
	case asksForTerminal && g.terminal.lend(g.id):
		g.proceed()
	case !canBeContinued():
		if g.stoppedBy == syscall.SIGTSTP {
			g.proceed()
		}
	case g.stopAsked:
		g.suspend(0)
	case asksForTerminal:
		g.suspend(g.stoppedBy)
	case g.terminal.belongsTo(g.id):
		g.suspend(syscall.SIGTSTP)
	}
	// Otherwise someone paused the command alone, and it keeps its lease.
}

// suspend freezes the command's group, stops the wrapper, and returns once both
// go on. If relay is set, the rest of the wrapper's job gets it: the terminal
// sent it to the command's group only.
func (g *group) suspend(relay syscall.Signal) {
	time.Sleep(min(tidyUp, g.grace/2))
	g.signal(syscall.SIGSTOP) // some of its processes may ignore the other stops
	hadTerminal := g.terminal.takeBack(g.id)

	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	if relay != 0 {
		signal.Ignore(relay)
		_ = syscall.Kill(ownGroup, relay)
		signal.Notify(g.stops, relay)
	}
	// SIGSTOP, since Go cannot give a caught signal its default action back.
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	<-continued // kill may return before this thread has stopped

	g.stopAsked = false
	for len(g.stops) > 0 {
		<-g.stops
	}
	if hadTerminal {
		g.terminal.lend(g.id)
	}
	g.proceed()
}

// canBeContinued is false in the session leader's group, as under ssh -t or in
// a container, where no shell would ever continue a stopped wrapper.
func canBeContinued() bool {
	session, err := unix.Getsid(0)
	return err == nil && session != syscall.Getpgrp()
}

// exitForInterruption is the exit after a signal that was sent to the wrapper.
func exitForInterruption(sig syscall.Signal) *exit {
	if sig == syscall.SIGINT && (isTerminal(os.Stdin) || isTerminal(os.Stderr)) {
		return interruptShell(os.Getpid())
	}
	return exitForSignal(sig)
}

// interruptShell ends the wrapper with SIGINT itself. A shell shows that as 130
// too, but only then does it take Ctrl-C to end its loop or script.
func interruptShell(target int) *exit {
	e := exitForSignal(syscall.SIGINT)
	if session, _ := unix.Getsid(0); session != os.Getpid() && !signal.Ignored(syscall.SIGINT) {
		e.last = func() {
			signal.Reset(syscall.SIGINT)
			_ = syscall.Kill(target, syscall.SIGINT)
			time.Sleep(time.Second) // another thread may be the one to get it
		}
	}
	return e
}
