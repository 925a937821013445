package lease

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"strings"

	"github.com/leasehold/leasehold/internal/store"
)

const (
	maxKeys      = 1_000_000
	maxKeyLength = 1024

	// maxLeaseBytes lets a release or a rollback finish while its caller still waits.
	maxLeaseBytes = 128 << 20
)

// A keyList copies a caller's keys, without their duplicates, as far as they are needed.
type keyList struct {
	keys      []string // those reached so far; none is ever overwritten
	unreached []string // the rest of the caller's own slice, which nothing may keep or change
	keyBytes  int64    // of both; exclude may leave it too high

	excluded func(key string) bool // may be nil

	// An open-addressed index into keys, counting from 1. A map would be most of a large call's work.
	index []int32
}

var indexSeed = maphash.MakeSeed()

// distinctKeys checks keys, and returns a copy without duplicates.
func distinctKeys(keys []string) ([]string, error) {
	list, err := newKeyList(keys)
	list.reach(maxKeys)
	return list.keys, err
}

// newKeyList checks keys. It reaches none, unless only that can tell whether there are too many.
func newKeyList(keys []string) (keyList, error) {
	if len(keys) == 0 {
		return keyList{}, invalid("no keys: a call takes 1 to 1,000,000")
	}
	var bytes int64
	for i, key := range keys {
		bytes += int64(len(key))
		switch {
		case key == "" || len(key) > maxKeyLength:
			return keyList{}, invalid("a key must have 1 to 1,024 bytes, and the one at index %d has %d", i, len(key))
		case key[0] == store.HelperMark[0] && strings.HasPrefix(key, store.HelperMark): // the first test halves the time
			return keyList{}, invalid(`keys that begin with "~leasehold:" are reserved: %q`, key)
		}
	}
	list := keyList{unreached: keys, keyBytes: bytes}
	if len(keys) > maxKeys && list.reach(maxKeys+1) > maxKeys {
		return keyList{}, invalid("too many keys: a call takes 1 to 1,000,000")
	}
	return list, nil
}

// fit reaches the keys that a call with this limit needs to begin. It keeps the lease within
// maxLeaseBytes: by an error if the call wants every key, and otherwise by a lower limit.
func (l *keyList) fit(limit int, prefix string) (int, error) {
	if limit > 0 {
		l.reach(1)
		if l.bytes(prefix) > maxLeaseBytes {
			limit = min(limit, max(maxLeaseBytes/(len(prefix)+maxKeyLength), 1))
		}
		return limit, nil
	}
	l.reach(maxKeys)
	if bytes := l.bytes(prefix); bytes > maxLeaseBytes {
		return limit, invalid("the keys of a lease may have 128 MiB in all, each with its prefix, and these have %d bytes", bytes)
	}
	return limit, nil
}

func (l *keyList) bytes(prefix string) int64 {
	return l.keyBytes + int64(len(prefix))*int64(l.keyCount())
}

// keyCount includes the duplicates among the keys that have not been reached.
func (l *keyList) keyCount() int { return len(l.keys) + len(l.unreached) }

// reach goes on until it has n keys, or all. It returns how many of the n there are.
func (l *keyList) reach(n int) int {
	n = min(n, l.keyCount())
	if len(l.keys) >= n {
		return n
	}
	l.makeRoom(n)
	for ; len(l.keys) < n && len(l.unreached) > 0; l.unreached = l.unreached[1:] {
		key := l.unreached[0]
		if at := l.find(key); *at == 0 && (l.excluded == nil || !l.excluded(key)) {
			l.keys = append(l.keys, key)
			*at = int32(len(l.keys))
		} else {
			l.keyBytes -= int64(len(key))
		}
	}
	if len(l.unreached) == 0 {
		l.unreached, l.index = nil, nil
	}
	return len(l.keys)
}

// makeRoom keeps the index under half full with n keys.
func (l *keyList) makeRoom(n int) {
	l.keys = slices.Grow(l.keys, n-len(l.keys))
	if size := 2 << bits.Len(uint(n)); size > len(l.index) {
		l.index = make([]int32, size)
		for i, key := range l.keys {
			*l.find(key) = int32(i + 1)
		}
	}
}

// find returns key's place in the index, which holds 0 if the key is new.
func (l *keyList) find(key string) *int32 {
	mask := uint64(len(l.index) - 1)
	at := maphash.String(indexSeed, key) & mask
	for l.index[at] != 0 && l.keys[l.index[at]-1] != key {
		at = (at + 1) & mask
	}
	return &l.index[at]
}

// sample copies n distinct keys from a place in the list, and reaches none. It makes
// up any shortfall from those that have been reached, of which there must be n.
func (l *keyList) sample(from, n int) []string {
	reached := min(from, len(l.keys))
	some := keyList{excluded: l.excluded}
	for _, run := range [][]string{l.keys[reached:], l.unreached[from-reached:], l.keys} {
		some.unreached = run
		some.reach(n)
	}
	return some.keys
}

// exclude drops some keys, now or when it reaches them.
func (l *keyList) exclude(excluded func(key string) bool) {
	l.keys = slices.DeleteFunc(slices.Clone(l.keys), excluded)
	l.excluded, l.index = excluded, nil
}
