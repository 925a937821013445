package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/store"
)

// A probe is a command that Leasehold uses, in a form that changes nothing.
// Redis checks the ACL first, so a form that it then rejects will do.
type probe struct {
	command  string // with KEY for a key that does not exist
	onlyFor  string // what needs it, if a plain lease does not
	unless   string // a command that replaces it, where that works
	clusters bool   // only a cluster needs it
}

// probes leaves out PUBLISH and SUBSCRIBE, which have their own check.
func probes() []probe {
	return []probe{
		{command: "eval return 0"}, {command: "evalsha " + strings.Repeat("0", 40) + " 0"}, {command: "time"},
		{command: "set KEY x xx"}, {command: "get KEY"}, {command: "mget KEY"}, {command: "getrange KEY 0 0"},
		{command: "exists KEY"}, {command: "type KEY"}, {command: "del KEY"}, {command: "pexpire KEY 1"}, {command: "pttl KEY"},
		{command: "zadd KEY xx 0 x"}, {command: "zrem KEY x"}, {command: "zscore KEY x"},
		{command: "zrange KEY 0 0"},
		{command: "psetex KEY 0 x", unless: "msetex 1 KEY x xx px 1"},
		{command: "ping", onlyFor: "prompt wake-ups"},
		{command: "scan 0 count 1", onlyFor: "status with no keys"},
		{command: "wait 0 1", onlyFor: "--replicas, and a roll that outlasts a failover"},
		{command: "info replication", onlyFor: "a sure sign of lost data, and the eviction policy"},
		{command: "asking", clusters: true},
	}
}

func (p probe) name() string { return strings.Fields(p.command)[0] }

func (p probe) purpose() string { return strings.ToUpper(p.name()) + " (for " + p.onlyFor + ")" }

func (e *exam) try(ctx context.Context, command string) error {
	var args []any
	for word := range strings.FieldsSeq(command) {
		if word == "KEY" {
			word = e.prefix + e.key
		}
		args = append(args, word)
	}
	return e.node.Do(ctx, args...).Err()
}

// checkACL tries each command, since reading the ACL takes an administrator.
func (e *exam) checkACL(ctx context.Context) finding {
	if e.key == "" {
		return noKeyHere()
	}
	_, isCluster := e.rdb.(*redis.ClusterClient)
	var denied, rules []string
	keysDenied, keysAllowed, essential := false, false, false
	for _, p := range probes() {
		if p.clusters && !isCluster || p.unless != "" && e.try(ctx, p.unless) == nil {
			continue
		}
		err := e.try(ctx, p.command)
		_, answered := errors.AsType[redis.Error](err)
		switch {
		case err != nil && !answered:
			return unreachable(err)
		case !isDenied(err):
			keysAllowed = keysAllowed || strings.Contains(p.command, "KEY")
		case mentions(err, "to access"):
			keysDenied = true
		case p.onlyFor != "":
			denied, rules = append(denied, p.purpose()), append(rules, "+"+p.name())
		default:
			denied, rules, essential = append(denied, strings.ToUpper(p.name())), append(rules, "+"+p.name()), true
		}
	}
	// A pattern can cover the doctor's key and still miss the helper keys.
	if keysDenied || e.helperKeysDenied(ctx) {
		denied, rules, essential = append(denied, "keys under the prefix"), append(rules, e.keyRules()...), true
	} else if !keysAllowed { // a denied command hides whether its key is allowed
		rules = append(rules, e.keyRules()...)
	}
	if len(denied) == 0 {
		return finding{verdict: passed, detail: "every command and key that Leasehold uses is allowed"}
	}
	f := finding{verdict: warned, detail: "not permitted: " + strings.Join(denied, ", "), mend: e.grant(rules...)}
	if essential {
		f.verdict, f.code = failed, exitDenied
	}
	return f
}

func (e *exam) helperKeysDenied(ctx context.Context) bool {
	_, err := e.readRoll(ctx)
	return mentions(err, "to access") || mentions(e.look(ctx).Err, "to access")
}

// grant returns the command that gives the user the rules, as redis-cli takes it.
func (e *exam) grant(rules ...string) string {
	user := e.node.Options().Username
	if user == "" {
		user = "default"
	}
	return fmt.Sprintf("ACL SETUSER %s %s", cell(user), strings.Join(rules, " "))
}

// keyRules returns the rules for every key that Leasehold names. "{}" hides any
// later hash tag, so under such a prefix the lines' keys have theirs in front.
func (e *exam) keyRules() []string {
	rules := []string{patternRule("~", e.prefix)}
	if _, opened, _ := strings.Cut(e.prefix, "{"); strings.HasPrefix(opened, "}") {
		rules = append(rules, patternRule("~{*}", e.prefix+store.HelperMark))
	}
	return rules
}

// channelRule covers the waiters' channels and the news.
func (e *exam) channelRule() string { return patternRule("&", e.prefix+store.HelperMark) }

// patternRule returns the ACL rule for every name that begins with prefix.
func patternRule(kind, prefix string) string {
	// A pattern may have no space, so any one character stands in for it.
	escaped := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, ` `, `?`).Replace(prefix)
	return fmt.Sprintf("%q", kind+escaped+"*")
}
