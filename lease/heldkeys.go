package lease

import (
	"slices"

	"github.com/leasehold/leasehold/internal/store"
)

// This file says which keys a lease still has, once ReleaseKeys has freed some.

// Keys returns a copy of the keys, as the caller named them and in that order,
// without duplicates and without those given to [Lease.ReleaseKeys].
func (l *Lease) Keys() []string {
	l = l.orInvalid()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.withoutFreed(l.keys)
}

// indexed builds the index on first use.
func (l *Lease) indexed() *keyIndex {
	if l.index.Load() == nil {
		index := &keyIndex{partOf: make(map[string]*heldPart, len(l.keys)), freed: map[string]bool{}, freeing: map[*[]store.Part]struct{}{}}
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

// hasFreed is for one of the lease's own keys. With no index, none has been freed.
func (l *Lease) hasFreed(key string) bool { return l.index.Load() != nil && !l.has(key) }

// withoutFreed returns a copy. The caller holds mu.
func (l *Lease) withoutFreed(keys []string) []string {
	keys = slices.Clone(keys)
	if index := l.index.Load(); index != nil {
		return slices.DeleteFunc(keys, func(key string) bool { return index.freed[key] })
	}
	return keys
}

// drop takes keys from the lease, and returns those that it still had, for doneFreeing. It
// reports instead if it is the whole lease that must be released, or has been.
func (l *Lease) drop(keys []string) (dropped *[]store.Part, whole bool) {
	index := l.indexed()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state >= releasing {
		return nil, true
	}
	keys = l.withoutFreed(keys)
	if len(index.freed)+len(keys) == len(l.keys) {
		for i := range l.parts {
			l.parts[i].currentLocked() // the parts keep just the last keys, for Release
		}
		for _, key := range keys {
			index.freed[key] = true
		}
		return nil, true
	}
	for _, key := range keys {
		index.freed[key] = true
		p := index.partOf[key]
		p.freed++
		if p.emptied() {
			p.item.Stop()
		}
	}
	dropped = new([]store.Part)
	if len(keys) > 0 {
		*dropped = l.core.server.Split(keys)
	}
	index.freeing[dropped] = struct{}{}
	return dropped, false
}

func (l *Lease) doneFreeing(dropped *[]store.Part) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.indexed().freeing, dropped)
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
		p.Keys = p.lease.withoutFreed(p.Keys)
		p.freed = 0
	}
	return p.Part
}

// remainingParts returns the keys that are still to be released.
func (l *Lease) remainingParts() []store.Part {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.remainingPartsLocked()
}

func (l *Lease) remainingPartsLocked() []store.Part {
	parts := make([]store.Part, 0, len(l.parts))
	for i := range l.parts {
		if p := &l.parts[i]; !p.emptied() {
			parts = append(parts, p.currentLocked())
		}
	}
	return parts
}
