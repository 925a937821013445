package transport

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

func TestForgottenScriptIsSentOnceForAllItsRuns(t *testing.T) {
	withRig(t, func(r *rig) {
		loaded := false
		r.refuse = func(_ string, c Command) error {
			if loaded = loaded || c.Args[0] == "eval" && c.Args[1] == "source"; !loaded {
				return serverError("NOSCRIPT No matching script. Please use EVAL.")
			}
			return nil
		}
		other := task("b")
		other.Slot = 1
		r.wantOwnReplies(r.send(task("a"), other)...)
		r.wantTrips("A: evalsha a, evalsha b", "A: eval a, evalsha b")
	})
}

func TestOnlyWhatAServerRefusedToRunIsSentAgain(t *testing.T) {
	for _, c := range []struct {
		name     string
		err      error // from node A
		alone    bool
		replicas int
		then     []string // nil if the error ends the task
	}{
		{name: "moved", err: serverError("MOVED 1 B"), then: []string{"B: evalsha k"}},
		{name: "moved, with replicas", err: serverError("MOVED 1 B"), replicas: 1, then: []string{"B: evalsha k, wait"}},
		{name: "half moved, one key", err: serverError("ASK 1 B"), alone: true, then: []string{"B: asking, evalsha k"}},
		{name: "half moved, with lead keys", err: serverError("ASK 1 B")},
		{name: "try again", err: serverError("TRYAGAIN Multiple keys request during rehashing of slot")},
		{name: "broken connection", err: io.EOF},
		{name: "a redirection that no server sent", err: errors.New("MOVED 1 B")},
		{name: "an echoed key", err: serverError("ERR no such key NOSCRIPT")},
	} {
		t.Run(c.name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.refuse = func(node string, _ Command) error { return map[string]error{"A": c.err}[node] }
				r.acks = 1
				k, first := task("k"), "A: evalsha k"
				if k.Alone, k.Replicas = c.alone, c.replicas; c.replicas > 0 {
					first += ", wait"
				}
				e := r.send(k)[0].wait()
				r.wantTrips(append([]string{first}, c.then...)...)
				if c.then == nil && !errors.Is(e.err, c.err) || c.then != nil && (e.reply != "k" || e.shortfall != nil) {
					r.Errorf("the task ended with %v, %v, %v", e.reply, e.err, e.shortfall)
				}
			})
		})
	}
}

func TestEndlessRefusalsEnd(t *testing.T) {
	for _, refusal := range []serverError{"MOVED 1 B", "NOSCRIPT No matching script", "NOPERM no"} {
		withRig(t, func(r *rig) {
			r.refuse = func(string, Command) error { return refusal }
			for _, e := range r.send(task("a"), task("b")) {
				if !errors.Is(e.wait().err, refusal) || len(r.sent()) > 5 || r.refreshes.Load() == 0 {
					r.Errorf("%q: ended with %v after %d trips and %d refreshes", refusal, e.err, len(r.sent()), r.refreshes.Load())
				}
			}
		})
	}
}

func TestDeniedKeyDoesNotFailItsNeighbours(t *testing.T) {
	withRig(t, func(r *rig) {
		r.refuse = func(_ string, c Command) error {
			if slices.Contains(keysOf(c), "secret") {
				return serverError("NOPERM No permissions to access a key")
			}
			return nil
		}
		endings := r.send(task("a"), task("secret"), task("b"))
		r.wantOwnReplies(endings[0], endings[2])
		if endings[1].wait().err == nil {
			r.Error("the denied task succeeded")
		}
	})
}

func TestReplyOfTheWrongLengthGoesToNobody(t *testing.T) {
	withRig(t, func(r *rig) {
		unanswered := task("a")
		unanswered.Args = nil
		for _, e := range r.send(unanswered, task("b")) {
			if e.wait().err == nil {
				r.Errorf("%s got the reply %v", e.key, e.reply)
			}
		}
	})
}

func TestTooFewReplicasAreReportedWithTheReply(t *testing.T) {
	for _, c := range []struct {
		acks    int64
		waitErr error
		short   bool
	}{{acks: 3}, {acks: 2}, {acks: 1, short: true}, {acks: 2, waitErr: io.EOF, short: true}} {
		withRig(t, func(r *rig) {
			r.acks = c.acks
			r.refuse = func(_ string, command Command) error { return map[any]error{"wait": c.waitErr}[command.Args[0]] }
			careful := task("careful")
			careful.Replicas = 2
			endings := r.send(careful, task("plain"))
			r.wantOwnReplies(endings...)
			if (endings[0].shortfall != nil) != c.short || endings[1].shortfall != nil {
				r.Errorf("%+v: the shortfalls are %v and, without replicas, %v", c, endings[0].shortfall, endings[1].shortfall)
			}
		})
	}
}

func TestWaitSuitsTheMostPatientTaskAndTheReadTimeout(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		patient, readTimeout time.Duration
		wantMillis           int64
	}{{800 * ms, 0, 800}, {800 * ms, 400 * ms, 200}, {ms / 2, 0, 1 /* 0 would wait for ever */}} {
		withRig(t, func(r *rig) {
			r.readTimeout = c.readTimeout
			hurried, patient := task("a"), task("b")
			hurried.Replicas, hurried.ReplicaWait, patient.Replicas, patient.ReplicaWait = 1, c.patient/4, 1, c.patient
			r.wantOwnReplies(r.send(hurried, patient)...)
			if got := r.sent()[0].commands[1].Args; !slices.Equal(got, []any{"wait", int64(1), c.wantMillis}) {
				r.Errorf("%+v: sent %v", c, got)
			}
		})
	}
}

func TestAddressesInRedirectionsAreMended(t *testing.T) {
	for _, c := range []struct{ addr, origin, want string }{
		{"127.0.0.2:7001", "127.0.0.1:7000", "127.0.0.2:7001"},
		{"node.test:7001", "127.0.0.1:7000", "node.test:7001"},
		{"::1:7001", "127.0.0.1:7000", "[::1]:7001"},
		{"[::1]:7001", "127.0.0.1:7000", "[::1]:7001"},
		{":7001", "127.0.0.1:7000", "127.0.0.1:7001"},
		{"?:7001", "[::1]:7000", "[::1]:7001"},
		{"no port", "127.0.0.1:7000", "no port"},
	} {
		if got := normalAddr(c.addr, c.origin); got != c.want {
			t.Errorf("%q from %q became %q, want %q", c.addr, c.origin, got, c.want)
		}
	}
}

type subscriberStub struct{ lasting bool }

func (subscriberStub) Live()                {}
func (subscriberStub) Message(string)       {}
func (s subscriberStub) Refused(error) bool { return s.lasting }

func TestSubscriptionComesBackAtAPaceThatSuitsTheFailure(t *testing.T) {
	for name, c := range map[string]struct {
		wasLive, lasting bool
		least, most      int32 // connections in 30 s
	}{
		"dropped":     {wasLive: true, least: 200, most: 1000},
		"unreachable": {least: 10, most: 30},
		"denied":      {lasting: true, least: 1, most: 1},
	} {
		withRig(t, func(r *rig) {
			var connections atomic.Int32
			r.subscribe = func(_ context.Context, live func()) error {
				if connections.Add(1); c.wasLive {
					live()
				}
				return io.EOF
			}
			r.conn.Subscribe("k", "channel", subscriberStub{c.lasting})
			time.Sleep(30 * time.Second)
			if n := connections.Load(); n < c.least || n > c.most {
				r.Errorf("%s: %d connections", name, n)
			}
		})
	}
}
