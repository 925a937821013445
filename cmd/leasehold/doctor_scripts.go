package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/protocol"
)

const (
	// probeTTL bounds how long the doctor's key stays if it cannot be released.
	probeTTL = 10 * time.Second

	// maxTags is enough numbers to reach every slot of a cluster.
	maxTags = 110_000
)

// findKey names a key on the exam's node. Its hash tag is the same in every
// run, so that runs share a fence counter, and the rest is its own.
func (e *exam) findKey(ctx context.Context) (string, error) {
	cluster, isCluster := e.rdb.(*redis.ClusterClient)
	unique := rand.Text()
	for tag := range maxTags {
		key := fmt.Sprintf("leasehold-doctor:{%d}:%s", tag, unique)
		if !isCluster {
			return key, nil
		}
		if owner, err := cluster.MasterForKey(ctx, e.prefix+key); err != nil || owner == e.node {
			return key, err
		}
	}
	return "", nil
}

func noKeyHere() finding {
	return finding{verdict: skipped, detail: "the prefix's hash tag puts every key on another shard"}
}

// send runs one operation of the library's own script on the doctor's key.
func (e *exam) send(ctx context.Context, r protocol.Request) protocol.Result {
	flight := e.conn.Send(protocol.Ops(r, e.conn.Split([]string{e.key})...))
	select {
	case <-flight.Landed():
		return flight.Ops[0].Result
	case <-ctx.Done():
		flight.Withdraw()
		return protocol.Result{Err: errors.New("no reply in time")}
	}
}

// rehearse goes through the life of a lease with a waiter behind it. It makes
// every step even after a failure, since the later ones clean up.
func (e *exam) rehearse(ctx context.Context, replicas int) (first error) {
	step := func(name string, r protocol.Request, right func(protocol.Result) bool) protocol.Result {
		result := e.send(ctx, r)
		if result.Err == nil && !right(result) {
			result.Err = errors.New("the server's answer is wrong")
		}
		if result.Err != nil && first == nil {
			first = fmt.Errorf("%s failed: %w", name, result.Err)
		}
		return result
	}
	granted := func(r protocol.Result) bool { return r.Fence > 0 }
	ours := func(r protocol.Result) bool { return r.Gone == "" }
	nobody := func(r protocol.Result) bool { return len(r.Holders) == 0 }

	const owner = "leasehold doctor"
	holder, rival := protocol.NewValue(owner), protocol.NewValue(owner)
	ticket, _ := e.conn.Enrol()
	defer e.conn.Dismiss(ticket)
	step("a take", protocol.Request{Verb: protocol.Take, Value: holder, TTL: probeTTL, Replicas: replicas}, granted)
	if first == nil {
		step("a renewal", protocol.Request{Verb: protocol.Renew, Value: holder, TTL: probeTTL, Replicas: replicas}, ours)
		refusal := step("a refusal",
			protocol.Request{Verb: protocol.Take, Value: rival, TTL: probeTTL, Place: protocol.Place{Ticket: ticket, Join: true}},
			func(r protocol.Result) bool { return len(r.Holders) == 1 && r.Holders[0].Token == holder.Token() })
		if refusal.Ticket.Stamped() {
			step("leaving the queue", protocol.Request{Verb: protocol.Leave, Place: protocol.Place{Ticket: refusal.Ticket}}, nobody)
		}
	}
	step("a release", protocol.Request{Verb: protocol.Release, Value: holder}, ours)
	step("a look at the released key", protocol.Request{Verb: protocol.Look}, nobody)
	return first
}

func (e *exam) checkScripts(ctx context.Context) finding {
	if e.key == "" {
		return noKeyHere()
	}
	if err := e.rehearse(ctx, 0); err != nil {
		return scriptFailure(err)
	}
	return finding{verdict: passed, detail: "a take, a renewal, a refusal and a release all work"}
}

func (e *exam) checkConfirmations(ctx context.Context) finding {
	err := e.rehearse(ctx, e.replicas)
	switch {
	case err == nil:
		return finding{verdict: passed, detail: fmt.Sprintf("%d confirmed a grant and a renewal", e.replicas)}
	case mentions(err, "replicas had the write"):
		return finding{verdict: failed, detail: describe(err), mend: replicaMend + "; or lower --replicas"}
	}
	return scriptFailure(err)
}

func scriptFailure(err error) finding {
	f := finding{verdict: failed, detail: describe(err)}
	switch {
	case protocol.Denied(err):
		f.code, f.mend = exitDenied, "allow what the ACL check lists"
	case errors.Is(err, protocol.ErrClusterNode):
		f.detail, f.mend = "this server is a Redis Cluster node", "begin the URL with redis+cluster://"
	case mentions(err, "READONLY"):
		f.mend = primaryMend
	case mentions(err, "OOM "):
		f.mend = "free some memory, or raise maxmemory"
	case mentions(err, "NOREPLICAS"):
		f.mend = replicaMend + "; or lower min-replicas-to-write"
	case mentions(err, "CLUSTERDOWN"):
		f.code, f.mend = exitUnavailable, "find the slots that have no primary with redis-cli --cluster check"
	case protocol.Transient(err):
		f.code, f.mend = exitUnavailable, "see the server's log, and try again once it serves writes"
	default:
		f.mend = "use Redis 6.2 or later, or Valkey, with Lua scripts enabled and no command renamed"
	}
	return f
}
