package lease

import (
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
	mu    sync.Mutex
	queue []pastRelease // oldest first
	keys  int
}

func (r *recentReleases) add(value store.Value, parts []store.Part, ttl time.Duration) {
	keys := keysIn(parts)
	if r == nil || keys > recentKeys {
		return
	}
	past := pastRelease{value: value, parts: parts, keys: keys, runsOut: time.Now().Add(ttl)}
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.keys += keys; r.keys > recentKeys; r.queue = r.queue[1:] {
		r.keys -= r.queue[0].keys
		r.queue[0] = pastRelease{}
	}
	r.queue = append(r.queue, past)
}

// stillMatter returns those whose keys could be locked now.
func (r *recentReleases) stillMatter() (releases []pastRelease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, past := range r.queue {
		if !passed(past.runsOut) {
			releases = append(releases, past)
		}
	}
	return releases
}
