package transport

// This file has all that the package knows of go-redis from its source, and not
// from its documentation. undocumented_test.go fails if any of it changes.

import (
	"context"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// isFailover reports whether client came from redis.NewFailoverClient.
func isFailover(client *redis.Client) bool { return client.Options().Addr == "FailoverClient" }

// A poolMark changes when a failover client learns of a new primary, provided
// that its pool has a connection, since it then closes them all.
type poolMark struct{ opened, closed uint32 }

func markOf(pool *redis.PoolStats) poolMark {
	return poolMark{opened: pool.Misses, closed: pool.StaleConns}
}

// asGiven undoes what a client does to ReadTimeout and WriteTimeout: it reports
// -1 as 0, and -2 as -1.
func asGiven(reported time.Duration) time.Duration {
	if reported <= 0 {
		return reported - 1
	}
	return reported
}

// copyOf returns a client with the same hooks and pools, to which a hook can be
// added in private. Its MaintNotificationsConfig is a copy too, and so is safe to
// read, whereas client changes its own as it connects.
func copyOf(client *redis.Client) *redis.Client {
	return client.WithTimeout(client.Options().ReadTimeout)
}

// sentOnce stops go-redis from silently sending a command again after a broken
// connection, which would hide that it may have run.
type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }

// isClosed reports whether the application has closed client. A pool says so before
// it looks at the context, so nothing is sent, and no hook sees the question. A
// Limiter would count it as a failure, so a client that has one is not asked.
func isClosed(client *redis.Client) bool {
	if client.Options().Limiter != nil {
		return false
	}
	var beneath beneathHooks
	copyOf(client).AddHook(&beneath)
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return errors.Is(beneath.process(ended, redis.NewStatusCmd(ended, "ping")), redis.ErrClosed)
}

// hasOwner reports whether the slot map has key's slot, which it lacks while that slot's
// primary has failed on Redis 8. For such a slot go-redis names a primary at random, and a
// cluster that can declare one failed has at least two others.
func hasOwner(cluster *redis.ClusterClient, key string) bool {
	const asks = 32
	first, err := cluster.MasterForKey(context.Background(), key)
	for range asks {
		if again, _ := cluster.MasterForKey(context.Background(), key); again != first {
			return false
		}
	}
	return err == nil
}

// beneathHooks, as the last hook, is handed the client's own way to send a command.
type beneathHooks struct {
	idleHook
	process redis.ProcessHook
}

func (h *beneathHooks) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	h.process = next
	return next
}

// insideHook reports whether a hook of the application's has led to this call, which
// a goroutine of this package began. go-redis does not say whether a client has
// hooks, but each leaves a frame on the stack. Any doubt is a yes.
func insideHook() bool {
	var callers [64]uintptr
	depth := runtime.Callers(1, callers[:])
	expected := []string{reflect.TypeFor[Task]().PkgPath(), reflect.TypeFor[redis.Client]().PkgPath(), "sync"}
	for frames := runtime.CallersFrames(callers[:depth]); ; {
		frame, more := frames.Next()
		if !more {
			return frame.Function != "runtime.goexit"
		}
		if !slices.ContainsFunc(expected, func(pkg string) bool { return strings.HasPrefix(frame.Function, pkg+".") }) {
			return true
		}
	}
}

// idleHook is a redis.Hook that does nothing, for others to embed.
type idleHook struct{}

func (idleHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (idleHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (idleHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
