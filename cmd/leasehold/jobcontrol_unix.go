//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The shell knows only the wrapper's process group. This file makes the job
// stop and continue with it. A stopped wrapper renews nothing, so the job must
// never run while it is stopped.

const (
	ownGroup = 0 // as a target of kill

	// tidyUp is the time that a program gets to restore the terminal after Ctrl-Z.
	tidyUp = 50 * time.Millisecond

	// innerRunPatience is the time that a run inside the job gets to suspend itself.
	innerRunPatience = time.Second
)

func wantsTerminal(sig syscall.Signal) bool { return sig == syscall.SIGTTIN || sig == syscall.SIGTTOU }

// passOnStop handles a signal that would have stopped the wrapper.
func (j *job) passOnStop(sig syscall.Signal) {
	switch {
	case wantsTerminal(sig) && j.terminal.takeBack(j.group): // for a pager, say, further down the pipeline
	case wantsTerminal(sig) && j.terminal.isOurs(): // since the signal was sent
	case !canBeContinued():
	case j.exited:
		j.suspend(0)
	default:
		j.stopAsked = true
		j.keeper.order(signalGroup, sig)
	}
}

// followStop handles a command that has stopped.
func (j *job) followStop() {
	if j.nested && !j.stopAsked && !j.terminal.belongsTo(j.group) {
		j.stoppedBy = syscall.SIGTTIN // another wrapper can stop only by SIGSTOP, whatever its reason
	}
	asksForTerminal := wantsTerminal(j.stoppedBy)
	switch {
	case asksForTerminal && j.terminal.lend(j.group):
		j.proceed()
	case !canBeContinued():
		if j.stoppedBy == syscall.SIGTSTP {
			j.proceed()
		}
	case j.stopAsked:
		j.suspend(0)
	case asksForTerminal:
		j.suspend(j.stoppedBy)
	case j.terminal.belongsTo(j.group):
		j.suspend(syscall.SIGTSTP)
	}
	// Otherwise someone paused the command alone, and it keeps its lease.
}

// suspend freezes the job, stops the wrapper, and returns once both
// go on. If relay is set, the rest of the wrapper's group gets it: the terminal
// sent it to the command's group only.
func (j *job) suspend(relay syscall.Signal) {
	time.Sleep(min(tidyUp, j.grace/2))
	postponed := j.freeze()
	hadTerminal := j.terminal.takeBack(j.group)

	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	if relay != 0 {
		signal.Ignore(relay)
		_ = syscall.Kill(ownGroup, relay)
		signal.Notify(j.stops, relay)
	}
	// SIGSTOP, since Go cannot give a caught signal its default action back.
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	<-continued // kill may return before this thread has stopped

	j.stopAsked = false
	for len(j.stops) > 0 {
		<-j.stops
	}
	if hadTerminal {
		j.terminal.lend(j.group)
	}
	j.proceed()
	for _, r := range postponed {
		j.note(r)
	}
}

// freeze returns once every process of the job has been sent SIGSTOP. Some may
// ignore the other stops, or be in a group that did not get them. It gives the
// reports that came meanwhile, since acting on one now could undo the freeze.
func (j *job) freeze() (postponed []jobReport) {
	j.keeper.send(order{Action: freezeJob, Patience: min(innerRunPatience, j.grace/2)})
	for {
		r, open := j.keeper.await()
		if !open || r.Event == jobFrozen {
			return postponed
		}
		if r.Event != commandStopped {
			postponed = append(postponed, r)
		}
	}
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
