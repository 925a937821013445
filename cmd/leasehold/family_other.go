//go:build unix && !linux

package main

import (
	"errors"
	"syscall"
)

// A family is all the descendants of the keeper. Here those outside the command's
// process group cannot be listed, so they are not signalled. But they can be
// waited for, as flock(1) does: each inherits a pipe, which closes with the last.
type family struct {
	watched, inherited int // the pipe's ends, or -1
}

func becomeKeeper() {}

func newFamily(allowDaemons bool) (*family, error) {
	if allowDaemons {
		return &family{watched: -1, inherited: -1}, nil
	}
	var ends [2]int
	if err := syscall.Pipe(ends[:]); err != nil {
		return nil, err
	}
	syscall.CloseOnExec(ends[0])
	return &family{watched: ends[0], inherited: ends[1]}, syscall.SetNonblock(ends[0], true)
}

// remains reports whether any of the job is left, once the command has exited.
func (f *family) remains(bool) bool {
	if f.watched < 0 {
		return false
	}
	if f.inherited >= 0 {
		_ = syscall.Close(f.inherited)
		f.inherited = -1
	}
	n, err := syscall.Read(f.watched, make([]byte, 4096))
	return n > 0 || errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EINTR)
}

func (*family) list() []descendant { return nil }

// A descendant is what list would give. There are none to signal.
type descendant struct {
	pid, group, innerRun    int
	stopped, amongStrangers bool
}

func (descendant) signal(syscall.Signal) {}

func (descendant) signalGroup(syscall.Signal) bool { return false }
