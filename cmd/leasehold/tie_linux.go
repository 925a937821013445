package main

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// tieCommand makes the command die if the keeper is killed.
func tieCommand(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// tieGroup does for the rest of its group what Pdeathsig does for the command.
// When one end of a pipe closes, as it does at the keeper's death, the kernel
// signals the owner of the other end. Either may close first, so both are set.
// The owner is that very group, and never a later one with its number.
// Where this is refused, only the command itself is tied.
func tieGroup(id int) {
	var ends [2]int
	if unix.Pipe2(ends[:], unix.O_CLOEXEC) != nil {
		return
	}
	for _, fd := range ends {
		for _, set := range [][2]int{{unix.F_SETOWN, -id}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
			if _, err := unix.FcntlInt(uintptr(fd), set[0], set[1]); err != nil {
				break
			}
		}
	}
}
