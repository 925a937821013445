package line

import (
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

const (
	// MaxCandidates is how many lines a caller stands in, if any of its keys will
	// do. It polls the rest.
	MaxCandidates = 64

	// handedUpTo is the largest batch that a release grants by itself.
	handedUpTo = 32
)

// A Want says what a caller is waiting for.
type Want struct {
	Parts    []store.Part // its keys or, with Any, up to MaxCandidates of them
	KeyCount int          // of the whole call
	Any      bool         // one free key will do
	Likeness uint64       // with Any: the same for callers that want just the same; 0 if none is to be held back
	GivesUp  time.Time    // zero if it sets no limit
	TTL      time.Duration
	Replicas int
	MinHold  bool
	Nested   bool               // the caller is inside another lease
	NewValue func() store.Value // draws a fresh token
}

// service says what a release does for the waiter: hand it the keys, or only wake it.
func (w *Want) service() store.Service {
	switch {
	case w.Any:
		return store.WakeForAny
	case w.MinHold: // a late notice has its keys given back, which would end the hold
		return store.WakeForAll
	case w.KeyCount == 1:
		return store.HandKey
	case len(w.Parts) == 1 && w.KeyCount <= handedUpTo:
		return store.HandBatch
	}
	return store.WakeForAll
}

// spread reports whether it is a small batch that only several slots keep from being handed its keys.
// One inside a lease is not counted, since it may have to pass others.
func (w *Want) spread() bool {
	return !w.Any && !w.Nested && len(w.Parts) > 1 && w.KeyCount <= handedUpTo
}

// SweepLife is how long something written for every key of a batch must last
// to outlive the writing.
func SweepLife(keyCount int) time.Duration {
	return store.PresenceLife + time.Duration(keyCount)*20*time.Microsecond
}
