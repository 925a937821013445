package transport_test

import (
	"math/rand/v2"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/internal/transport"
)

func TestSlotOfKnownKeys(t *testing.T) {
	const check = 0x31c3 // CRC-16/XMODEM of "123456789"
	for key, want := range map[string]int{
		"": 0, "123456789": check, "{123456789}": check, "}a{123456789}b{c}": check,
		"foo": 12182, "{foo}}": 12182,
	} {
		if got := transport.Slot(key); got != want {
			t.Errorf("Slot(%q) = %d, want %d", key, got, want)
		}
	}
}

func TestSlotAgreesWithClusterKeyslot(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	keys := []string{"", "{", "}", "{}", "{}{a}", "{{a}}", "}{a", "a{b}{c}", "{\x00}"}
	for len(keys) < 20_000 {
		key := make([]byte, random.IntN(1<<random.IntN(11)+1))
		for i := range key {
			if key[i] = byte(random.Uint32()); random.IntN(4) == 0 {
				key[i] = "{}"[random.IntN(2)]
			}
		}
		keys = append(keys, string(key))
	}

	pipe := testredis.Unprepared(t, "--cluster-enabled", "yes").Client(t).Pipeline()
	slots := make([]*redis.IntCmd, len(keys))
	for i, key := range keys {
		slots[i] = pipe.ClusterKeySlot(t.Context(), key)
	}
	if _, err := pipe.Exec(t.Context()); err != nil {
		t.Fatal(err)
	}
	for i, key := range keys {
		if got, want := transport.Slot(key), int(slots[i].Val()); got != want {
			t.Fatalf("Slot(%q) = %d, and the server says %d", key, got, want)
		}
	}
}
