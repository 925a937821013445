//go:build unix

package main

import (
	"slices"
	"syscall"
	"time"
)

func (k *keeper) obey(o order) {
	switch o.Action {
	case signalCommand:
		if k.command != 0 {
			_ = syscall.Kill(k.command, o.Signal)
		}
	case signalGroup:
		k.signalGroup(o.Signal)
	case signalOutsideGroup:
		k.askToEnd(k.ownDescendants(), o.Signal)
	case signalJob:
		own := k.ownDescendants() // first, to spare what a handler starts in order to tidy up
		k.signalGroup(o.Signal)
		k.askToEnd(own, o.Signal)
	case freezeJob:
		k.freeze(o.Patience)
		k.report(jobReport{Event: jobFrozen})
	case continueJob:
		k.thaw()
	case killJob:
		k.killing = true
	}
}

// ownDescendants leaves out the jobs of inner runs, which pass signals on themselves.
func (k *keeper) ownDescendants() []descendant {
	return slices.DeleteFunc(k.family.list(), func(d descendant) bool { return d.innerRun != 0 })
}

// signalGroup can fail only if the group is empty, or all another user's.
func (k *keeper) signalGroup(sig syscall.Signal) {
	if k.group != 0 {
		_ = syscall.Kill(-k.group, sig)
	}
}

// signalOutsideGroup sends sig once to each of some, but not to the command's
// group. It goes by whole groups where it can, since a fork cannot outrun that.
func (k *keeper) signalOutsideGroup(some []descendant, sig syscall.Signal) {
	reached := map[int]bool{k.group: true}
	for _, d := range some {
		switch {
		case reached[d.group]:
		case d.amongStrangers:
			d.signal(sig)
		default:
			reached[d.group] = d.signalGroup(sig)
		}
	}
}

// askToEnd also continues the stopped, who could not act on sig.
func (k *keeper) askToEnd(some []descendant, sig syscall.Signal) {
	k.signalOutsideGroup(some, sig)
	for _, d := range some {
		if d.stopped && !k.killing {
			d.signal(syscall.SIGCONT)
		}
	}
}

func (k *keeper) kill() {
	k.signalGroup(syscall.SIGKILL)
	k.signalOutsideGroup(k.family.list(), syscall.SIGKILL)
}

// freeze stops whatever is running. It leaves alone the job of an inner run that
// has suspended itself: only that run knows whether its job may go on afterwards.
func (k *keeper) freeze(patience time.Duration) {
	suspended := k.awaitInnerRuns(patience)
	k.signalGroup(syscall.SIGSTOP)
	seen := map[int]bool{k.group: true}
	for {
		running := slices.DeleteFunc(k.family.list(), func(d descendant) bool {
			return d.stopped || seen[d.group] || suspended[d.innerRun]
		})
		if len(running) == 0 {
			return
		}
		k.signalOutsideGroup(running, syscall.SIGSTOP)
		k.frozen = append(k.frozen, running...)
		for _, d := range running {
			seen[d.group] = true
		}
	}
}

// awaitInnerRuns returns the pids of the inner runs that have suspended
// themselves. Those in the command's group were asked to. If one were frozen
// halfway, it would finish stopping itself after the thaw, and stay stopped.
func (k *keeper) awaitInnerRuns(patience time.Duration) (suspended map[int]bool) {
	for deadline := time.Now().Add(patience); ; time.Sleep(pollEvery) {
		all := k.family.list()
		runs := map[int]bool{}
		for _, d := range all {
			runs[d.innerRun] = true
		}
		suspended = map[int]bool{}
		waiting := false
		for _, d := range all {
			switch {
			case !runs[d.pid]:
			case d.stopped:
				suspended[d.pid] = true
			case d.group == k.group:
				waiting = true
			}
		}
		if !waiting || time.Now().After(deadline) {
			return suspended
		}
	}
}

// thaw continues children before their parents, so that none sees a child stopped.
func (k *keeper) thaw() {
	if k.killing {
		return
	}
	slices.Reverse(k.frozen)
	k.signalOutsideGroup(k.frozen, syscall.SIGCONT)
	k.frozen = nil
	k.signalGroup(syscall.SIGCONT)
}
