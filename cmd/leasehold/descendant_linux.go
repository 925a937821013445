package main

import (
	"os"
	"syscall"
)

// A descendant is a process of the job, as it was when the job was listed.
type descendant struct {
	processInfo
	innerRun       int  // the pid of the run inside the job that looks after it, or 0
	amongStrangers bool // its process group has members that are not the job's
}

type processInfo struct {
	pid, parent, group, session int
	born                        uint64 // tells it from a later process with its pid
	name                        string
	stopped                     bool
}

// signal holds the process by a handle before it checks who that is, so the
// signal cannot go to a successor.
func (d descendant) signal(sig syscall.Signal) {
	handle, err := os.FindProcess(d.pid)
	if err != nil {
		return
	}
	defer func() { _ = handle.Release() }()
	if now, found := readProcess(d.pid); found && now.born == d.born {
		_ = handle.Signal(sig) // fails for another user's
	}
}

// signalGroup signals d's process group if d is still in it, which shows that
// the number has not been reused. It reports whether d was.
func (d descendant) signalGroup(sig syscall.Signal) bool {
	now, found := readProcess(d.pid)
	if !found || now.born != d.born || now.group != d.group {
		return false
	}
	_ = syscall.Kill(-d.group, sig) // fails if they are all another user's
	return true
}
