package main

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A family is all the descendants of the keeper. As a subreaper it adopts their
// orphans, so whatever they do, each has a line of parents that leads to it.
type family struct {
	allowDaemons bool
	session      int // the keeper's; a process in any other is a daemon
}

// becomeKeeper takes the name by which an enclosing run knows a keeper.
func becomeKeeper() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // some emulators refuse, and then orphans escape
	_ = os.WriteFile("/proc/self/comm", []byte(keeperName), 0)
}

func newFamily(allowDaemons bool) (*family, error) {
	session, err := unix.Getsid(0)
	return &family{allowDaemons: allowDaemons, session: session}, err
}

// remains reports whether any of the job is left. A listing can miss a process
// that was forked meanwhile, but not its parent, which stays until it is reaped.
func (f *family) remains(hasChildren bool) bool {
	if hasChildren && f.allowDaemons {
		return len(f.list()) > 0
	}
	return hasChildren
}

// list returns the job's processes. Parents come first, so that a script cannot
// see its step die and go on to the next. Of siblings the newest come first,
// being the likeliest to have forked and gone before they are signalled.
func (f *family) list() []descendant {
	all := readProcesses()
	children := map[int][]processInfo{}
	outsiders := map[int]int{} // how many in each process group are not the job's
	for _, p := range slices.Backward(all) {
		children[p.parent] = append(children[p.parent], p)
		outsiders[p.group]++
	}

	tree := []descendant{{processInfo: processInfo{pid: os.Getpid()}}}
	for i := 0; i < len(tree); i++ {
		parent := tree[i]
		for _, p := range children[parent.pid] {
			if p.born < parent.born || p.pid == os.Getpid() {
				continue // its parent was an earlier process with that pid
			}
			d := descendant{processInfo: p, innerRun: parent.innerRun}
			if p.name == keeperName && d.innerRun == 0 {
				d.innerRun = parent.pid
			}
			tree = append(tree, d)
		}
	}

	job := slices.DeleteFunc(tree[1:], func(d descendant) bool { return f.allowDaemons && d.session != f.session })
	for _, d := range job {
		outsiders[d.group]--
	}
	for i, d := range job {
		// To kill, groups 0 and 1 mean the caller's own, and every process.
		job[i].amongStrangers = outsiders[d.group] > 0 || d.group <= 1
	}
	return job
}
