package redisstore

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/internal/transport"
)

// A layout names the keys under one prefix.
type layout struct {
	prefix  string
	client  string
	sharded bool                    // keys can fall in different slots
	learned bool                    // from a single endpoint that answered CROSSSLOT
	helpers []atomic.Pointer[[]any] // by slot, made on first use
}

func newLayout(prefix, client string, cluster bool) *layout {
	if _, tagged := transport.HashTag(prefix); cluster && !tagged {
		return &layout{prefix: prefix, client: client, sharded: true, helpers: make([]atomic.Pointer[[]any], transport.SlotCount)}
	}
	return &layout{prefix: prefix, client: client, helpers: make([]atomic.Pointer[[]any], 1)}
}

// helperKeys returns a slot's fence counter, its gate, the client's receipts, and a
// key that is never written.
func (l *layout) helperKeys(slot int) []any {
	if l.helpers[slot].Load() == nil {
		gate := l.gate(slot)
		l.helpers[slot].Store(&[]any{l.fence(slot), gate, l.receipts(gate), gate + "."})
	}
	return *l.helpers[slot].Load()
}

// fence puts the counter in its slot by a suffix, which no brace in the prefix can spoil.
func (l *layout) fence(slot int) string {
	name := l.prefix + store.HelperMark + "fence"
	if l.sharded {
		return name + ":" + transport.LeastNumber(name+":", slot)
	}
	return name
}

// counter names a slot's fence counter.
func (l *layout) counter(slot int) store.Part {
	return store.Part{Keys: []string{l.fence(slot)[len(l.prefix):]}, Slot: slot}
}

// plainCounter names the fence counter of clients that know of no slots.
func (*layout) plainCounter() store.Part {
	return store.Part{Keys: []string{store.HelperMark + "fence"}}
}

// receipts names the client's receipts in the slot of gate.
func (l *layout) receipts(gate string) string { return gate + "=" + l.client }

// receiptsFor names the key in which the script keeps a verdict on part.
func (l *layout) receiptsFor(part store.Part) store.Part {
	part.Keys = []string{strings.TrimPrefix(l.receipts(l.gate(part.Slot)), l.prefix)}
	return part
}

// fits reports whether l would have made p. One made before l was learned may not.
func (l *layout) fits(p store.Part) bool {
	return !l.learned || p.Slot != 0 || !slices.ContainsFunc(p.Keys, func(key string) bool { return transport.Slot(l.prefix+key) != 0 })
}

// gate needs a hash tag, since the script makes longer names from it. Its name is
// not "line", where clients of format 2 wait: their script grants keys for only 2 s.
func (l *layout) gate(slot int) string {
	name := l.prefix + store.HelperMark + "turn"
	if !l.sharded {
		return name
	}
	switch _, opened, braced := strings.Cut(name, "{"); {
	case !braced:
		return name + "{" + transport.LeastNumber("", slot) + "}"
	case !strings.HasPrefix(opened, "}"): // the prefix has begun a tag
		return name + transport.LeastNumber(opened, slot) + "}"
	}
	return "{" + transport.LeastNumber("", slot) + "}" + name // "{}" hides any later tag
}

func (l *layout) split(keys []string) []store.Part {
	if !l.sharded {
		parts := make([]store.Part, 0, (len(keys)-1)/store.PartKeys+1)
		for chunk := range slices.Chunk(keys, store.PartKeys) {
			parts = append(parts, store.Part{Keys: chunk, Nth: len(parts)})
		}
		return parts
	}
	var parts []store.Part
	filling := map[int]int{} // by slot, the part that still has room
	for i, key := range keys {
		slot := transport.Slot(l.prefix + key)
		nth := 0
		if at, ok := filling[slot]; ok {
			if len(parts[at].Keys) < store.PartKeys {
				parts[at].Keys = append(parts[at].Keys, key)
				continue
			}
			nth = parts[at].Nth + 1
		}
		filling[slot] = len(parts)
		parts = append(parts, store.Part{Keys: keys[i : i+1 : i+1], Slot: slot, Nth: nth})
	}
	return parts
}

// pattern is the glob for everything under the prefix.
func (l *layout) pattern() string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`).Replace(l.prefix) + "*"
}

// callersNames takes the prefix off the keys that may be locks.
func (l *layout) callersNames(keys []string) (names []string) {
	for _, key := range keys {
		if name, ok := strings.CutPrefix(key, l.prefix); ok && name != "" && !strings.HasPrefix(name, store.HelperMark) {
			names = append(names, name)
		}
	}
	return names
}

// WakeChannel returns the channel on which a client's waiters get their notices.
func WakeChannel(prefix, clientID string) string {
	return prefix + store.HelperMark + "wake:" + clientID
}
