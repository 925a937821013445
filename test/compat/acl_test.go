//go:build unix

package compat

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/internal/testkit/redisserver"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// As the release's docs spell them.
const aclUser, aclPassword = "leasehold", "PASSWORD"

// applyReleasedACL gives each node the ACL in the release's docs, with the
// additions that they list for the given cases and for this kind of server.
func applyReleasedACL(t *testing.T, nodes []*redisserver.Node, cases ...string) {
	t.Helper()
	page, err := fs.ReadFile(openRelease(t), "docs/deployment.md")
	must(t, err)
	commands, err := nodes[0].Admin().Do(t.Context(), "COMMAND", "INFO", "msetex").Slice()
	must(t, err)
	kind := "A server with `MSETEX`"
	if commands[0] == nil {
		kind = "A server without `MSETEX`"
	}

	patterns := []string{"ACL SETUSER " + aclUser + "([^`]+)"}
	for _, name := range append(cases, kind) {
		patterns = append(patterns, `\n\| `+name+"[^|]*\\| `([^`]+)")
	}
	var rules []string
	for _, pattern := range patterns {
		found := regexp.MustCompile(pattern).FindSubmatch(page)
		if found == nil {
			t.Fatalf("the release's docs have nothing like %s", pattern)
		}
		rules = append(rules, strings.Fields(strings.NewReplacer(`\`, "", "'", "").Replace(string(found[1])))...)
	}
	for _, node := range nodes {
		must(t, node.Admin().ACLSetUser(t.Context(), aclUser, rules...).Err())
	}
}

// wantNoDenial asks the servers, since a client may carry on after one, only slower.
func wantNoDenial(t *testing.T, nodes []*redisserver.Node) {
	t.Helper()
	for _, node := range nodes {
		entries, err := node.Admin().Do(t.Context(), "ACL", "LOG", 128).Slice()
		must(t, err)
		for _, entry := range entries {
			fields := entry.([]any)
			denied := fields[slices.Index(fields, any("object"))+1].(string)
			// The release's docs say that go-redis tries the first two, and the changelog that Leasehold does without the others.
			if command, _, _ := strings.Cut(denied, "|"); !slices.Contains([]string{"client", "command", "info", "wait"}, command) {
				t.Errorf("the ACL denied %q", denied)
			}
		}
	}
}

func TestReleasedACLAllowsEverythingOnOneServer(t *testing.T) {
	t.Parallel()
	s, set := testredis.NewReplicated(t, 1)
	nodes := []*redisserver.Node{set.Primary}
	applyReleasedACL(t, nodes, "`List`")
	useEverything(t, s, 0)
	wantNoDenial(t, nodes)

	applyReleasedACL(t, nodes, "`List`", "`WithReplicas`", "A database other than 0")
	useEverything(t, s, 1, lease.WithReplicas(1))
	wantNoDenial(t, nodes)
}

func TestReleasedACLAllowsEverythingOnACluster(t *testing.T) {
	t.Parallel()
	s, cluster := testredis.NewCluster(t, 1)
	applyReleasedACL(t, cluster.Nodes(), "`List`", "A cluster")
	useEverything(t, s, 0)
	wantNoDenial(t, cluster.Nodes())

	applyReleasedACL(t, cluster.Nodes(), "`List`", "A cluster", "`WithReplicas`")
	useEverything(t, s, 0, lease.WithReplicas(1))

	mover := restrictedClient(t, s, 0, lease.WithReplicas(1))
	l, err := mover.Acquire(t.Context(), numbered("{moved}", 2))
	must(t, err)
	for range 12 { // a crowd, which Close must fold
		_, err := mover.Acquire(t.Context(), []string{"{moved}read"}, lease.Shared())
		must(t, err)
	}
	slot, source := cluster.SlotOf("{moved}"), cluster.PrimaryOf("{moved}")
	others := slices.DeleteFunc(cluster.Primaries(), func(n *redisserver.Node) bool { return n == source })
	must(t, cluster.BeginMove(slot, others[0]))
	must(t, cluster.MoveKeys(slot, 2))
	awaitRenewal(t, l)
	must(t, errors.Join(l.Release(), mover.Close()))
	wantNoDenial(t, cluster.Nodes())
}

func restrictedClient(t *testing.T, s *testredis.Server, db int, opts ...lease.ClientOption) *lease.Client {
	t.Helper()
	rdb := s.Client(t, func(o *redis.UniversalOptions) { o.Username, o.Password, o.DB = aclUser, aclPassword, db })
	c, err := lease.New(rdb, append(opts, lease.WithTTL(6*time.Second), lease.WithWait(patience))...)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func numbered(stem string, count int) (keys []string) {
	for n := range count {
		keys = append(keys, fmt.Sprint(stem, n))
	}
	return keys
}

func awaitRenewal(t *testing.T, l *lease.Lease) {
	t.Helper()
	before := l.ValidUntil()
	testredis.Eventually(t, patience, "a renewal", func() bool {
		must(t, l.Err())
		return l.ValidUntil().After(before)
	})
}

func briefly(context.Context, *lease.Lease) error {
	time.Sleep(time.Millisecond)
	return nil
}

func useEverything(t *testing.T, s *testredis.Server, db int, opts ...lease.ClientOption) {
	ctx, c, rival := t.Context(), restrictedClient(t, s, db, opts...), restrictedClient(t, s, db, opts...)
	wantBusy := func(err error) {
		t.Helper()
		if !errors.Is(err, lease.ErrBusy) {
			t.Fatalf("got %v, want busy", err)
		}
	}

	// Callers of each kind wait through a renewal and a hand-off, and then contend.
	rows := numbered("row:", 6)
	l, err := c.Acquire(ctx, rows)
	must(t, err)
	var callers errgroup.Group
	for _, client := range []*lease.Client{c, rival} {
		for _, call := range []func() error{
			func() error { return client.Do(ctx, rows[:1], briefly) },
			func() error { return client.Do(ctx, rows[:1], briefly) },
			func() error { return client.Do(ctx, rows[1:2], briefly) },
			func() error { return client.Do(ctx, rows, briefly) },
			func() error { return client.Do(ctx, rows[3:5], briefly, lease.Shared()) },
			func() error { return client.Do(ctx, rows[4:5], briefly, lease.WithPermits(2)) },
			func() error { return client.DoSome(ctx, rows, 2, briefly) },
			func() error {
				return client.Do(ctx, []string{"outer"}, func(ctx context.Context, _ *lease.Lease) error { return client.Do(ctx, rows[2:3], briefly) })
			},
		} {
			callers.Go(func() (err error) {
				for i := 0; i < 20 && err == nil; i++ {
					err = call()
				}
				return err
			})
		}
	}
	wantBusy(rival.Do(ctx, rows, briefly, lease.NoWait()))
	wantBusy(rival.Do(ctx, rows[:1], briefly, lease.WithWait(time.Second)))
	awaitRenewal(t, l)
	_, err = c.Waiters(ctx, rows[0])
	must(t, errors.Join(err, l.ReleaseKeys(rows[0])))
	voucher, err := l.Handoff(time.Minute)
	must(t, err)
	must(t, errors.Join(rival.Do(ctx, rows[1:], briefly, lease.Resume(voucher)), callers.Wait()))

	// More holders than a key's text has room for.
	var readers []*lease.Lease
	for range 12 {
		reader, err := c.Acquire(ctx, []string{"read"}, lease.Shared())
		must(t, err)
		readers = append(readers, reader)
	}
	wantBusy(rival.Do(ctx, []string{"read"}, briefly, lease.NoWait()))
	_, err = c.Inspect(ctx, []string{"read"})
	must(t, err)
	for _, reader := range readers {
		must(t, reader.Release())
	}

	// More keys than one script takes, and a key of another type.
	must(t, c.Do(ctx, append(numbered("{big}", 2500), rows...), briefly))
	admin := s.Client(t, func(o *redis.UniversalOptions) { o.DB = db })
	must(t, admin.HSet(ctx, "lease:hash", "field", "value").Err())
	if err := c.Do(ctx, []string{"hash"}, briefly, lease.NoWait()); err == nil || !strings.Contains(err.Error(), "Redis hash") {
		t.Errorf("got %v, want it to name the key's type", err)
	}

	must(t, c.Do(ctx, []string{"cron"}, briefly, lease.WithMinHold(time.Hour)))
	holders, err := c.Inspect(ctx, []string{"cron", "free"})
	if must(t, err); len(holders) != 1 {
		t.Fatalf("Inspect gave %+v, want the minimum hold", holders)
	}
	broken := 0
	for holder, err := range c.List(ctx) {
		must(t, err)
		broke, err := c.Break(ctx, holder)
		if must(t, err); broke {
			broken++
		}
	}
	if broken != 1 {
		t.Errorf("broke %d leases, want the minimum hold", broken)
	}

	_, err = c.Acquire(ctx, rows)
	must(t, errors.Join(err, c.Close()))
	must(t, errors.Join(rival.Do(ctx, rows, briefly, lease.NoWait()), rival.Close()))
}
