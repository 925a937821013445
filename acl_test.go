package leasehold_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/faultproxy"
	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
)

const (
	aclUser     = "leasehold"
	aclPassword = "PASSWORD" // as in docs/deployment.md
)

func loggingInAs(user, password string) func(*redis.UniversalOptions) {
	return func(o *redis.UniversalOptions) { o.Username, o.Password = user, password }
}

// restrictedTo makes a user who may do anything but for rules, and logs in as it.
func restrictedTo(t testing.TB, s *server, rules ...string) func(*redis.UniversalOptions) {
	t.Helper()
	rules = append([]string{"reset", "on", ">" + aclPassword, "~*", "allchannels", "+@all"}, rules...)
	s.EachNode(t, func(node *redis.Client) { must(t, node.ACLSetUser(t.Context(), aclUser, rules...).Err()) })
	return loggingInAs(aclUser, aclPassword)
}

// wantDenied checks that a caller who would wait is refused at once, with an
// error that matches no cause, and that it leaves neither a key nor a password.
func wantDenied(t *testing.T, s *server, rdb redis.UniversalClient, opts ...lease.Option) {
	t.Helper()
	var logged bytes.Buffer
	c := clientOn(t, rdb, patiently(), lease.WithWait(2*soon), lease.WithLogger(slog.New(slog.NewTextHandler(&logged, nil))))
	var said strings.Builder
	for _, batch := range [][]string{{"k"}, append(numbered("row:", 10), "k")} {
		err := c.Do(t.Context(), batch, nothing, opts...)
		wantErr(t, err)
		wantLocks(t, s)
		fmt.Fprintf(&said, "%+v\n", err)
	}
	must(t, c.Close())
	if text := said.String() + logged.String(); strings.Contains(text, aclPassword) {
		t.Errorf("the password is in %q", text)
	}
}

func TestWrongPasswordIsRefusedAtOnce(t *testing.T) {
	testredis.EachReal(t, func(t *testing.T, s *server) {
		restrictedTo(t, s)
		wantDenied(t, s, s.Client(t, loggingInAs(aclUser, "not "+aclPassword)))
		wantDenied(t, s, s.Client(t, loggingInAs("nobody", aclPassword)))

		// Connections that are already open, such as the test's own, stay logged in.
		s.EachNode(t, func(node *redis.Client) { must(t, node.ACLSetUser(t.Context(), "default", ">secret").Err()) })
		defer s.EachNode(t, func(node *redis.Client) { must(t, node.ACLSetUser(t.Context(), "default", "nopass").Err()) })
		wantDenied(t, s, s.Client(t, loggingInAs("", aclPassword)))
		wantDenied(t, s, s.Client(t))
		if s.Kind == testredis.Redis { // a cluster refuses the request for its slots first
			c := newClient(t, s)
			wantText(t, c.Do(t.Context(), keys("k"), nothing), "needs a password")
			must(t, c.Close()) // there was nothing to roll back
		}
	})
}

func TestWrongPasswordIsRefusedAtOnceUnderSentinel(t *testing.T) {
	t.Parallel()
	s, _ := testredis.NewSentinel(t)
	wantDenied(t, s, s.Client(t, loggingInAs(aclUser, aclPassword)))
	wantDenied(t, s, s.Client(t, func(o *redis.UniversalOptions) { o.SentinelUsername, o.SentinelPassword = aclUser, aclPassword }))
}

func TestDenialIsRefusedAtOnceAndLeavesNothing(t *testing.T) {
	testredis.EachReal(t, func(t *testing.T, s *server) {
		for _, rules := range []string{
			"-evalsha", "-eval",
			"-zcard", "-set", // inside the script, before the keys are written
			"-time",                           // and after
			"resetkeys ~lease:k ~lease:row:*", // the helper keys
			"resetkeys ~lease:~leasehold:* ~lease:row*", // one key of the batch
		} {
			t.Run(rules, func(t *testing.T) {
				flushEveryScript(t, s)
				wantDenied(t, s, s.Client(t, restrictedTo(t, s, strings.Fields(rules)...)))
			})
		}
		t.Run("-wait", func(t *testing.T) {
			wantDenied(t, s, s.Client(t, restrictedTo(t, s, "-wait")), lease.WithReplicas(1))
		})
		if s.Kind == testredis.Cluster {
			t.Run("-cluster", func(t *testing.T) { wantDenied(t, s, s.Client(t, restrictedTo(t, s, "-cluster"))) })
		}
	})
}

