package protocol

import (
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	// helperMark follows the prefix in every helper key and channel.
	helperMark = "~leasehold:"

	// PartKeys is the most keys that one script is given. It keeps the server's
	// pause to a few milliseconds, and stays far below Lua's limit for unpack.
	PartKeys = 1000
)

// IsHelperKey reports whether a caller's key would fall among the helper keys.
func IsHelperKey(key string) bool { return strings.HasPrefix(key, helperMark) }

// A Part is keys, without the prefix, that one script handles atomically.
type Part struct {
	Keys []string
	Slot int // 0 outside a cluster
}

// Only returns the part that holds just p.Keys[i].
func (p Part) Only(i int) Part { return Part{Keys: p.Keys[i : i+1], Slot: p.Slot} }

// Split divides keys into parts, keeping their order within each slot.
func (c *Conn) Split(keys []string) []Part {
	var parts []Part
	if !c.layout.sharded {
		for chunk := range slices.Chunk(keys, PartKeys) {
			parts = append(parts, Part{Keys: chunk})
		}
		return parts
	}
	filling := map[int]int{} // by slot, the part that still has room
	for i, key := range keys {
		slot := Slot(c.layout.prefix + key)
		if at, ok := filling[slot]; ok && len(parts[at].Keys) < PartKeys {
			parts[at].Keys = append(parts[at].Keys, key)
			continue
		}
		filling[slot] = len(parts)
		parts = append(parts, Part{Keys: keys[i : i+1 : i+1], Slot: slot})
	}
	return parts
}

// SpanSlots reports whether parts use more than one fence counter.
func SpanSlots(parts []Part) bool {
	return slices.ContainsFunc(parts, func(p Part) bool { return p.Slot != parts[0].Slot })
}

// A layout names the keys under one prefix.
type layout struct {
	prefix  string
	sharded bool      // keys can fall in different slots
	helpers [3]string // the fence counter, the queue and the live tickets

	// suffixes gives, for each helper and slot, the least n that puts
	// "<helper>:<n>" in that slot. A hash tag could not, since a brace in the
	// prefix would spoil it.
	suffixes func() *[3][slotCount]int32
}

func newLayout(prefix string, cluster bool) layout {
	_, tagged := hashTag(prefix)
	base := prefix + helperMark
	helpers := [3]string{base + "fence", base + "queue", base + "alive"}
	return layout{
		prefix: prefix, sharded: cluster && !tagged, helpers: helpers,
		suffixes: sync.OnceValue(func() *[3][slotCount]int32 {
			var suffixes [3][slotCount]int32
			for i, name := range helpers {
				findSuffixes(name+":", &suffixes[i])
			}
			return &suffixes
		}),
	}
}

// findSuffixes ends for any stem: the six-digit numbers reach every slot, and
// a different stem only permutes the slots that they reach.
func findSuffixes(stem string, suffixes *[slotCount]int32) {
	var found [slotCount]bool
	var buf [10]byte
	start := crc16(0, stem)
	for n, missing := int32(0), slotCount; missing > 0; n++ {
		slot := crc16(start, strconv.AppendInt(buf[:0], int64(n), 10)) % slotCount
		if !found[slot] {
			found[slot], suffixes[slot] = true, n
			missing--
		}
	}
}

func (l *layout) helperKeys(slot int) [3]string {
	keys := l.helpers
	if l.sharded {
		for i := range keys {
			keys[i] += ":" + strconv.Itoa(int(l.suffixes()[i][slot]))
		}
	}
	return keys
}

// WakeChannel returns the channel on which a client's waiters are woken.
func WakeChannel(prefix, clientID string) string { return prefix + helperMark + "wake:" + clientID }
