package lease

import (
	"context"
	"sync"
	"time"

	"github.com/leasehold/leasehold/internal/line"
	"github.com/leasehold/leasehold/internal/store"
)

// A heart sends the heartbeats that keep a Client's waiters in line. It has a goroutine while there are any.
type heart struct {
	server  server
	lobby   *lobby
	pending *pending

	beating bool // guarded by the lobby's mutex
}

// start comes before each of a waiter's pauses.
func (h *heart) start() {
	h.lobby.with(func(*line.Room) {
		if !h.beating {
			h.beating = true
			h.pending.inBackground(func(context.Context) { h.run(h.pending.closing) })
		}
	})
}

// run does not wait for a round's replies, so that a silent shard costs nobody on another a turn.
func (h *heart) run(ctx context.Context) {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	for sleepUntil(ctx, time.Now().Add(line.HeartbeatEvery)) {
		var beats []store.Heartbeat
		h.lobby.with(func(room *line.Room) {
			beats = room.Heartbeats(time.Now())
			h.beating = beats != nil
		})
		if beats == nil {
			return
		}
		rounds.Go(func() {
			results := h.server.Beat(ctx, time.Now().Add(store.PresenceLife), beats)
			h.lobby.with(func(room *line.Room) { room.Answered(results) })
		})
	}
}
