//go:build unix

package main

import (
	"encoding/gob"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

const (
	keeperName = "lease-keeper" // unlike the wrapper's, so that killing that by name spares it
	keeperFlag = "--keep-job"

	// keeperPollEvery is for changes that bring no SIGCHLD. A look may read all of /proc.
	keeperPollEvery = 50 * time.Millisecond
)

// A keeper is the process between the wrapper and the command. It starts, reaps
// and signals the job, and exits when the job has gone. The wrapper could not do
// that itself: something must outlive its SIGKILL to kill the job, and it may
// have children from before its exec, whose orphans would pass for the job's.
//
// One goroutine both reaps and signals, so no child's pid is freed in between.
type keeper struct {
	reports *gob.Encoder
	family  *family
	command int // its pid, or 0 once it has been reaped
	group   int // the command's process group, or 0 once that is empty and its number may be reused
	frozen  []descendant
	killing bool
}

// keepJobIfAsked does not return if this process was started as a keeper.
func keepJobIfAsked() {
	if len(os.Args) != 3 || os.Args[1] != keeperFlag {
		return
	}
	if fd, err := strconv.Atoi(os.Args[2]); err == nil {
		syscall.CloseOnExec(fd)
		keepJob(os.NewFile(uintptr(fd), "wrapper"))
		os.Exit(0)
	}
}

func keepJob(wrapper *os.File) {
	runtime.LockOSThread() // Linux sends the parent-death signal when the forking thread ends
	signals := catchSignals()
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	becomeKeeper()

	k := &keeper{reports: gob.NewEncoder(wrapper)}
	k.report(jobReport{Event: keeperReady})
	fromWrapper := gob.NewDecoder(wrapper)
	var l launch
	if fromWrapper.Decode(&l) != nil {
		return
	}
	c := &command{path: l.Path, args: l.Args}
	if err := k.start(c, l); err != nil {
		refusal := c.cannotStart(err)
		k.report(jobReport{Event: commandRefused, Code: refusal.code, Message: refusal.message})
		return
	}
	k.report(jobReport{Event: commandStarted, Group: k.group})
	k.serve(mergeRepeats(receive[order](fromWrapper)), signals, children)
}

// mergeRepeats drops an order that is the same as the one still waiting, as the
// kernel does with signals. Each may cost a listing, so a stream of them would
// otherwise fill the socket, and a kill would wait behind them all.
func mergeRepeats(orders <-chan order) <-chan order {
	waiting := make(chan order, 1)
	go func() {
		defer close(waiting)
		var last order
		for o := range orders {
			if o != last || len(waiting) == 0 {
				waiting <- o
				last = o
			}
		}
	}()
	return waiting
}

// report fails only if the wrapper has died, which the end of its orders shows.
func (k *keeper) report(r jobReport) { _ = k.reports.Encode(r) }

func (k *keeper) start(c *command, l launch) (err error) {
	attr := &syscall.SysProcAttr{Setpgid: true}
	tieCommand(attr)
	if l.Foreground {
		tty := openTerminal(nil)
		defer tty.close()
		attr.Foreground, attr.Ctty = true, tty.fd
	}
	start := func(c *command) error {
		cmd := inheritingStandardFiles(c.path, c.args)
		cmd.SysProcAttr = attr
		if err := cmd.Start(); err != nil {
			return err
		}
		k.command, k.group = cmd.Process.Pid, cmd.Process.Pid
		tieGroup(k.group)
		_ = cmd.Process.Release() // reap does the waiting, since Cmd.Wait cannot see a stop
		return nil
	}

	if k.family, err = newFamily(l.AllowDaemons); err != nil {
		return err
	}
	if err = start(c); !errors.Is(err, syscall.ENOEXEC) {
		return err
	}
	if err := checkShellScript(c.path); err != nil {
		return err
	}
	return start(c.underShell())
}

// serve returns once the job has gone.
func (k *keeper) serve(orders <-chan order, signals, children <-chan os.Signal) {
	for !k.gone() {
		if k.killing {
			k.kill() // again and again, for those that were forked meanwhile
		}
		var poll <-chan time.Time
		if k.command == 0 || k.killing {
			poll = time.After(keeperPollEvery)
		}
		select {
		case <-children:
		case <-poll:
		case sig := <-signals:
			k.report(jobReport{Event: keeperSignalled, Signal: sig.(syscall.Signal)})
		case o, open := <-orders:
			if !open { // the wrapper has died, and the keys will run out
				orders, o = nil, order{Action: killJob}
			}
			k.obey(o)
		}
	}
}

func (k *keeper) gone() bool {
	hasChildren := k.reap()
	k.forgetEmptyGroup()
	return k.command == 0 && k.group == 0 && !k.family.remains(hasChildren)
}

// reap collects every child that has changed state, adopted ones too.
func (k *keeper) reap() (hasChildren bool) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return !errors.Is(err, syscall.ECHILD)
		case pid != k.command:
		case status.Exited() || status.Signaled():
			k.command = 0
			k.report(jobReport{Event: commandExited, Status: status})
		default:
			k.report(jobReport{Event: commandStopped, Status: status})
		}
	}
}

// forgetEmptyGroup need not look while the command's pid reserves the number.
func (k *keeper) forgetEmptyGroup() {
	if k.command == 0 && k.group != 0 && errors.Is(syscall.Kill(-k.group, 0), syscall.ESRCH) {
		k.group = 0
	}
}
