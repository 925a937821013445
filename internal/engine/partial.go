package engine

import (
	"cmp"
	"slices"

	"github.com/leasehold/leasehold/internal/store"
)

// This file frees some of a lease's keys. They are dropped here first, and for
// good, so whatever a renewal in flight then says of them is ignored.

// A keyIndex finds a lease's keys by name.
type keyIndex struct {
	partOf map[string]*heldPart
	freed  map[string]bool // guarded by the lease's mutex
}

// indexed builds the index on first use.
func (l *Lease) indexed() *keyIndex {
	if l.index.Load() == nil {
		index := &keyIndex{partOf: make(map[string]*heldPart, len(l.keys)), freed: map[string]bool{}}
		for i := range l.parts {
			for _, key := range l.parts[i].current().Keys {
				index.partOf[key] = &l.parts[i]
			}
		}
		l.index.CompareAndSwap(nil, index)
	}
	return l.index.Load()
}

func (l *Lease) has(key string) bool {
	index := l.indexed()
	l.mu.Lock()
	defer l.mu.Unlock()
	return index.partOf[key] != nil && !index.freed[key]
}

// Keys returns a copy of the keys that have not been freed.
func (l *Lease) Keys() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.withoutFreed(l.keys)
}

// withoutFreed returns a copy. The caller holds mu.
func (l *Lease) withoutFreed(keys []string) []string {
	keys = slices.Clone(keys)
	if index := l.index.Load(); index != nil {
		return slices.DeleteFunc(keys, func(key string) bool { return index.freed[key] })
	}
	return keys
}

// ReleaseKeys frees keys, and keeps the rest.
func (l *Lease) ReleaseKeys(keys ...string) error {
	index := l.indexed()
	if i := slices.IndexFunc(keys, func(key string) bool { return index.partOf[key] == nil }); i >= 0 {
		return Invalid("%q is not a key of this lease", keys[i])
	}
	l.client.beginChore() // the lease may end meanwhile, and Close must still wait
	defer l.client.endChore()

	_ = l.Err() // notes a deadline that has passed, without looking at every part
	keys, whole := l.drop(slices.Compact(slices.Sorted(slices.Values(keys))))
	if whole {
		if err := l.Release(); err != nil || !l.handedOff {
			return err
		}
		return ErrReleased
	}
	var err error
	if len(keys) > 0 {
		var gone string
		if gone, err = l.free(l.client.store.Split(keys)); gone != "" {
			err = keyGone(gone)
			l.lose(err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(l.lost, err)
}

// drop returns those of keys that the lease still had, unless it is the whole
// lease that must be released, or has been.
func (l *Lease) drop(keys []string) (dropped []string, whole bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.releasing {
		return nil, true
	}
	index := l.index.Load()
	keys = l.withoutFreed(keys)
	whole = len(index.freed)+len(keys) == len(l.keys)
	for i := 0; whole && i < len(l.parts); i++ {
		l.parts[i].currentLocked() // the parts keep the last keys, for Release
	}
	for _, key := range keys {
		index.freed[key] = true
		if p := index.partOf[key]; !whole {
			if p.freed++; p.emptied() {
				p.item.Stop()
			}
		}
	}
	return keys, whole
}

// emptied needs lease.mu.
func (p *heldPart) emptied() bool { return p.freed == len(p.Keys) }

// current returns the part without its freed keys, unless that would leave none.
// Weeding them out only now keeps ReleaseKeys's time constant.
func (p *heldPart) current() store.Part {
	p.lease.mu.Lock()
	defer p.lease.mu.Unlock()
	return p.currentLocked()
}

func (p *heldPart) currentLocked() store.Part {
	if p.freed > 0 && !p.emptied() {
		p.Keys, p.freed = p.lease.withoutFreed(p.Keys), 0
	}
	return p.Part
}

// storeParts returns the keys that are still to be released.
func (l *Lease) storeParts() []store.Part {
	l.mu.Lock()
	defer l.mu.Unlock()
	parts := make([]store.Part, 0, len(l.parts))
	for i := range l.parts {
		if p := &l.parts[i]; !p.emptied() {
			parts = append(parts, p.currentLocked())
		}
	}
	return parts
}