func TestDeniedKeyDoesNotFailItsNeighbours(t *testing.T) {
	testredis.EachReal(t, func(t *testing.T, s *server) {
		rdb, link := s.Proxied(t, restrictedTo(t, s, "resetkeys", "~lease:~leasehold:*", "~lease:{t}open*"))
		c := clientOn(t, rdb, lease.NoWait())
		must(t, c.Do(t.Context(), keys("{t}open"), nothing))
		open, shut := faultproxy.Contains("{t}open"), faultproxy.Contains("{t}shut")
		shared := link.Count(func(request []byte) bool { return open(request) && shut(request) })
		link.Delay(0, 10*time.Millisecond) // calls pile up behind those in flight

		testredis.Eventually(t, 2*soon, "the two kinds share a call", func() bool {
			var allowed, denied []<-chan error
			for i := range 20 {
				allowed = append(allowed, async(func() error { return c.Do(t.Context(), keys(fmt.Sprint("{t}open", i)), nothing) }))
				denied = append(denied, async(func() error { return c.Do(t.Context(), keys(fmt.Sprint("{t}shut", i)), nothing) }))
			}
			for i := range allowed {
				must(t, receive(t, allowed[i], soon))
				wantErr(t, receive(t, denied[i], soon))
			}
			return shared() > 0
		})
		wantLocks(t, s)
	})
}

func TestFullServerGrantsNothingButStillRenewsAndReleases(t *testing.T) {
	const ttl = 3 * time.Second
	testredis.EachReal(t, func(t *testing.T, s *server) {
		c := newClient(t, s, lease.WithTTL(ttl))
		l, kept := hold(t, c, keys("a", "b", "{a}1", "{a}2")), hold(t, c, keys("kept"), lease.WithMinHold(time.Hour))
		limitMemory := func(bytes string) {
			s.EachNode(t, func(node *redis.Client) { must(t, node.ConfigSet(t.Context(), "maxmemory", bytes).Err()) })
		}
		limitMemory("1")
		flushEveryScript(t, s)

		for _, batch := range [][]string{{"k"}, {"{t}1", "{t}2"}, {"x", "y"}} {
			err := c.Do(t.Context(), batch, nothing, lease.NoWait())
			wantErr(t, err, lease.ErrUnavailable)
			wantText(t, err, "OOM")
		}
		waiter := async(func() error {
			return c.Do(t.Context(), keys("k"), nothing, lease.WithTTL(time.Minute), every(100*time.Millisecond))
		})
		wantRenewal(t, l, ttl)
		must(t, l.Release())
		must(t, kept.Release())
		holders, err := c.Inspect(t.Context(), keys("a", "b", "{a}1", "{a}2", "kept"))
		if len(holders) != 1 || holders[0].TTL < 59*time.Minute {
			t.Fatalf("want only the minimum hold, got %+v: %v", holders, err)
		}

		limitMemory("0")
		must(t, receive(t, waiter, soon))
		wantLocks(t, s, "kept")
	})
}

func TestDemotedServerIsUnavailableUntilItIsPromoted(t *testing.T) {
	t.Parallel()
	const ttl = 6 * time.Second
	set := startReplicatedSet(t, testredis.Redis)
	l := hold(t, newClient(t, set.server), keys("held"), lease.WithTTL(ttl))
	must(t, set.waitReady())
	c := clientOn(t, set.Client(t, func(o *redis.UniversalOptions) { o.Addrs = keys(set.replica.Addr()) }))

	for _, batch := range [][]string{{"k"}, {"a", "b"}} {
		err := c.Do(t.Context(), batch, nothing, lease.NoWait())
		wantErr(t, err, lease.ErrUnavailable)
		wantText(t, err, "READONLY")
	}
	waiter := async(func() error { return c.Do(t.Context(), keys("k"), nothing, every(20*time.Millisecond)) })
	must(t, set.replica.Admin().Do(t.Context(), "REPLICAOF", "NO", "ONE").Err())
	must(t, receive(t, waiter, soon))

	host, port, _ := strings.Cut(set.replica.Addr(), ":")
	must(t, set.primary.Admin().Do(t.Context(), "REPLICAOF", host, port).Err())
	receive(t, l.Context().Done(), ttl+soon) // a replica confirms no renewal
	wantErr(t, l.Err(), lease.ErrLost)
	wantText(t, l.Err(), "READONLY")
	must(t, set.primary.Admin().Do(t.Context(), "REPLICAOF", "NO", "ONE").Err())
}

// documentedACL returns the rules in docs/deployment.md: those of its ACL
// SETUSER command, and those in the table rows with the given headings.
func documentedACL(t *testing.T, rows ...string) []string {
	t.Helper()
	page, err := os.ReadFile("docs/deployment.md")
	must(t, err)
	patterns := []string{"ACL SETUSER " + aclUser + " ([^`]+)```"}
	for _, row := range rows {
		patterns = append(patterns, `(?m)^\| `+regexp.QuoteMeta(row)+"[^|]*\\| `(\\+[^`]+)`")
	}
	var rules []string
	for _, pattern := range patterns {
		found := regexp.MustCompile(pattern).FindSubmatch(page)
		if found == nil {
			t.Fatalf("docs/deployment.md has nothing like %s", pattern)
		}
		rules = append(rules, strings.Fields(strings.NewReplacer("\\|", "|", "\\", "", "'", "").Replace(string(found[1])))...)
	}
	return rules
}

