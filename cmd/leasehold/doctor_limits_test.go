package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	miniserver "github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/redisserver"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

func TestDoctorFindsALimitOnArguments(t *testing.T) {
	t.Parallel()
	for limit, want := range map[int]struct {
		code int
		text string
	}{3999: {0, "ok    limits"}, 1024: {1, "FAIL  limits"}} {
		m := miniredis.RunT(t)
		m.Server().SetPreHook(func(c *miniserver.Peer, _ string, args ...string) bool {
			if len(args) >= limit {
				c.WriteError("ERR too many arguments")
			}
			return len(args) >= limit
		})
		tool(t, "redis://"+m.Addr(), "doctor").expect(want.code, want.text)
	}
}

func TestDoctorNamesMissingCommands(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t, "--rename-command", "WAIT", "", "--rename-command", "SUBSCRIBE", "")
	tool(t, s.URL(), "doctor").expect(0, "ok    scripts", "warn  limits", "no WAIT", "warn  pub/sub")
	tool(t, s.URL(), "doctor", "--replicas", "1").expect(1, "FAIL  replicas", "leave out --replicas")
}

func TestDoctorWarnsWhenConnectionsRunShort(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t, "--maxclients", "50")
	tool(t, s.URL(), "doctor").expect(0, "ok    connection")
	for range 44 {
		must(t, s.Client(t).Ping(t.Context()).Err())
	}
	tool(t, s.URL(), "doctor").expect(0, "warn  connection", "raise maxclients")
}

func TestDoctorPassesOneEndpointWithSlotsAndNamesTheCost(t *testing.T) {
	t.Parallel()
	testredis.Need(t)
	node, err := redisserver.Start("--cluster-enabled", "yes")
	must(t, err)
	t.Cleanup(node.Close)
	admin, url := node.Admin(), "redis://"+node.Addr()
	must(t, admin.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	testredis.Eventually(t, 20*time.Second, "the one-node cluster is up", func() bool {
		return strings.Contains(admin.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
	})
	tool(t, url, "doctor").expect(0, "ok    scripts", "warn  slots", "one more round trip", "only the shard that has the roll", "1 warned")
	tool(t, url, "doctor", "--prefix", "{lease}:").expect(0, "ok    slots", "0 warned")
}

func TestDoctorOnAClusterNamesMovesAndWhatTheACLLacks(t *testing.T) {
	t.Parallel()
	s, cluster := testredis.NewCluster(t, 0)
	allow := func(rules string) {
		s.EachNode(t, func(node *redis.Client) {
			must(t, node.ACLSetUser(t.Context(), "app", strings.Fields(strings.ReplaceAll(rules, `"`, ""))...).Err())
		})
	}
	allow("on >secret allchannels ~lease:* ~a{}* +@all -client -readonly")
	url := "redis+cluster://app:secret@" + s.Addrs()[0]
	tool(t, url, "doctor").expect(0, "ok    slots", "half-moved slot", "0 warned")
	tool(t, url+"?client_name=app", "doctor").expect(77, "needs +client|setname")
	tool(t, url+"?route_by_latency=true", "doctor").expect(77, "need +readonly")

	output := tool(t, url, "doctor", "--prefix", "a{}").expect(77, `"~{*}a{}~leasehold:*"`)
	allow(regexp.MustCompile(`mend: ACL SETUSER app (.*)`).FindStringSubmatch(output)[1])
	tool(t, url, "doctor", "--prefix", "a{}").expect(0, "0 warned")

	owner := cluster.PrimaryOf("lease:k")
	others := slices.DeleteFunc(cluster.Primaries(), func(n *redisserver.Node) bool { return n == owner })
	must(t, cluster.BeginMove(cluster.SlotOf("lease:k"), others[0]))
	tool(t, url, "doctor").expect(0, "warn  slots       1 half moved", "--cluster fix", "2 warned")
}
