package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/leasehold/leasehold/lease"
)

// A command is the program to run under the lease.
type command struct {
	path    string
	args    []string // the first is the name as it was typed
	started bool
}

// jobRules say how the command and its descendants, the job, come to an end.
type jobRules struct {
	grace        time.Duration // from a loss to SIGKILL
	killAfter    time.Duration // from a signal to SIGKILL; zero for never
	allowDaemons bool
}

func findCommand(args []string) (*command, error) {
	if err := refuseURL("the command", args[0]); err != nil {
		return nil, err
	}
	path, err := exec.LookPath(args[0])
	c := &command{path: path, args: args}
	if err != nil {
		return nil, c.cannotStart(err)
	}
	return c, nil
}

func commandEnvironment(l *lease.Lease) []string {
	return append(os.Environ(), "LEASEHOLD_FENCE="+strconv.FormatInt(l.Fence(), 10), tokensEnv+"="+tokensInside(l))
}

// inheritingStandardFiles passes the files themselves, so nothing is copied and
// a terminal stays a terminal.
func inheritingStandardFiles(path string, args []string) *exec.Cmd {
	return &exec.Cmd{Path: path, Args: args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
}

func (c *command) cannotStart(err error) *exit {
	code := exitCannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = exitNotFound
	}
	for errors.Unwrap(err) != nil { // the outer errors only repeat the name
		err = errors.Unwrap(err)
	}
	hint := ""
	if c.path != "" && code == exitNotFound {
		hint = " (check the interpreter on its #! line, and that the line does not end in CRLF)"
	}
	return &exit{code: code, message: fmt.Sprintf("cannot run %q: %v%s", c.args[0], err, hint)}
}