func TestDocumentedACLIsEnoughAndHasNothingToSpare(t *testing.T) {
	eachReplicatedSet(t, func(t *testing.T, set replicatedSet) {
		rows := []string{"`WithReplicas`", "`List`", "A database other than 0", "A server without `MSETEX`"}
		if set.cluster != nil {
			rows[2] = "A cluster"
		}
		if known, _ := set.primary.Admin().Do(t.Context(), "COMMAND", "INFO", "msetex").Slice(); known[0] != nil {
			rows[3] = "A server with `MSETEX`"
		}
		rules := documentedACL(t, rows...)
		for _, n := range set.nodes {
			must(t, n.Admin().ACLSetUser(t.Context(), aclUser, rules...).Err())
			must(t, n.Admin().ConfigResetStat(t.Context()).Err())
		}
		useEveryFeature(t, set)

		// The script and the subscription shrug some denials off, so ask the servers.
		unused := func() []string {
			var stats strings.Builder
			set.EachNode(t, func(node *redis.Client) {
				stats.WriteString(node.Info(t.Context(), "commandstats").Val())
				wantNoDenials(t, node)
			})
			return slices.DeleteFunc(slices.Clone(rules), func(rule string) bool {
				command, allows := strings.CutPrefix(rule, "+")
				command, _, _ = strings.Cut(command, "|") // Redis 6.2 counts no subcommands
				return !allows || regexp.MustCompile(`cmdstat_`+command+`[:|]`).MatchString(stats.String())
			})
		}
		// An idle subscription sends its first PING after two seconds.
		for deadline := time.Now().Add(2 * soon); len(unused()) > 0; time.Sleep(100 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("nothing used %q", unused())
			}
		}
	})
}

func wantNoDenials(t *testing.T, node *redis.Client) {
	t.Helper()
	entries, err := node.Do(t.Context(), "ACL", "LOG", 128).Slice()
	must(t, err)
	for _, entry := range entries {
		fields := entry.([]any)
		object := fields[slices.Index(fields, any("object"))+1].(string)
		// go-redis tries these two as it connects, and does without them.
		if command, _, _ := strings.Cut(object, "|"); command != "client" && command != "command" {
			t.Fatalf("the ACL denied %q", object)
		}
	}
}

func useEveryFeature(t *testing.T, set replicatedSet) {
	const ttl = 3 * time.Second
	inDatabase := func(o *redis.UniversalOptions) {
		if set.cluster == nil {
			o.DB = 1
		}
	}
	c := clientOn(t, set.Client(t, inDatabase, loggingInAs(aclUser, aclPassword)), lease.WithTTL(ttl), lease.WithReplicas(1))
	admin := set.Client(t, inDatabase)

	// A batch is renewed while one waiter gives up and another is woken.
	batch := append(numbered("row:", 10), "{t}1", "{t}2")
	l := hold(t, c, batch)
	waiter := async(func() error { return c.Do(t.Context(), batch[10:], nothing, patiently()) })
	wantErr(t, c.Do(t.Context(), batch[10:], nothing, lease.WithWait(time.Second)), lease.ErrBusy, context.DeadlineExceeded)
	must(t, c.DoSome(t.Context(), append(numbered("free:", 5), batch...), 2, nothing))
	if set.cluster != nil {
		slot := beginMoveOf(t, set.cluster, batch[0], 1)
		wantRenewal(t, l, ttl)
		must(t, set.cluster.FinishMove(slot))
	}
	wantRenewal(t, l, ttl)
	must(t, l.Release())
	must(t, receive(t, waiter, soon))

	// More keys than one script takes, in more than one slot if there are slots.
	must(t, c.Do(t.Context(), append(numbered("{big}", 1001), "k"), nothing))

	must(t, admin.HSet(t.Context(), prefix+"hash", "field", "value").Err())
	wantText(t, c.Do(t.Context(), keys("hash"), nothing, lease.NoWait()), "Redis hash")

	must(t, c.Do(t.Context(), keys("cron"), nothing, lease.WithMinHold(time.Hour)))
	var listed []lease.Holder
	for h, err := range c.List(t.Context()) {
		must(t, err)
		listed = append(listed, h)
	}
	if len(listed) != 1 {
		t.Fatalf("List gave %+v, want the minimum hold", listed)
	}
	if broke, err := c.Break(t.Context(), listed[0]); !broke {
		t.Fatalf("Break did nothing: %v", err)
	}
}
