//go:build unix

package faultsuite

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// A note is one line of a journal. It adds to a hold, or else has one of the last four fields.
type note struct {
	Hold   int64   // a number within the process
	Grant  *grant  `json:",omitempty"` // begins the hold
	Live   instant `json:",omitempty"`
	Untold instant `json:",omitempty"`
	Writes []write `json:",omitempty"`
	Freed  freeing `json:",omitzero"`
	Gave   handoff `json:",omitzero"`
	Clean  bool    `json:",omitempty"`

	Beaten   handoffID `json:",omitempty"`
	LongWait bool      `json:",omitempty"`
	Deadlock string    `json:",omitempty"`
	Surprise string    `json:",omitempty"`
}

// A journal is one process's record. It has no buffer, so it survives a kill.
type journal struct {
	mu      sync.Mutex
	encoder *json.Encoder
}

func (j *journal) add(n note) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.encoder.Encode(n); err != nil {
		panic(err) // the run reports the crash
	}
}

func (h *history) readJournalFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := h.readJournal(file); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (h *history) readJournal(r io.Reader) error {
	holds := map[int64]*hold{}
	joined := map[time.Duration]instant{} // the first entry with each TTL
	for decoder := json.NewDecoder(r); ; {
		var n note
		switch err := decoder.Decode(&n); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF): // a kill can tear the last line
			return nil
		case err != nil:
			return err
		case n.Beaten != 0:
			h.beaten = append(h.beaten, n.Beaten)
		case n.LongWait:
			h.longWaits++
		case n.Deadlock != "":
			h.deadlocks = append(h.deadlocks, n.Deadlock)
		case n.Surprise != "":
			h.surprises = append(h.surprises, n.Surprise)
		case n.Grant != nil:
			joined[n.Grant.TTL] = cmp.Or(joined[n.Grant.TTL], n.Grant.Entered)
			holds[n.Hold] = &hold{grant: *n.Grant, joined: joined[n.Grant.TTL]}
			h.holds = append(h.holds, holds[n.Hold])
			fallthrough
		case holds[n.Hold] != nil:
			holds[n.Hold].add(n)
		default:
			return fmt.Errorf("hold %d has a note before its grant", n.Hold)
		}
	}
}

func (h *hold) add(n note) {
	h.live, h.untold = max(h.live, n.Live), max(h.untold, n.Untold)
	h.writes, h.gave, h.clean = append(h.writes, n.Writes...), cmp.Or(n.Gave, h.gave), n.Clean
	if n.Freed.Keys != nil {
		h.freed = n.Freed
	}
}
