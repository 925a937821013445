package engine

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// This file finds rings of nested calls. Once such a call has waited a second,
// its Client publishes what it waits for, and follows the holders of those keys
// to what they wait for in turn.

const (
	suspectAfter = time.Second
	searchEvery  = 200 * time.Millisecond

	// waitsKey and a lease's token name a shared key. Its members are Clients, and
	// their labels are the waits inside that lease.
	waitsKey = store.HelperMark + "waits:"

	// maxWaitKeys is the most keys that a wait names. A larger batch names those
	// that last kept it out.
	maxWaitKeys = 1000
)

// A suspect is a nested call that has been refused.
type suspect struct {
	outer     *Lease
	due       time.Time // when it has waited long enough to be published
	likeness  string    // equal for calls that want the same
	interrupt context.CancelCauseFunc
	jumps     atomic.Bool // the waiters ahead of it are waiting for it

	holders []store.Holder // at the last refusal; the call's
	wait    wait           // guarded by the detective's mutex
	seen    sighting       // the searching goroutine's
}

// A detective has a goroutine while it has suspects.
type detective struct {
	mu        sync.Mutex
	suspects  map[*suspect]struct{}
	searching bool
}

// ringFound interrupts the call that gives way.
type ringFound string

func (r ringFound) Error() string { return string(r) }

// A deadlock is that call's error.
type deadlock struct {
	ring string
	busy error
}

func (d deadlock) Error() string   { return ErrDeadlock.Error() + ": " + d.ring }
func (d deadlock) Unwrap() []error { return []error{ErrDeadlock, d.busy} }

// watchForDeadlock comes before each pause. It enrols a call at its first, so that
// waits are published in order of age, however long each call sleeps.
func (a *acquisition) watchForDeadlock() {
	if a.outer == nil || a.last.holders == nil || a.limit > 0 && len(a.keys) > maxWaitKeys {
		return
	}
	keys := a.keys
	if len(keys) > maxWaitKeys {
		keys = nil
		for _, h := range a.last.holders[:min(len(a.last.holders), maxHolders)] {
			keys = append(keys, h.Key)
		}
	}
	if a.suspect == nil {
		w := wait{ID: rand.Text(), Since: a.began.UnixMicro(), Permits: a.Permits, Any: a.limit > 0}
		a.suspect = &suspect{outer: a.outer, due: a.began.Add(suspectAfter), wait: w}
		a.ctx, a.suspect.interrupt = context.WithCancelCause(a.ctx)
	}

	s, d := a.suspect, &a.client.detective
	s.holders = a.last.holders[:min(len(a.last.holders), maxHolders)]
	d.mu.Lock()
	defer d.mu.Unlock()
	s.wait.Keys, s.wait.Behind = nil, a.last.holders[0].ReservedBy != ""
	for _, key := range keys {
		s.wait.Keys = append(s.wait.Keys, []byte(key))
	}
	s.likeness = fmt.Sprintf("%s %d %t %t %q", a.outer.Token(), s.wait.Permits, s.wait.Any, s.wait.Behind, keys)
	if d.suspects == nil {
		d.suspects = map[*suspect]struct{}{}
	}
	if d.suspects[s] = struct{}{}; !d.searching {
		d.searching = true
		a.client.inBackground(a.client.investigate)
	}
}

func (d *detective) dismiss(s *suspect) {
	s.interrupt(nil)
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.suspects, s)
}

// roll returns the waits that are due. Of those that are alike it has the oldest, so
// that a crowd inside one lease costs no more than one caller, and newcomers do
// not keep changing a ring. With no suspects, the search is over.
func (d *detective) roll() (waits map[*suspect]wait, searching bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	oldest, waits := map[string]*suspect{}, map[*suspect]wait{}
	for s := range d.suspects {
		if other := oldest[s.likeness]; other == nil || s.wait.compare(&other.wait) < 0 {
			oldest[s.likeness] = s
		}
	}
	for _, s := range oldest {
		if passed(s.due) {
			s.wait.Beat++
			waits[s] = s.wait
		}
	}
	d.searching = len(d.suspects) > 0
	return waits, d.searching
}

