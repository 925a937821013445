package main

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// tieCommand makes the command die if the wrapper is killed. It also has the
// wrapper adopt the command's orphans: in a container nobody else may reap
// them, and zombies would keep the group alive for ever.
func tieCommand(attr *syscall.SysProcAttr) {
	attr.Pdeathsig = syscall.SIGKILL
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // failing that, init reaps them
}

// tieGroup does for the rest of the group what Pdeathsig does for the command.
// When one end of a pipe closes, as it does at the wrapper's death, the kernel
// signals the owner of the other end. Either may close first, so both are set.
// Where this is refused, only the command itself is tied.
func tieGroup(id int) (untie func()) {
	var ends [2]int
	if unix.Pipe2(ends[:], unix.O_CLOEXEC) != nil {
		return func() {}
	}
	for _, fd := range ends {
		for _, set := range [][2]int{{unix.F_SETOWN, -id}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
			if _, err := unix.FcntlInt(uintptr(fd), set[0], set[1]); err != nil {
				break
			}
		}
	}
	return func() {
		_ = unix.Close(ends[0])
		_ = unix.Close(ends[1])
	}
}
