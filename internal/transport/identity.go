package transport

import (
	"context"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// An Identity tells one life of a primary from every other. A restart or a failover
// gives a server another.
type Identity struct {
	ReplID string // its master_replid; empty if that is not known
	Marker string // the digest of a script that was loaded there, and nowhere else
}

// evidence is what a connection has shown of its server.
type evidence struct {
	replID   string // only of a primary, since a replica reports its primary's
	replica  bool   // so it proves nothing, though it may be promoted
	replicas int    // -1 if it is not known
	noInfo   bool   // INFO is denied or missing, so it is not sent again
	marker   string // the last one that was found there
	sought   string // the last marker to whose probe the server said yes or no
}

// proves goes by the marker only where it must. SCRIPT FLUSH removes a marker with
// nothing lost, and Redis 6.2 copies it to a new replica.
func (e *evidence) proves(id Identity) bool {
	if e.replID != "" && id.ReplID != "" {
		return e.replID == id.ReplID
	}
	return !e.replica && id.Marker != "" && e.marker == id.Marker
}

// An examination is the commands that bring evidence up to date.
type examination struct {
	info, probe *redis.Cmd // either may be nil
	marker      string
}

// examine asks for marker too, unless that is empty. keys route the probe through a proxy.
func (e *evidence) examine(marker string, keys []any) examination {
	x := examination{marker: marker}
	if !e.noInfo {
		x.info = redis.NewCmd(context.Background(), "info", "replication")
	}
	if marker != "" {
		x.probe = redis.NewCmd(context.Background(), append([]any{"evalsha", marker, int64(len(keys))}, keys...)...)
	}
	return x
}

func (x examination) commands() (cmds []redis.Cmder) {
	for _, cmd := range []*redis.Cmd{x.info, x.probe} {
		if cmd != nil {
			cmds = append(cmds, sentOnce{cmd})
		}
	}
	return cmds
}

// learn returns the error of a probe that was answered with neither yes nor no.
func (e *evidence) learn(x examination) error {
	*e = evidence{noInfo: e.noInfo, replicas: -1}
	if x.info != nil {
		e.noInfo = refusedForGood(x.info.Err())
		fields := InfoFields(x.info)
		if e.replica = fields["role"] == "slave"; fields["role"] == "master" {
			e.replID = fields["master_replid"]
			if replicas, err := strconv.Atoi(fields["connected_slaves"]); err == nil {
				e.replicas = replicas
			}
		}
	}
	switch {
	case x.probe == nil:
	case x.probe.Err() == nil:
		e.marker, e.sought = x.marker, x.marker
	case redis.HasErrorPrefix(x.probe.Err(), "NOSCRIPT"):
		e.sought = x.marker
	default:
		return x.probe.Err()
	}
	return nil
}

func refusedForGood(err error) bool {
	text, _ := ServerError(err)
	return strings.HasPrefix(text, "NOPERM ") || strings.HasPrefix(text, "ERR ")
}

// InfoFields reads the reply to an INFO. It has no fields if that failed.
func InfoFields(info *redis.Cmd) map[string]string {
	text, _ := info.Val().(string)
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), ":"); found {
			fields[name] = value
		}
	}
	return fields
}
