//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// A terminal is the controlling terminal, which serves one process group at a
// time. Without one, fd is -1 and it belongs to nobody.
type terminal struct {
	fd    int
	stops chan<- os.Signal // where the wrapper catches SIGTTOU
	modes *term.State      // from before it was first lent
}

func openTerminal(stops chan<- os.Signal) *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		fd = -1
	}
	return &terminal{fd: fd, stops: stops}
}

func (t *terminal) close() { _ = unix.Close(t.fd) }

// offerAtStart reports whether the command is to take the terminal at once, as
// it does if the wrapper is a whole job in the foreground. In a script or a
// pipeline, the others need it too, for Ctrl-C at least, so there the command
// gets it only when it first uses it.
func (t *terminal) offerAtStart() bool {
	if !t.isOurs() || syscall.Getpgrp() != os.Getpid() || !isTerminal(os.Stdout) {
		return false
	}
	t.saveModes()
	return true
}

func (t *terminal) belongsTo(group int) bool {
	foreground, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	return err == nil && foreground == group
}

func (t *terminal) isOurs() bool { return t.belongsTo(syscall.Getpgrp()) }

// lend reports whether group has the terminal now.
func (t *terminal) lend(group int) bool {
	if t.isOurs() {
		t.saveModes()
		t.giveTo(group)
	}
	return t.belongsTo(group)
}

// takeBack reports whether group had the terminal. It continues the processes
// of the wrapper's job that stopped for want of it.
func (t *terminal) takeBack(group int) bool {
	if !t.belongsTo(group) {
		return false
	}
	t.giveTo(syscall.Getpgrp())
	_ = syscall.Kill(ownGroup, syscall.SIGCONT)
	return true
}

func (t *terminal) giveTo(group int) {
	signal.Ignore(syscall.SIGTTOU) // which the call raises in the background
	defer signal.Notify(t.stops, syscall.SIGTTOU)
	_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) // callers look at who has it
}

func (t *terminal) saveModes() {
	if t.modes == nil {
		t.modes, _ = term.GetState(t.fd)
	}
}

// restoreModes undoes a killed command's raw mode. A shell would, but it sees
// only the wrapper, which exits.
func (t *terminal) restoreModes() {
	if t.modes != nil {
		_ = term.Restore(t.fd, t.modes)
	}
}
