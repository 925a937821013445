package simnet

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/memredis"
	"github.com/leasehold/leasehold/internal/transport"
)

var (
	errTimeout = &net.OpError{Op: "read", Net: "tcp", Err: os.ErrDeadlineExceeded}
	errRefused = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	errLoading = memredis.Error("LOADING Redis is loading the dataset in memory")
)

// A route is one link's way to one node.
type route struct {
	link *Link
	node *Node
}

func (r route) ReadTimeout() time.Duration { return r.link.network.config.ReadTimeout }

// An exchange is one pipeline's way there and back.
type exchange struct {
	route
	args    [][]string
	replies []any
	errs    []error
	left    bool             // it is past the way out
	broken  error            // the connection's, which every command shares
	server  *memredis.Server // that ran it

	wait      int       // the index of a WAIT that has yet to be answered, or -1
	waitUntil time.Time // when it will be
}

func (r route) RoundTrip(_ context.Context, commands []transport.Command) {
	x := &exchange{route: r, wait: -1, args: make([][]string, len(commands))}
	for i, c := range commands {
		x.args[i] = words(c.Args)
	}
	r.link.AwaitResume()
	err := x.travel()
	r.link.AwaitResume()
	for i := range commands {
		if err != nil {
			commands[i].Err = err
		} else {
			commands[i].Reply, commands[i].Err = x.replies[i], x.errs[i]
		}
	}
}

func words(args []any) []string {
	text := make([]string, len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		case string:
			text[i] = arg
		case int64:
			text[i] = strconv.FormatInt(arg, 10)
		default:
			panic(fmt.Sprintf("simnet: a command's argument is a %T", arg))
		}
	}
	return text
}

// travel returns an error if no replies came.
func (x *exchange) travel() error {
	deadline := time.Now().Add(x.ReadTimeout())
	timeOut := func() error {
		time.Sleep(time.Until(deadline))
		return errTimeout
	}

	out, reset := x.depart(func(f *Faults) (float64, float64) { return f.DropRequests, f.DelayRequests })
	switch {
	case out.dropped:
		return timeOut()
	case out.takes >= x.ReadTimeout():
		time.AfterFunc(out.takes, x.arrive)
		return timeOut()
	}
	time.Sleep(out.takes)
	if reset {
		return io.EOF
	}
	x.arrive()
	if x.wait >= 0 {
		if x.waitUntil.After(deadline) {
			return timeOut()
		}
		time.Sleep(time.Until(x.waitUntil))
		x.endWait()
	}

	back, reset := x.depart(func(f *Faults) (float64, float64) { return f.DropReplies, f.DelayReplies })
	if back.dropped || back.takes >= time.Until(deadline) {
		return timeOut()
	}
	time.Sleep(back.takes)
	if reset {
		return io.EOF
	}
	return x.broken
}

func (x *exchange) depart(chances func(*Faults) (drop, delay float64)) (fate leg, reset bool) {
	l := x.link
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	for _, f := range l.injected {
		// The way back breaks as often as the way out, so that the two make up the chance.
		reset = reset || l.random.Float64() < f.Reset/2 || x.server != nil && f.Reset >= 1
		reset = reset || !x.left && l.random.Float64() < f.Closed
	}
	x.left = true
	return l.draw(chances), reset
}

func (x *exchange) arrive() {
	n := x.node
	n.network.mu.Lock()
	defer n.network.mu.Unlock()
	if time.Now().Before(n.downUntil) {
		x.broken = []error{transport.NotSent{Err: errRefused}, errLoading, io.EOF}[x.link.random.IntN(3)]
		return
	}
	x.server, x.replies, x.errs = n.primary, make([]any, len(x.args)), make([]error, len(x.args))
	before := len(n.writes)
	for i, args := range x.args {
		if strings.EqualFold(args[0], "WAIT") {
			x.beginWait(i, len(n.writes) > before)
			continue
		}
		n.network.requests++
		x.replies[i], x.errs[i] = n.primary.Do(args...)
		if hear := n.network.config.OnCommand; hear != nil {
			hear(x.link.number, args, x.replies[i], x.errs[i])
		}
	}
}

// beginWait covers only this pipeline's writes. After none it succeeds at once, as on Redis 8.8 and Valkey.
func (x *exchange) beginWait(i int, wrote bool) {
	replicas, _ := strconv.Atoi(x.args[i][1])
	ms, _ := strconv.Atoi(x.args[i][2])
	n, acked := x.node, time.Now()
	if wrote {
		acked = n.arrivals[len(n.arrivals)-1].Add(n.network.config.ReplicaLatency)
	}
	limit := time.Now().Add(time.Duration(ms) * time.Millisecond)
	if ms == 0 {
		limit = limit.Add(24 * time.Hour) // no limit
	}
	x.wait, x.waitUntil, x.replies[i] = i, acked, int64(1)
	switch {
	case acked.After(limit):
		x.waitUntil, x.replies[i] = limit, int64(0)
	case replicas > 1:
		x.waitUntil = limit
	}
}

func (x *exchange) endWait() {
	x.node.network.mu.Lock()
	defer x.node.network.mu.Unlock()
	if x.node.primary != x.server {
		x.broken = io.EOF
	}
}
