//go:build unix

package main

import (
	"encoding/gob"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// The wrapper and the keeper talk over a socket. The keeper reports that it is
// ready, gets one launch, reports how that went, and then takes orders.

// A launch is the command to start. It is not among the keeper's arguments, so
// that killing a job by its command line spares the keeper.
type launch struct {
	Path         string
	Args         []string
	Foreground   bool
	AllowDaemons bool
}

type order struct {
	Action   action
	Signal   syscall.Signal
	Patience time.Duration // of freezeJob: how long an inner run gets to suspend itself
}

type action int

const (
	signalCommand      action = iota + 1
	signalGroup               // the command's process group
	signalOutsideGroup        // the rest of the job
	signalJob                 // both
	freezeJob                 // answered by jobFrozen
	continueJob
	killJob
)

type jobReport struct {
	Event   event
	Group   int                // of commandStarted
	Code    int                // of commandRefused
	Message string             // of commandRefused
	Status  syscall.WaitStatus // of commandStopped and commandExited
	Signal  syscall.Signal     // of keeperSignalled
}

type event int

const (
	keeperReady event = iota + 1
	keeperSignalled
	commandStarted
	commandRefused
	commandStopped
	commandExited
	jobFrozen
)

// A keeperLink is the wrapper's end of the socket.
type keeperLink struct {
	pid     int                // the keeper's, or 0 once it has been reaped
	status  syscall.WaitStatus // the keeper's, from then on
	socket  *os.File
	orders  *gob.Encoder
	reports <-chan jobReport // closed when the keeper exits
}

// startKeeper runs this program again, with the environment for the command.
func startKeeper(env []string) (*keeperLink, error) {
	program, err := ownProgram()
	if err != nil {
		return nil, err
	}
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	// The keeper inherits its end under whatever number it has. ExtraFiles would
	// take descriptor 3, which the caller may have opened for the command.
	defer syscall.Close(ends[1])
	syscall.CloseOnExec(ends[0])
	socket := os.NewFile(uintptr(ends[0]), "keeper")

	process := inheritingStandardFiles(program, []string{keeperName, keeperFlag, strconv.Itoa(ends[1])})
	process.Env = env
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // to outlive a SIGKILL for the wrapper's group
	if err := process.Start(); err != nil {
		_ = socket.Close()
		return nil, err
	}
	pid := process.Process.Pid
	_ = process.Process.Release() // reap does the waiting
	return &keeperLink{pid: pid, socket: socket, orders: gob.NewEncoder(socket), reports: receive[jobReport](gob.NewDecoder(socket))}, nil
}

// ownProgram prefers the path that still leads to this very program after an
// upgrade has replaced its file, as one may during a long wait.
func ownProgram() (string, error) {
	const running = "/proc/self/exe"
	if _, err := os.Stat(running); err == nil {
		return running, nil
	}
	if path, err := os.Executable(); err == nil {
		return path, nil
	}
	return exec.LookPath(os.Args[0])
}

// receive delivers messages until the other process has closed its end.
func receive[Message any](from *gob.Decoder) <-chan Message {
	messages := make(chan Message)
	go func() {
		defer close(messages)
		for {
			var m Message
			if from.Decode(&m) != nil {
				return
			}
			messages <- m
		}
	}()
	return messages
}

func (k *keeperLink) order(what action, sig syscall.Signal) { k.send(order{Action: what, Signal: sig}) }

// send fails only if the keeper has exited, which the end of its reports shows.
func (k *keeperLink) send(message any) {
	k.wake()
	_ = k.orders.Encode(message)
}

// await is for a report that is due. It gives false if the keeper has exited.
func (k *keeperLink) await() (jobReport, bool) {
	for {
		select {
		case r, open := <-k.reports:
			return r, open
		case <-time.After(pollEvery):
			k.wake()
		}
	}
}

// wake is in case someone has stopped the keeper.
func (k *keeperLink) wake() {
	if k.pid != 0 {
		_ = syscall.Kill(k.pid, syscall.SIGCONT)
	}
}

// reap collects the wrapper's children until the keeper is among them, or with
// WNOHANG until none is ready. The others are from before its exec, or are the
// orphans that come to pid 1.
func (k *keeperLink) reap(options int) {
	for k.pid != 0 {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, options|syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return
		case pid != k.pid:
		case status.Exited() || status.Signaled():
			k.pid, k.status = 0, status
		default:
			k.wake() // or it would never see the job end
		}
	}
}

// close waits for the keeper, which succeeds only if none of the job is left.
func (k *keeperLink) close() (succeeded bool) {
	_ = syscall.Shutdown(int(k.socket.Fd()), syscall.SHUT_WR)
	for range k.reports {
	}
	_ = k.socket.Close()
	k.reap(0)
	return k.pid == 0 && k.status.ExitStatus() == 0
}
