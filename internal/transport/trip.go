package transport

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// probeSource is the script of a probe. It names a key, so that a proxy has to pass it
// to the server that has the key.
const probeSource = "return {1}"

// A trip is one round trip, for runs that go to the same node in the same way. WAIT
// covers only the connection that wrote, so it goes along with them.
type trip struct {
	runs        []*run
	cmds        []redis.Cmder // one for each run, perhaps each after ASKING, and then perhaps WAIT
	wait        *redis.Cmd    // nil without replicas
	replicas    int
	replicaWait time.Duration

	// Set if a caller's goroutine waits for the reply.
	wire     *wire
	deadline time.Time // may be zero
}

// newTrip takes a readTimeout that is not above 0 for none.
func newTrip(runs []*run, prefix string, asking bool, readTimeout time.Duration) *trip {
	t := &trip{runs: runs, cmds: make([]redis.Cmder, 0, len(runs)+1), replicas: runs[0].tasks[0].Replicas}
	for _, r := range runs {
		if asking {
			t.add("asking")
		}
		r.cmd = t.add(r.args(prefix)...)
		r.cmd.SetFirstKeyPos(scriptHead)
	}
	if t.replicas > 0 {
		t.replicaWait = replicaWait(runs, readTimeout)
		t.wait = t.add("wait", int64(t.replicas), t.replicaWait.Milliseconds())
	}
	return t
}

func (t *trip) add(args ...any) *redis.Cmd {
	cmd := redis.NewCmd(context.Background(), args...)
	t.cmds = append(t.cmds, sentOnce{cmd})
	return cmd
}

// present gives the runs their connection's pass.
func (t *trip) present(pass PassArgs) {
	for _, r := range t.runs {
		copy(r.pass, pass[:])
	}
}

// replicaWait goes by the most patient task, so that none falls short because its
// neighbour was in a hurry.
func replicaWait(runs []*run, readTimeout time.Duration) (limit time.Duration) {
	for _, r := range runs {
		for _, e := range r.tasks {
			limit = max(limit, e.ReplicaWait)
		}
	}
	if readTimeout > 0 {
		limit = min(limit, readTimeout/2)
	}
	return max(limit, time.Millisecond) // 0 would wait for ever
}

// context returns conn, with the caller's values if there is just one caller.
func (t *trip) context(conn context.Context) context.Context {
	caller := t.runs[0].tasks[0].values()
	for _, r := range t.runs {
		for _, e := range r.tasks {
			if e.values() != caller {
				return conn
			}
		}
	}
	return withValues{conn, context.WithoutCancel(*caller)}
}

// record gives each run its result. An error that no command owns up to, as a
// hook's, is every command's.
func (t *trip) record(err error) {
	if err != nil && !slices.ContainsFunc(t.cmds, func(cmd redis.Cmder) bool { return cmd.Err() != nil }) {
		for _, cmd := range t.cmds {
			cmd.SetErr(err)
		}
	}
	shortfall := t.shortfall()
	for _, r := range t.runs {
		r.reply, r.err, r.shortfall = r.cmd.Val(), notTheCallers(r.cmd.Err()), shortfall
	}
}

func (t *trip) shortfall() error {
	if t.wait == nil {
		return nil
	}
	acked, _ := t.wait.Val().(int64)
	switch err := t.wait.Err(); {
	case err != nil:
		return fmt.Errorf("waiting for replicas: %w", notTheCallers(err))
	case acked < int64(t.replicas):
		return fmt.Errorf("%d of %d replicas had the write within %v", acked, t.replicas, t.replicaWait)
	}
	return nil
}

func (t *trip) isProbe() bool  { return t.runs[0].tasks[0].Script.Source == probeSource }
func (t *trip) anyKey() string { return t.runs[0].tasks[0].Keys[0] }
func (t *trip) awaited() bool  { return slices.ContainsFunc(t.runs, (*run).awaited) }
