package lease

import (
	"slices"
	"sync"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// recentKeys bounds the keys whose release is remembered.
const recentKeys = 4096

// A pastRelease is one that Redis has confirmed.
type pastRelease struct {
	value   store.Value
	parts   []store.Part
	keys    int
	runsOut time.Time // when the keys would have
}

// recentReleases are a Client's latest. If Redis forgets one, its keys are locked
// again for a TTL, unless it is repeated. A nil recentReleases remembers none.
type recentReleases struct {
	mu        sync.Mutex
	queue     []pastRelease // oldest first
	forgotten int           // how many, at its front
	keys      int
}

func (r *recentReleases) add(value store.Value, parts []store.Part, ttl time.Duration) {
	keys := keysIn(parts)
	if r == nil || keys > recentKeys {
		return
	}
	past := pastRelease{value: value, parts: parts, keys: keys, runsOut: time.Now().Add(ttl)}
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.keys += keys; r.keys > recentKeys; r.forgotten++ {
		r.keys -= r.queue[r.forgotten].keys
		r.queue[r.forgotten] = pastRelease{}
	}
	if r.forgotten > len(r.queue)/4 {
		r.queue, r.forgotten = slices.Delete(r.queue, 0, r.forgotten), 0
	}
	r.queue = append(r.queue, past)
}

// stillMatter returns those whose keys could be locked now.
func (r *recentReleases) stillMatter() (releases []pastRelease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, past := range r.queue[r.forgotten:] {
		if !passed(past.runsOut) {
			releases = append(releases, past)
		}
	}
	return releases
}