// investigate never withdraws what it has published: a wait whose beat has
// stopped confirms no ring, and soon runs out.
func (c *Client) investigate() {
	token := store.NewValue("").Token()
	for waits, searching := c.detective.roll(); searching; waits, searching = c.detective.roll() {
		next := time.Now().Add(searchEvery)
		ctx, cancel := context.WithTimeout(c.closing, store.PresenceLife)
		if len(waits) > 0 && c.publish(ctx, token, waits) == nil { // after a failure, the next round tries again
			if g, err := c.search(ctx, waits); err == nil {
				judge(g, waits)
			}
		}
		cancel()
		if c.await(c.closing.Done(), nil, next) {
			return
		}
	}
}

func (c *Client) publish(ctx context.Context, token string, waits map[*suspect]wait) error {
	inside := map[string][]wait{}
	for s, w := range waits {
		for l := range s.outer.withOuter() {
			inside[l.Token()] = append(inside[l.Token()], w)
		}
	}
	ops := make([]store.Op, 0, len(inside))
	for lease, list := range inside {
		label, _ := json.Marshal(list) // plain data, so it cannot fail
		value := store.ValueOf(token, string(label)).Allowing(store.AnyNumber)
		ops = append(ops, store.Op{Request: store.Request{Verb: store.Take, Value: value, TTL: store.PresenceLife}, Part: c.store.Split([]string{waitsKey + lease})[0]})
	}
	return c.complete(ctx, ops)
}

// search reads all that the waits lead to, a step at a time.
func (c *Client) search(ctx context.Context, waits map[*suspect]wait) (*waitGraph, error) {
	g := &waitGraph{holders: map[string][]store.Holder{}, waits: map[string][]*wait{}, byID: map[string]*wait{}}
	asked, next := map[string]bool{}, []string{}
	ask := func(key string) {
		if !asked[key] {
			asked[key], next = true, append(next, key)
		}
	}
	follow := func(w wait) {
		for _, key := range w.Keys {
			ask(string(key))
		}
	}
	for w := range maps.Values(waits) {
		follow(w)
	}
	for len(next) > 0 {
		found, err := c.look(ctx, next)
		if err != nil {
			return nil, err
		}
		next = nil
		for _, h := range found {
			lease, published := strings.CutPrefix(h.Key, waitsKey)
			var list []wait
			if !published {
				if g.holders[h.Key] = append(g.holders[h.Key], h); h.Token != "" {
					ask(waitsKey + h.Token)
				}
			} else if json.Unmarshal([]byte(h.Owner), &list) != nil {
				continue
			}
			for _, w := range list {
				if g.byID[w.ID] == nil {
					g.byID[w.ID] = &w
					follow(w)
				}
				g.waits[lease] = append(g.waits[lease], g.byID[w.ID])
			}
		}
	}
	return g, nil
}

// judge ends a ring of holders by an error. One that is closed only by a place
// in line needs none: the caller goes first.
func judge(g *waitGraph, waits map[*suspect]wait) {
	held, inLine := g.knots(false), g.knots(true)
	for s, own := range waits {
		w := g.byID[own.ID]
		if s.seen.confirmedBy(held.ringOf(w)) {
			s.interrupt(ringFound(held.describe(w)))
		}
		s.jumps.Store(own.Behind && inLine.onRing(w))
	}
}

// deadlocked returns the call's error, if it is to give way.
func (a *acquisition) deadlocked() error {
	if ring, found := errors.AsType[ringFound](context.Cause(a.ctx)); found {
		return deadlock{string(ring), a.busy(a.suspect.holders, a.attempts)}
	}
	return nil
}
