package sim

import (
	"slices"
	"time"
)

// The scenarios for shared keys, partial release, hand-offs and nesting.

func anyPermits(r dice) int { return pick(r, 0, 0, 1, 2, 3, anyNumber, anyNumber, anyNumber) }

// sharedMix is mix, with callers that share keys, free some early, and hand them off.
func sharedMix(w *world) {
	keys, seats := slices.Sorted(slices.Values(w.keys(w.dice.between(1, 8)))), w.addSeats(w.dice.between(1, 4))
	wide := w.dice.chance(0.08) // too many keys for a release to hand over
	callers := pick(w.dice, 3, 4, 6, 8, 12, 24)
	for range callers {
		s := pick(w.dice, seats...)
		w.spawn(w.dice.duration(0, 20*ms), func(r dice) {
			for range 96 / callers {
				q := w.anyRequest(r, keys)
				if q.permits = anyPermits(r); q.inner != nil {
					q.inner.permits = anyPermits(r)
				} else if wide && r.chance(0.05) {
					q.keys = r.some(w.keys(40), r.between(33, 40))
				}
				if r.chance(0.25) {
					q.frees = []int{1, r.between(1, len(q.keys))}
				}
				if q.minHold == 0 && r.chance(0.1) {
					w.bequeath(r, &q, seats, 2)
				}
				s.call(q)
				time.Sleep(r.duration(0, pick(r, 0, 5*ms, 100*ms)))
			}
		})
	}
}

// bequeath has a request end with a hand-off, which heirs resume at once, at the last moment, too
// late or never. They may hand off in turn, for a number of generations.
func (w *world) bequeath(r dice, q *request, seats []*seat, generations int) {
	q.within = w.suitable(r.duration(100*ms, pick(r, 150*ms, 150*ms, 3*time.Second)))
	after := pick(r, 0, 0, r.duration(0, q.within), q.within-r.duration(0, w.slack()), atMost(q.within))
	for range pick(r, 0, 1, 1, 1, 2, 2, 3) {
		h := heir{seat: pick(r, seats...), after: after + r.duration(0, pick(r, w.trip(), w.trip(), 50*ms))}
		h.request = request{verb: pick(r, do, do, acquire), hold: r.duration(0, 20*ms)}
		switch r.IntN(10) {
		case 0:
			h.cancelAfter = r.duration(1, 2*w.trip())
		case 1:
			h.frees = []int{1}
		}
		if generations > 1 && r.chance(0.3) {
			w.bequeath(r, &h.request, seats, generations-1)
		}
		q.heirs = append(q.heirs, h)
	}
}

// relay hands keys from client to client while others want them.
func relay(w *world) {
	keys, seats := w.keys(w.dice.between(1, 5)), w.addSeats(w.dice.between(2, 4))
	for range w.dice.between(2, 4) {
		w.spawn(w.dice.duration(0, 20*ms), func(r dice) {
			for range 8 {
				q := request{verb: pick(r, do, acquire), keys: r.some(keys, r.between(1, 5)), permits: pick(r, 0, 0, 2, anyNumber), hold: r.duration(0, 20*ms)}
				if r.chance(0.7) {
					w.bequeath(r, &q, seats, 3)
				}
				pick(r, seats...).call(q)
			}
		})
	}
}

// largeSharedBatches has readers and a writer ask for more parts than one, free many keys, and hand off the rest.
func largeSharedBatches(w *world) {
	keys, seats := w.keys(w.dice.between(1001, 1100)), w.addSeats(2)
	for _, permits := range []int{2, anyNumber, pick(w.dice, 0, anyNumber)} {
		w.spawn(w.dice.duration(0, w.trip()), func(r dice) {
			q := request{verb: do, keys: r.some(keys, len(keys)), permits: permits, hold: r.duration(0, 20*ms), frees: []int{r.between(1, len(keys))}}
			if r.chance(0.3) {
				w.bequeath(r, &q, seats, 1)
			}
			pick(r, seats...).call(q)
		})
	}
}

// writerAmongReaders has a writer ask for keys that overlapping readers never leave free.
func writerAmongReaders(w *world) {
	keys, seats := w.keys(pick(w.dice, 1, 1, 2, 3)), w.addSeats(3)
	hold := pick(w.dice, 100*ms, 300*ms, 3*time.Second)
	for i := range 3 * len(keys) {
		w.meanwhile(func(r dice) {
			for w.done.Err() == nil {
				seats[i%2].call(request{verb: do, keys: keys[i/3:][:1], permits: anyNumber, hold: r.duration(hold/2, hold)})
			}
		})
	}
	turns := 1.0 // of the readers
	if len(keys) > 1 {
		turns = 16 // a batch is overtaken before it reserves
	}
	w.spawn(hold, func(r dice) {
		wait := scale(hold+2*w.slack(), turns) + 60*ms
		for range 2 {
			seats[2].call(request{verb: do, keys: r.some(keys, len(keys)), hold: ms, wait: wait, due: w.now() + wait})
		}
	})
}

