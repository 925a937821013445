package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const latency = time.Millisecond

type serverError string

func (e serverError) Error() string { return string(e) }
func (serverError) RedisError()     {}

// A trip is one round trip as a node saw it.
type trip struct {
	node     string
	commands []Command
}

// String gives, say, "A: asking, evalsha k1 k2".
func (t trip) String() string {
	var commands []string
	for _, c := range t.commands {
		commands = append(commands, strings.Join(append([]string{c.Args[0].(string)}, keysOf(c)...), " "))
	}
	return t.node + ": " + strings.Join(commands, ", ")
}

func keysOf(c Command) (keys []string) {
	if name := c.Args[0]; name == "eval" || name == "evalsha" {
		for _, key := range c.Args[3:][:c.Args[2].(int64)] {
			keys = append(keys, key.(string))
		}
	}
	return keys
}

// A rig is a Conn over a fake Wire. Every key is mapped to node A. The script
// answers each task with its first argument, which is its first key.
type rig struct {
	*testing.T
	conn *Conn

	// Set these before the first send.
	refuse      func(node string, c Command) error // may block
	acks        int64
	readTimeout time.Duration
	loadSlots   func() error
	subscribe   func(ctx context.Context, live func()) error

	refreshes atomic.Int32
	mu        sync.Mutex
	trips     []trip
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, refuse: func(string, Command) error { return nil }, loadSlots: func() error { return nil }}
		r.conn = New(fakeWire{r: r}, Script{Source: "source", SHA: "sha"}, "")
		defer time.Sleep(latency) // for the calls that are still on their way
		defer r.conn.Close()
		test(r)
	})
}

type fakeWire struct {
	Wire
	r *rig
}

func (fakeWire) Clustered() bool                            { return true }
func (fakeWire) Close()                                     {}
func (w fakeWire) LoadSlots(context.Context) error          { return w.r.loadSlots() }
func (w fakeWire) RefreshSlots()                            { w.r.refreshes.Add(1) }
func (w fakeWire) NodeFor(string) (Node, error)             { return fakeNode{r: w.r, name: "A"}, nil }
func (w fakeWire) NodeAt(addr string, _ Node) (Node, error) { return fakeNode{r: w.r, name: addr}, nil }

func (n fakeNode) Subscribe(ctx context.Context, _ string, live func(), _ func(string)) error {
	return n.r.subscribe(ctx, live)
}

type fakeNode struct {
	r    *rig
	name string
}

func (n fakeNode) ReadTimeout() time.Duration { return n.r.readTimeout }

func (n fakeNode) RoundTrip(_ context.Context, commands []Command) {
	n.r.mu.Lock()
	n.r.trips = append(n.r.trips, trip{n.name, slices.Clone(commands)})
	n.r.mu.Unlock()
	time.Sleep(latency)
	for i := range commands {
		c := &commands[i]
		if c.Err = n.r.refuse(n.name, *c); c.Err != nil {
			continue
		}
		if keys := keysOf(*c); keys != nil {
			c.Reply = slices.DeleteFunc(slices.Clone(c.Args[3+len(keys):]), func(arg any) bool { return arg == nil })
		} else {
			c.Reply = n.r.acks
		}
	}
}

// hang makes every command go unanswered until the test ends.
func (r *rig) hang() {
	r.refuse = func(string, Command) error {
		<-r.Context().Done()
		return errors.New("read timeout")
	}
}

type ending struct {
	key            string
	withdrawn      atomic.Bool
	done           chan struct{}
	at             time.Time
	reply          any
	err, shortfall error
}

func (e *ending) Claim() bool { return !e.withdrawn.Load() }

func (e *ending) Done(reply any, err, shortfall error) {
	e.at, e.reply, e.err, e.shortfall = time.Now(), reply, err, shortfall
	close(e.done)
}

func (e *ending) wait() *ending {
	<-e.done
	return e
}

func task(keys ...string) Task { return Task{Keys: keys, Args: []any{keys[0]}} }

func names(stem string, n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprint(stem, i))
	}
	return keys
}

// send starts one job, and returns once it has left or is queued.
func (r *rig) send(tasks ...Task) (endings []*ending) {
	for i := range tasks {
		e := &ending{key: tasks[i].Keys[0], done: make(chan struct{})}
		tasks[i].Owner, endings = e, append(endings, e)
	}
	r.conn.Send(tasks)
	synctest.Wait()
	return endings
}

// fillLane leaves the ordinary lane with no room for another call.
func (r *rig) fillLane() {
	for range callsInFlight {
		r.send(task("filler"))
	}
}

func (r *rig) wantOwnReplies(endings ...*ending) {
	r.Helper()
	for _, e := range endings {
		if e.wait().err != nil || e.reply != e.key {
			r.Fatalf("task %s ended with %v, %v", e.key, e.reply, e.err)
		}
	}
}

// sent returns the round trips so far, without fillLane's.
func (r *rig) sent() []trip {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.trips), func(t trip) bool { return slices.Contains(keysOf(t.commands[0]), "filler") })
}

func (r *rig) wantTrips(want ...string) {
	r.Helper()
	if got := r.sent(); fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		r.Errorf("the round trips were\n%q, want\n%q", got, want)
	}
}
