package protocol

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestHelperKeysReachEverySlot(t *testing.T) {
	for _, prefix := range []string{"lease:", "", "{", "}", "{}", "}{", "a{b", "{}{a}", "\x00\xff", strings.Repeat("long", 50)} {
		l := newLayout(prefix, true)
		for slot := range slotCount {
			for _, key := range l.helperKeys(slot) {
				if name, ok := strings.CutPrefix(key, prefix); !ok || !IsHelperKey(name) || Slot(key) != slot {
					t.Fatalf("prefix %q: slot %d has the helper key %q, which is in slot %d", prefix, slot, key, Slot(key))
				}
			}
		}
	}
}

func TestTaggedPrefixKeepsEverythingInOneSlot(t *testing.T) {
	for _, prefix := range []string{"{a}", "app:{a}:", "{{a}}", "}{a}{"} {
		c := &Conn{layout: newLayout(prefix, true)}
		parts := c.Split([]string{"x", "{y}", "z}"})
		if len(parts) != 1 {
			t.Fatalf("prefix %q: %d parts", prefix, len(parts))
		}
		helpers := c.layout.helperKeys(parts[0].Slot)
		for _, key := range append(helpers[:], prefix+"{y}", prefix+"z}") {
			if Slot(key) != Slot(prefix+"x") {
				t.Errorf("prefix %q: %q is in another slot", prefix, key)
			}
		}
	}
}

// Clients of different releases must raise the same counter.
func TestFenceCounterIsNamedByTheLeastNumberInItsSlot(t *testing.T) {
	const name = "lease:~leasehold:fence"
	single, cluster := newLayout("lease:", false), newLayout("lease:", true)
	if got := single.helperKeys(0)[0]; got != name {
		t.Errorf("outside a cluster the counter is %q", got)
	}
	seen := map[int]bool{}
	for n := 0; len(seen) < slotCount; n++ {
		want := name + ":" + strconv.Itoa(n)
		if slot := Slot(want); !seen[slot] {
			seen[slot] = true
			if got := cluster.helperKeys(slot)[0]; got != want {
				t.Fatalf("slot %d has the counter %q, want %q", slot, got, want)
			}
		}
	}
}

func TestSplitGivesEachSlotItsKeysInOrder(t *testing.T) {
	const prefix = "a{" // so a key's "}" closes a tag
	var keys []string
	want := map[int][]string{}
	for i := range 3 * PartKeys {
		for _, key := range []string{"t}" + strconv.Itoa(i), strconv.Itoa(i)} {
			keys = append(keys, key)
			want[Slot(prefix+key)] = append(want[Slot(prefix+key)], key)
		}
	}
	original := slices.Clone(keys)

	parts := (&Conn{layout: newLayout(prefix, true)}).Split(keys)
	got := map[int][]string{}
	for _, p := range parts {
		if len(p.Keys) > PartKeys || len(got[p.Slot])%PartKeys != 0 {
			t.Fatalf("slot %d has a part of %d keys after %d others", p.Slot, len(p.Keys), len(got[p.Slot]))
		}
		got[p.Slot] = append(got[p.Slot], p.Keys...)
	}
	for slot := range slotCount {
		if !slices.Equal(got[slot], want[slot]) {
			t.Fatalf("slot %d has %q, want %q", slot, got[slot], want[slot])
		}
	}
	if !slices.Equal(keys, original) {
		t.Error("Split changed its argument")
	}
}