// lineForPermits has more callers than permits queue for one key. The first few must all fit at once.
func lineForPermits(w *world) {
	keys, seats, permits := w.keys(1), w.addSeats(w.dice.between(1, 4)), w.dice.between(2, 5)
	for range permits {
		w.spawn(0, func(r dice) {
			pick(r, seats...).call(request{verb: do, keys: keys, permits: permits, noWait: true, hold: 2 * w.slack(), due: w.slack()})
		})
	}
	callers := permits + w.dice.between(2, 10)
	for range callers {
		w.spawn(w.slack()+w.dice.duration(0, 200*ms), func(r dice) {
			for range 80 / callers {
				q := request{verb: pick(r, do, do, acquire, doSome), keys: keys, limit: 1, permits: permits, hold: r.duration(0, 8*w.slack())}
				switch r.IntN(20) {
				case 0, 1:
					q.cancelAfter = r.duration(1, 8*w.slack())
				case 2:
					q.permits = anyPermits(r)
				case 3:
					q.hold = r.duration(0, 3*time.Second)
				}
				pick(r, seats...).call(q)
			}
		})
	}
}

// freeingUnderRenewals frees a key just as each renewal is sent, while others wait for it.
func freeingUnderRenewals(w *world) {
	const steps = 6
	keys, seats := w.keys(steps+1), w.addSeats(2)
	for range 3 {
		w.spawn(0, func(r dice) {
			for range 2 {
				ttl := 400 * ms
				step := ttl/3 - r.duration(0, w.trip())
				pick(r, seats...).call(request{
					verb: do, keys: r.some(keys, len(keys)), permits: anyPermits(r), ttl: ttl, hold: (steps + 1) * step, frees: slices.Repeat([]int{1}, steps),
				})
				pick(r, seats...).call(request{verb: do, keys: r.some(keys, 1), hold: r.duration(0, 20*ms)})
			}
		})
	}
}

// nest returns a request that takes keys one by one, each under the lease on the last. Some holds
// are long enough for those who wait to look for a ring.
func nest(r dice, keys []string, permits func(dice) int) *request {
	if len(keys) == 0 {
		return nil
	}
	pause := func() time.Duration { return r.duration(0, pick(r, 5*ms, 50*ms, 50*ms, 2500*ms)) }
	return &request{verb: pick(r, do, do, acquire), keys: keys[:1], permits: permits(r), hold: pause(), innerAfter: pause() / 4, inner: nest(r, keys[1:], permits)}
}

func (w *world) nestAll(arrange func([]string)) {
	keys, seats := w.keys(w.dice.between(2, 5)), w.addSeats(w.dice.between(1, 4))
	permits := pick(w.dice, anyPermits, anyPermits, func(dice) int { return 0 }, func(dice) int { return 2 })
	for range w.dice.between(3, 6) {
		w.spawn(w.dice.duration(0, 20*ms), func(r dice) {
			for range 3 {
				chosen := r.some(keys, r.between(1, 3))
				arrange(chosen)
				pick(r, seats...).call(*nest(r, chosen, permits))
			}
		})
	}
}

// orderedNesting has callers take keys one by one in a fixed order, so there is never a ring.
func orderedNesting(w *world) { w.nestAll(slices.Sort) }

// tangle has them take the keys in any order.
func tangle(w *world) { w.nestAll(func([]string) {}) }

// rings has each caller hold a key and ask for the next one's: alone, in a batch, or with DoSome.
func rings(w *world) {
	size, seats := w.dice.between(2, 6), w.addSeats(w.dice.between(1, 4))
	keys := w.keys(2 * size)
	for i := range size {
		w.spawn(0, func(r dice) {
			next := (i + 1) % size
			inner := request{verb: pick(r, do, acquire, doSome), keys: []string{keys[next]}, limit: 1, wait: 10 * time.Second, hold: r.duration(0, 50*ms)}
			q := request{verb: do, keys: keys[i:][:1], inner: &inner, innerAfter: w.slack() + r.duration(0, pick(r, 0, 50*ms, 3*time.Second))}
			if inner.verb != doSome && r.chance(0.3) {
				inner.keys = append(inner.keys, keys[size+i])
			}
			if i%2 == 1 && next%2 == 0 { // so that sharers meet only those who exclude them
				q.permits, inner.permits = anyPermits(r), anyPermits(r)
			}
			pick(r, seats...).call(q)
		})
	}
}
