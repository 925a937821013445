package lease

import (
	"context"
	"sync"
	"time"

	"github.com/leasehold/leasehold/internal/deadlock"
	"github.com/leasehold/leasehold/internal/store"
)

// This file does package deadlock's I/O, for the nested calls that have waited a second.

// A ring ends within postAfter, postEvery, three times renewEvery and twice confirmEvery, and its round trips.
const (
	postAfter    = time.Second
	postEvery    = 200 * time.Millisecond // if the waits have changed
	renewEvery   = 2 * postEvery
	confirmEvery = 100 * time.Millisecond

	// recheckEvery is for what no post tells of: a lock that Redis had lost and has
	// back, or a holder that has gone and left only the line in a caller's way.
	recheckEvery = 5 * time.Second
)

// A searcher has two goroutines while nested calls are waiting: one posts their
// waits, and one searches. So a long search lets no wait lapse.
type searcher struct {
	core *core

	mu      sync.Mutex
	waits   map[*nestedCall]nestedWait
	running bool
}

func newSearcher(c *core) *searcher { return &searcher{core: c, waits: map[*nestedCall]nestedWait{}} }

// watch comes before a refused call's pauses.
func (s *searcher) watch(call *nestedCall, holders []store.Holder) {
	w, isNew := call.refused(holders)
	if !isNew {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waits[call] = w
	if !s.running {
		s.running = true
		s.core.pending.inBackground(func(context.Context) { s.run() })
	}
}

func (s *searcher) dismiss(call *nestedCall) {
	call.interrupt(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waits, call)
}

func (s *searcher) run() {
	ctx, stop := context.WithCancel(s.core.pending.closing)
	changed := make(chan struct{}, 1)
	var searching sync.WaitGroup
	searching.Go(func() { s.keepSearching(ctx, changed) })
	s.keepPosting(ctx, changed)
	stop()
	searching.Wait()
}

// keepPosting signals whenever any client has posted a wait, since that is when a ring can close.
func (s *searcher) keepPosting(ctx context.Context, changed chan<- struct{}) {
	var (
		poster  = newPoster()
		edition string
		renewAt time.Time
	)
	for {
		began := time.Now()
		var waits []deadlock.Wait
		for _, w := range s.dueWaits() {
			for l := range w.call.request.enclosing() {
				w.Inside = append(w.Inside, l.Token())
			}
			waits = append(waits, w.Wait)
		}

		if request := poster.Update(waits, !began.Before(renewAt)); request != nil {
			renewAt = began.Add(renewEvery)
			result, err := s.core.server.Post(ctx, began.Add(store.BoardLife), *request)
			if err != nil || result.Lapsed {
				poster = newPoster()
			} else if result.Edition != edition {
				edition = result.Edition
				select {
				case changed <- struct{}{}:
				default:
				}
			}
		}
		if len(waits) == 0 && s.stopIfIdle() || !sleepUntil(ctx, began.Add(postEvery)) {
			return
		}
	}
}

func newPoster() *deadlock.Poster { return deadlock.NewPoster(store.NewValue("").Token()) }

func (s *searcher) stopIfIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = len(s.waits) > 0
	return !s.running
}

// dueWaits has only the oldest of those that are alike, so that a crowd inside one
// lease costs no more than one caller, and newcomers do not keep changing a ring.
func (s *searcher) dueWaits() map[string]nestedWait {
	s.mu.Lock()
	defer s.mu.Unlock()
	oldest := make(map[string]nestedWait, len(s.waits))
	due := time.Now().Add(-postAfter)
	for call, w := range s.waits {
		if other, found := oldest[w.likeness]; !call.request.began.After(due) && (!found || w.ID < other.ID) {
			oldest[w.likeness] = w
		}
	}
	return oldest
}

func (s *searcher) keepSearching(ctx context.Context, changed <-chan struct{}) {
	var last deadlock.Findings
	for pause := recheckEvery; ; {
		if await(ctx, time.Now().Add(pause), changed); ctx.Err() != nil {
			return
		}
		waits := s.dueWaits()
		findings, err := s.search(ctx, waits, last)
		if err != nil {
			last, pause = deadlock.Findings{}, renewEvery // a ring that has ended may have had a key that is out of reach
			continue
		}
		last, pause = findings, recheckEvery
		if actOn(findings, waits) {
			pause = confirmEvery
		}
	}
}

// search reads all that the suspects among waits lead to, in two round trips for each level.
func (s *searcher) search(ctx context.Context, waits map[string]nestedWait, last deadlock.Findings) (deadlock.Findings, error) {
	by := func() time.Time { return time.Now().Add(store.BoardLife) }
	var calls []deadlock.Call
	for _, w := range waits {
		calls = append(calls, w.forSearch(last))
	}
	wanted, err := s.core.server.ReadBoard(ctx, by(), deadlock.WhoWants(calls))
	if err != nil {
		return last, err
	}

	search := deadlock.NewSearch(deadlock.Suspects(calls, wanted), last)
	for keys := search.Next(); len(keys) > 0; keys = search.Next() {
		holders, err := look(ctx, by(), s.core.server, "", keys)
		if err != nil {
			return last, err
		}
		notes, err := s.core.server.ReadBoard(ctx, by(), search.FoundHolders(holders))
		if err != nil {
			return last, err
		}
		search.FoundWaits(notes)
	}
	return search.Findings(), nil
}

// actOn reports whether any of waits is on a ring, which must then be watched until it ends.
func actOn(f deadlock.Findings, waits map[string]nestedWait) (onRing bool) {
	for _, w := range waits {
		if ring, must := f.MustGiveWay(w.Wait); must {
			w.call.interrupt(ringFound(ring))
		}
		mayJump := f.MayJump(w.Wait)
		w.call.mayJump.Store(mayJump)
		if mayJump && w.call.rouse != nil {
			w.call.rouse()
		}
		onRing = onRing || mayJump || f.OnRing(w.Wait)
	}
	return onRing
}
