package store

import (
	"crypto/rand"
	"crypto/sha1"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/leasehold/leasehold/internal/transport"
)

// DefaultPrefix goes before each key, unless the application names another.
const DefaultPrefix = "lease:"

// HelperMark follows the prefix in every name that is not a lock.
const HelperMark = "~leasehold:"

// A client's name has this length in every entry. On a cluster its last characters are digits that
// depend on the slot.
const (
	clientLength = 16
	slotDigits   = 6
)

func newClientID() string {
	var random [clientLength * 3 / 4]byte
	rand.Read(random[:])
	return base64.RawURLEncoding.EncodeToString(random[:])
}

// A layout names one client's keys and channels under one prefix.
type layout struct {
	prefix   string
	clientID string
	sharded  bool                        // keys can fall in different slots
	learned  bool                        // from a single endpoint that answered CROSSSLOT
	slots    []atomic.Pointer[slotNames] // made on first use
}

// slotNames are a layout's names in one slot.
type slotNames struct {
	client     string // as entries have it
	channel    string // where that client gets notices
	helperKeys []any  // as lua/prelude.lua lists them

	reclaimKeys []any // the same, and then the one that lua/verbs/reclaim.lua adds
}

func newLayout(prefix, clientID string, cluster bool) *layout {
	_, tagged := transport.HashTag(prefix)
	l := &layout{prefix: prefix, clientID: clientID, sharded: cluster && !tagged}
	count := 1
	if l.sharded {
		count = transport.SlotCount
	}
	l.slots = make([]atomic.Pointer[slotNames], count)
	return l
}

func (l *layout) names(slot int) *slotNames {
	if names := l.slots[slot].Load(); names != nil {
		return names
	}
	client, gate := l.clientIn(slot, l.clientID), l.gate(slot)
	keys := []any{l.fence(slot), gate, gate + ".", l.receipts(gate), gate + "/seal", gate + ledger, gate + "/reclaims"}
	names := &slotNames{
		client: client, channel: WakeChannel(l.prefix, client),
		helperKeys: slices.Clip(keys[:len(keys)-1]), reclaimKeys: keys,
	}
	l.slots[slot].Store(names)
	return names
}

// slotOf is for a name that has the prefix.
func (l *layout) slotOf(name string) int {
	if !l.sharded {
		return 0
	}
	return transport.Slot(name)
}

// WakeChannel returns the channel on which a client's waiters get their notices.
func WakeChannel(prefix, client string) string {
	return prefix + HelperMark + "wake:" + client
}

// clientIn returns the name that puts a client's channel in slot, since some services
// let a script publish nowhere else. client is its ID, or its name in any slot.
func (l *layout) clientIn(slot int, client string) string {
	if !l.sharded {
		return client
	}
	stem := client[:clientLength-slotDigits]
	return stem + transport.SixDigits(WakeChannel(l.prefix, stem), slot)
}

// fence puts the counter in its slot by a suffix, which no brace in the prefix can spoil.
func (l *layout) fence(slot int) string {
	name := l.prefix + HelperMark + "fence"
	if l.sharded {
		return name + ":" + transport.LeastNumber(name+":", slot)
	}
	return name
}

// gate needs a hash tag, since the script makes longer names from it. Its name is
// not "line", where clients of format 2 wait: their script grants keys for only 2 s.
func (l *layout) gate(slot int) string {
	name := l.prefix + HelperMark + "turn"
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

// receipts names the client's receipts in the slot of gate.
func (l *layout) receipts(gate string) string { return gate + "=" + l.clientID }

// ledger follows the gate in the name of a slot's ledger.
const ledger = "/ledger"

// rollKeys are the keys of a script on the roll in slot.
func (l *layout) rollKeys(slot int) []any {
	keys := append(l.names(slot).helperKeys, l.gate(slot)+"/era")
	for _, set := range memberSets {
		keys = append(keys, l.gate(slot)+set)
	}
	return keys
}

// memberSets follow the gate in the names of a roll's sorted sets.
var memberSets = [...]string{"/roll", "/terms", "/awaited"}

// NewsChannel returns the channel on which all clients under a prefix get their [News].
// An ACL that allows the wake-up channels allows it too.
func NewsChannel(prefix string) string { return WakeChannel(prefix, "news") }

// gatePart is the key named by a slot's gate and suffix, for a task that runs alone.
func (l *layout) gatePart(slot int, suffix string) Part {
	return Part{Keys: []string{strings.TrimPrefix(l.gate(slot)+suffix, l.prefix)}, Slot: slot}
}

// crowdPart is the set that has a shared key's crowd, for a task that runs alone.
func (l *layout) crowdPart(key string) Part {
	lock := l.prefix + key
	sum := sha1.Sum([]byte(lock))
	return l.gatePart(l.slotOf(lock), "*"+hex.EncodeToString(sum[:]))
}

// counterPart is a slot's fence counter, for a task that runs alone.
func (l *layout) counterPart(slot int) Part {
	return Part{Keys: []string{l.fence(slot)[len(l.prefix):]}, Slot: slot}
}

// plainCounterPart is the fence counter of clients that know of no slots.
func plainCounterPart() Part { return Part{Keys: []string{HelperMark + "fence"}} }

// receiptsPart is the key that keeps a verdict on p, for a task that runs alone.
func (l *layout) receiptsPart(p Part) Part {
	p.Keys = []string{strings.TrimPrefix(l.receipts(l.gate(p.Slot)), l.prefix)}
	return p
}

func (l *layout) split(keys []string) []Part {
	if !l.sharded {
		parts := make([]Part, 0, (len(keys)-1)/PartKeys+1)
		for chunk := range slices.Chunk(keys, PartKeys) {
			parts = append(parts, Part{Keys: chunk, Nth: len(parts)})
		}
		return parts
	}
	var parts []Part
	filling := map[int]int{} // by slot, the part that still has room
	for i, key := range keys {
		slot := transport.Slot(l.prefix + key)
		nth := 0
		if at, ok := filling[slot]; ok {
			if len(parts[at].Keys) < PartKeys {
				parts[at].Keys = append(parts[at].Keys, key)
				continue
			}
			nth = parts[at].Nth + 1
		}
		filling[slot] = len(parts)
		parts = append(parts, Part{Keys: keys[i : i+1 : i+1], Slot: slot, Nth: nth})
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
		if name, ok := strings.CutPrefix(key, l.prefix); ok && name != "" && !strings.HasPrefix(name, HelperMark) {
			names = append(names, name)
		}
	}
	return names
}
