package main

import (
	"os"
	"strconv"
	"strings"
)

// readProcesses lists every process, by pid. It gives none if /proc is missing,
// or is another namespace's, where the same numbers mean other processes.
func readProcesses() []processInfo {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()

	var all []processInfo
	for {
		// A few at a time, so that those started meanwhile are listed too.
		names, err := dir.Readdirnames(64)
		for _, name := range names {
			pid, err := strconv.Atoi(name)
			if err != nil {
				continue
			}
			if p, found := readProcess(pid); found {
				all = append(all, p)
			}
		}
		if err != nil {
			return all
		}
	}
}

func readProcess(pid int) (p processInfo, found bool) {
	content, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return p, false
	}
	// The name is in brackets, and may have brackets and spaces in it.
	stat := string(content)
	opening, closing := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[closing+1:])
	const state, parent, group, session, born = 0, 1, 2, 3, 19
	if opening < 0 || closing < opening || len(fields) <= born {
		return p, false
	}
	p = processInfo{pid: pid, name: stat[opening+1 : closing], stopped: fields[state] == "T"}
	p.parent, _ = strconv.Atoi(fields[parent])
	p.group, _ = strconv.Atoi(fields[group])
	p.session, _ = strconv.Atoi(fields[session])
	p.born, err = strconv.ParseUint(fields[born], 10, 64)
	return p, err == nil
}
