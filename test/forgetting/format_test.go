package forgetting_test

import (
	"crypto/sha1"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// Clients of different releases share servers, so the names and values that
// these tests spell out may never change.

const gate = "lease:~leasehold:turn"

func TestFormat3IsStored(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru")
	l := Hold(t, NewClient(t, s, lease.WithOwner("host 1")), Keys("k"))
	ctx, rdb := t.Context(), s.Node.Admin()
	members := func(name string) (text string) {
		for _, z := range rdb.ZRangeWithScores(ctx, gate+name, 0, -1).Val() {
			text += fmt.Sprintf("%s=%.0f", z.Member, z.Score)
		}
		return text
	}
	for got, want := range map[string]string{
		rdb.Get(ctx, gate+"/era").Val():  `[0-9a-f]{40} [0-9a-f]{40} \d{16} 0 0 \d{16} \d+ 0 0 0`,
		rdb.Get(ctx, gate+"/seal").Val(): `sealed \d{16}`,
		members("/roll"):                 `\S{16} host 1=\d{13}`,
		members("/terms"):                `\S{16} host 1=30000`,
		members("/ledger"):               fmt.Sprintf(`%x\d{13} %s host 1\n@\d{16} 30000=0`, sha1.Sum([]byte("lease:k")), l.Token()),
	} {
		if !regexp.MustCompile("^" + want + "$").MatchString(got) {
			t.Errorf("stored %q, want %s", got, want)
		}
	}
	for _, key := range slices.DeleteFunc(s.Keys(t), func(key string) bool { return !strings.HasPrefix(key, gate+"/") }) {
		if rdb.PTTL(ctx, key).Val() != -1 {
			t.Errorf("%q has a TTL, so it can be evicted", key)
		}
	}
}

func TestFormat3IsHonoured(t *testing.T) {
	t.Parallel()
	s := testredis.Unprepared(t)
	ctx, rdb, now := t.Context(), s.Node.Admin(), time.Now()
	const member = "0123456789abcdef an absent host"
	lock := fmt.Sprintf("%x%d %s an evicted host", sha1.Sum([]byte("lease:k")), now.Add(time.Hour).UnixMilli(), uuid.NewString())
	Must(t, rdb.ZAdd(ctx, gate+"/ledger", redis.Z{Member: lock}).Err())
	Must(t, rdb.ZAdd(ctx, gate+"/roll", redis.Z{Member: member, Score: float64(now.Add(time.Hour).UnixMilli())}).Err())
	Must(t, rdb.ZAdd(ctx, gate+"/terms", redis.Z{Member: member, Score: 3_600_000}).Err())
	Must(t, rdb.Set(ctx, gate+"/era", fmt.Sprintf("%040d %040d %d 0 0 %[3]d 4000000000000000 0 1500 30000", 1, 2, now.UnixMicro()), 0).Err())

	c := NewClient(t, s, lease.WithRestartGrace(2*Soon))
	WantText(t, c.Do(ctx, Keys("free"), Nothing, lease.NoWait()), "an absent host")
	if fence := Hold(t, c, Keys("free")).Fence(); fence <= 4e15 {
		t.Errorf("the fence is %d", fence)
	}
	WantText(t, c.Do(ctx, Keys("k"), Nothing, lease.NoWait()), "held by an evicted host")
}
