package lease

import (
	"context"
	"sync"
	"time"

	"github.com/leasehold/leasehold/internal/line"
	"github.com/leasehold/leasehold/internal/store"
)

// A lobby lets a Client's callers, and its subscriptions, share one [line.Room].
// It is the Client's [store.Listener].
type lobby struct {
	giveBack func(store.Notice)
	report   *reporter

	mu       sync.Mutex
	room     *line.Room
	sleepers map[*line.Waiter]chan struct{}
}

func newLobby(report *reporter, giveBack func(store.Notice)) *lobby {
	return &lobby{giveBack: giveBack, report: report, room: line.NewRoom(time.Now()), sleepers: map[*line.Waiter]chan struct{}{}}
}

// with gives event the room, and then rouses the sleepers whom it concerned.
func (l *lobby) with(event func(*line.Room)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	event(l.room)
	for _, w := range l.room.Changed() {
		if rouse, asleep := l.sleepers[w]; asleep {
			close(rouse)
			delete(l.sleepers, w)
		}
	}
}

// sleep returns when w's next turn comes, at limit, or when ctx ends.
func (l *lobby) sleep(ctx context.Context, w *line.Waiter, limit time.Time) {
	defer l.with(func(*line.Room) { delete(l.sleepers, w) })
	for {
		var due time.Time
		roused := make(chan struct{})
		l.with(func(r *line.Room) {
			due = r.Due(w, limit)
			l.sleepers[w] = roused
		})
		if passed(due) || !await(ctx, due, roused) {
			return
		}
	}
}

func (l *lobby) Notice(n store.Notice) {
	var unclaimed bool
	l.with(func(r *line.Room) { unclaimed = r.Heard(n) })
	if unclaimed {
		l.giveBack(n)
	}
}

func (l *lobby) Subscribed(slot int) { l.with(func(r *line.Room) { r.Subscribed(slot) }) }

func (l *lobby) Deaf(why error) {
	l.with((*line.Room).Deafened)
	l.report.warn("wake-ups are denied or not supported, so waiters poll", "", why)
}
