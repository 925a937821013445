// Package redisserver runs real Redis or Valkey servers for tests and
// benchmarks: alone, replicated, as a cluster or under Sentinel. They listen
// on free loopback ports and persist nothing. On Linux they die with the
// process that started them.
package redisserver

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// BinaryEnv is the environment variable that picks the server binary.
const BinaryEnv = "LEASEHOLD_TEST_SERVER"

const (
	host       = "127.0.0.1"
	configFile = "redis.conf"
	startTries = 10
)

// Binary returns the path of $LEASEHOLD_TEST_SERVER, or else of redis-server on PATH.
func Binary() (string, error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv(BinaryEnv), "redis-server"))
	if err != nil {
		return "", fmt.Errorf("redisserver: %w", err)
	}
	return filepath.Abs(path)
}

// A Node is one server. Its methods are safe for concurrent use.
type Node struct {
	port  int
	claim io.Closer // on port, until Close
	dir   string
	argv  []string
	admin *redis.Client

	mu      sync.Mutex
	process *process // nil while killed
	frozen  bool
	closed  bool
}

// Start starts a server with extra arguments, such as "--maxmemory", "1mb",
// and returns once it accepts connections.
func Start(args ...string) (*Node, error) {
	return startNode("", slices.Concat([]string{
		"--save", "",
		"--appendonly", "no",
		// After a diskless sync, a replica that is "online" may get no writes for a second.
		"--repl-diskless-sync", "no",
		"--repl-diskless-sync-delay", "0",
	}, args))
}

// startNode gives the server a config file, where it can record a change of role.
func startNode(config string, args []string) (*Node, error) {
	binary, err := Binary()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "leasehold-redis-")
	if err != nil {
		return nil, fmt.Errorf("redisserver: %w", err)
	}
	n := &Node{dir: dir}
	err = os.WriteFile(filepath.Join(dir, configFile), []byte(config), 0o600)
	if err == nil {
		err = retryTakenPort(func() (err error) {
			n.port = randomPort()
			if n.claim, err = claimPort(n.port); err != nil {
				return err
			}
			n.argv = slices.Concat([]string{binary, configFile}, args,
				[]string{"--bind", host, "--port", strconv.Itoa(n.port), "--loglevel", "notice"})
			if n.process, err = startProcess(dir, n.argv); err != nil {
				n.claim.Close()
			}
			return err
		})
	}
	if err != nil {
		os.RemoveAll(dir)
		return nil, fmt.Errorf("redisserver: %w", err)
	}
	options := &redis.Options{Addr: n.Addr(), Protocol: 2, DisableIdentity: true, DialerRetries: 1}
	if i := slices.Index(args, "--requirepass"); i >= 0 && i+1 < len(args) {
		options.Password = args[i+1]
	}
	n.admin = redis.NewClient(options)
	return n, nil
}

func retryTakenPort(try func() error) (err error) {
	for range startTries {
		if err = try(); !errors.Is(err, errPortTaken) {
			break
		}
		time.Sleep(pollInterval)
	}
	return err
}

// Addr returns the server's host:port, which never changes.
func (n *Node) Addr() string { return addrOf(n.port) }

// Admin returns a client for this server alone. The Node closes it.
func (n *Node) Admin() *redis.Client { return n.admin }

// Kill ends the server without warning, and waits until it is gone.
func (n *Node) Kill() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.kill()
}

func (n *Node) kill() {
	if n.process != nil {
		n.process.kill()
	}
	n.process, n.frozen = nil, false
}

// Restart kills the server if it is running, and starts it on the same port
// with no data. A node of a cluster or a Sentinel set keeps its last role.
func (n *Node) Restart() error {
	// A replica writes this file when it syncs, even with saving off.
	return n.restart(func() error { return os.Remove(filepath.Join(n.dir, "dump.rdb")) })
}

// RestartFromSnapshot is Restart with the data of the last SAVE.
func (n *Node) RestartFromSnapshot() error { return n.restart(func() error { return nil }) }

func (n *Node) restart(whileDown func() error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return errors.New("redisserver: node is closed")
	}
	n.kill()
	err := whileDown()
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = retryTakenPort(func() (err error) {
			n.process, err = startProcess(n.dir, n.argv)
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("redisserver: restart %s: %w", n.Addr(), err)
	}
	return nil
}

// Freeze stops the server with SIGSTOP: its connections stay open, and nothing
// answers. It does nothing to a killed server, and panics where there are no signals.
func (n *Node) Freeze() { n.setFrozen(true) }

// Thaw resumes a frozen server.
func (n *Node) Thaw() { n.setFrozen(false) }

func (n *Node) setFrozen(frozen bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil && n.frozen != frozen {
		suspend(n.process.os, frozen)
		n.frozen = frozen
	}
}

// Running reports whether the server is neither killed nor frozen.
func (n *Node) Running() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.process != nil && !n.frozen
}

// Close kills the server, frees its port and removes its files. It is idempotent.
func (n *Node) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	n.admin.Close()
	n.kill()
	n.claim.Close()
	os.RemoveAll(n.dir)
}
