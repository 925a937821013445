//go:build unix

package faultsuite

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
)

// A note is one line of a journal. It adds to the hold that its caller last began.
type note struct {
	Caller   int
	Grant    *grant  `json:",omitempty"` // begins a hold
	Live     instant `json:",omitempty"`
	Untold   instant `json:",omitempty"`
	Writes   []write `json:",omitempty"`
	Clean    bool    `json:",omitempty"`
	Surprise string  `json:",omitempty"`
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
	latest := map[int]*hold{}
	for decoder := json.NewDecoder(r); ; {
		var n note
		switch err := decoder.Decode(&n); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF): // a kill can tear the last line
			return nil
		case err != nil:
			return err
		case n.Surprise != "":
			h.surprises = append(h.surprises, n.Surprise)
			continue
		case n.Grant != nil:
			latest[n.Caller] = &hold{grant: *n.Grant}
			h.holds = append(h.holds, latest[n.Caller])
		}
		held := latest[n.Caller]
		if held == nil {
			return fmt.Errorf("caller %d has a note before any grant", n.Caller)
		}
		held.live, held.untold = max(held.live, n.Live), max(held.untold, n.Untold)
		held.writes, held.clean = append(held.writes, n.Writes...), n.Clean
	}
}
