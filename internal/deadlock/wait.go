// Package deadlock finds rings of calls that wait for each other's keys from
// inside other leases. It has no I/O, clock, lock or goroutine.
//
// A [Poster] keeps a client's waits on the board. [Suspects] picks those that may be
// the youngest of a ring. A [Search] then says what to read, to follow the holders of
// their keys to what those wait for in turn.
package deadlock

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// MaxIndexed is the most keys that are looked up one by one. A wait for more is listed as
// wanting every key, and a call that holds more is taken to be waited for.
const MaxIndexed = 32

// everyKey is no key's name.
const everyKey = ""

// A Wait is what one nested call is waiting for. It never changes.
type Wait struct {
	Keys    [][]byte // since JSON strings cannot hold every key
	Permits int
	Any     bool // one of the keys will do

	ID     string   `json:"-"` // from NewID
	Inside []string `json:"-"` // the tokens of its leases; known only to its own client
}

// NewID returns an ID that sorts after those of older waits. began is by the call's
// own clock, which only has to rank it.
func NewID(began time.Time, random string) string {
	return fmt.Sprintf("%016x%s", began.UnixMicro(), random)
}

// notes lists w in full under each lease that it is inside, and by name under each key that it wants.
func (w Wait) notes() (notes []store.Note) {
	text, _ := json.Marshal(w) // plain data, so it cannot fail
	for _, token := range w.Inside {
		notes = append(notes, store.Note{Topic: token, Name: w.ID, Text: string(text)})
	}
	if len(w.Keys) > MaxIndexed {
		return append(notes, store.Note{Topic: topicOf(everyKey), Name: w.ID})
	}
	for _, key := range w.Keys {
		notes = append(notes, store.Note{Topic: topicOf(string(key)), Name: w.ID})
	}
	return notes
}

// topicOf may give two keys one topic, which only costs a search.
func topicOf(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:8])
}

// needs is how many of its keys must admit w.
func (w Wait) needs() int {
	if w.Any {
		return 1
	}
	return len(w.Keys)
}
