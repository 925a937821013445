package transport

// This file is the one rule for a round trip that has no reply yet.
//
// A trip is late soon after its reply was due. That has only cheap consequences: it
// stops holding up its lane, connections that were idle before it are replaced, and
// the slot map is fetched again.
//
// When it has been silent for half a second or so, a probe goes the same way on another
// connection. If the probe is answered and the trip still is not, the trip's connection
// is taken for dead. Its tasks end with ErrLate or, if they are repeatable, are sent
// again, and the first reply counts. If the probe is silent too, the server is slow,
// and giving up would only add to its load.

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// The least that a trip takes to be late, and to draw a probe.
	leastLate  = 25 * time.Millisecond
	leastDoubt = 500 * time.Millisecond

	// watchEvery is how often silent trips are looked at. It is also the time that
	// a reply has to follow its probe's.
	watchEvery = 100 * time.Millisecond

	// slowMemory is how long a trip that was given up, and then answered, earns patience for others.
	slowMemory = time.Minute
)

// A watch applies the rule to the trips to one server.
type watch struct {
	ctx     context.Context                // ends at Close
	suspect func()                         // asks for a newer slot map; it does not block
	probe   func(key string) (answer bool) // makes a trip for a script that does nothing
	repeat  func(*entry)                   // sends copies of a task until it has ended

	mu       sync.Mutex
	silences []*silence // oldest first
	ticking  bool
	usual    time.Duration // a round trip
	probedAt time.Time
	probeGap time.Duration // it grows while nothing is answered

	// Two things earn more patience than leastDoubt.
	struck    map[*Script]time.Duration // for a script that was given up, until it is next answered
	slow      time.Duration             // for all, after a trip that was given up was answered after all,
	slowUntil time.Time                 // until then
}

// A silence is a trip's wait for its reply.
type silence struct {
	trip      *trip
	began     time.Time
	allowance time.Duration // as it was then, so that one freeze raises the usual trip only once

	doubtAt     time.Time // a probe that leaves after this counts against it
	overtakenAt time.Time // when such a probe was answered
	givenUp     bool
	timed       bool // see keepDeadline
}

func (s *silence) isLate(now time.Time) bool {
	return now.Sub(s.began) > s.allowance+s.trip.replicaWait
}

// lateAfter is how long a trip may take, apart from any wait for replicas.
func (w *watch) lateAfter() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.allowance()
}

func (w *watch) allowance() time.Duration { return max(leastLate, 2*w.usual) }

// lateSince reports whether a trip that began at then, or later, is late.
func (w *watch) lateSince(then, now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.silences, func(s *silence) bool { return !s.began.Before(then) && s.isLate(now) })
}

// usualTrip is a running average.
func (w *watch) usualTrip() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.usual
}

// patience is how long t may be silent before it draws a probe, apart from any wait for replicas.
func (w *watch) patience(t *trip, now time.Time) time.Duration {
	patience := max(leastDoubt, 2*w.allowance())
	if now.Before(w.slowUntil) {
		patience = max(patience, w.slow)
	}
	for _, r := range t.runs {
		patience = max(patience, w.struck[r.script()])
	}
	return patience
}

// begin starts to watch t, until end.
func (w *watch) begin(t *trip) *silence {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	doubtAt := now.Add(w.patience(t, now) + t.replicaWait)
	s := &silence{trip: t, began: now, allowance: w.allowance(), doubtAt: doubtAt}
	w.silences = append(w.silences, s)
	w.keepDeadline(s, now)
	if !w.ticking { // a timer for each trip would cost a lone caller dearly
		w.ticking = true
		time.AfterFunc(watchEvery, w.tick)
	}
	return s
}

// end is told when the commands left, if the server has answered them, and else the zero time.
func (w *watch) end(s *silence, sent time.Time) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.silences = slices.DeleteFunc(w.silences, func(other *silence) bool { return other == s })
	if sent.IsZero() {
		return
	}
	w.probeGap = 0
	if s.givenUp {
		w.slow, w.slowUntil = 2*now.Sub(sent), now.Add(slowMemory)
		return
	}
	for _, r := range s.trip.runs {
		delete(w.struck, r.script())
	}
	if s.trip.replicaWait == 0 {
		w.usual += (min(now.Sub(sent), 2*s.allowance) - w.usual) / 4
	}
}

// tick runs for as long as there is a trip to watch.
func (w *watch) tick() {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ticking = len(w.silences) > 0 && w.ctx.Err() == nil; !w.ticking {
		return
	}
	time.AfterFunc(watchEvery, w.tick)

	for _, s := range w.silences {
		w.keepDeadline(s, now)
		if s.trip.isProbe() || !s.isLate(now) {
			continue
		}
		awaited := s.trip.awaited()
		if awaited || now.Before(s.doubtAt) {
			w.suspect()
		}
		switch {
		case !awaited || s.givenUp:
		case !s.overtakenAt.IsZero():
			if now.Sub(s.overtakenAt) >= watchEvery {
				w.giveUp(s)
			}
		case !now.Before(s.doubtAt) && now.Sub(w.probedAt) >= max(w.probeGap, leastDoubt/2):
			w.sendProbe(s, now)
		}
	}
}

// giveUp allows the same scripts twice as long the next time, in case they were only slow.
func (w *watch) giveUp(s *silence) {
	s.givenUp = true
	for _, r := range s.trip.runs {
		for _, e := range r.tasks {
			w.giveUpTask(s, e)
		}
		w.struck[r.script()] = 2 * (s.doubtAt.Sub(s.began) - s.trip.replicaWait)
	}
}

// giveUpTask also frees a caller that is reading the reply itself, once its task has ended.
func (w *watch) giveUpTask(s *silence, e *entry) {
	if !e.Repeatable {
		e.giveUp(ErrLate)
		w.interrupt(s)
		return
	}
	e.beginCopies()
	go func() {
		w.repeat(e)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.interrupt(s)
	}()
}

// interrupt does nothing once the trip is over, since its connection may have another.
func (w *watch) interrupt(s *silence) {
	if s.trip.wire != nil && slices.Contains(w.silences, s) {
		s.trip.wire.interrupt()
	}
}

// keepDeadline sets a timer for the trip's deadline once that is near. Most trips end long before.
func (w *watch) keepDeadline(s *silence, now time.Time) {
	if s.timed || s.trip.deadline.IsZero() || s.trip.deadline.Sub(now) > 2*watchEvery {
		return
	}
	s.timed = true
	time.AfterFunc(s.trip.deadline.Sub(now), func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.interrupt(s)
	})
}

// sendProbe sends one probe for all the trips in doubt. The longer that they have been
// silent, the longer it is until the next.
func (w *watch) sendProbe(oldest *silence, now time.Time) {
	w.probedAt, w.probeGap = now, now.Sub(oldest.began)/3
	key := oldest.trip.anyKey()
	var doubted []*silence
	for _, s := range w.silences {
		if !now.Before(s.doubtAt) {
			doubted = append(doubted, s)
		}
	}
	go func() {
		if !w.probe(key) {
			return
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, s := range doubted {
			if s.overtakenAt.IsZero() {
				s.overtakenAt = time.Now()
			}
		}
	}()
}
