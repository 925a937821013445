package sim

import (
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

const ms = time.Millisecond

// A scenario starts callers and faults, and sets the limits that hold for them. One whose
// name begins with "slow" runs far from Redis.
type scenario struct {
	name   string
	weight int
	begin  func(*world)
}

var scenarios = []scenario{
	{"storm", 100, func(w *world) { mix(w); w.anyStorm() }},
	{"calm", 30, mix},
	{"late", 15, lateThenCutOff},
	{"failover", 10, func(w *world) { mix(w); failovers(w) }},
	{"outages", 10, briefOutages},
	{"race", 12, race},
	{"line", 12, line},
	{"deaf", 8, deafLine},
	{"dead", 8, deadWaiters},
	{"unannounced", 6, unannouncedTurns},
	{"vanished", 3, vanishedLines},
	{"frozen", 3, frozenWaiter},
	{"crowd", 8, batchInACrowd},
	{"stuck", 4, stuckBatch},
	{"quiet", 3, quietWait},
	{"outsider", 4, outsiderPolls},
	{"large", 1, largeBatches},
	{"shared", 25, sharedMix},
	{"shared-storm", 50, func(w *world) { sharedMix(w); w.anyStorm() }},
	{"shared-failover", 8, func(w *world) { sharedMix(w); failovers(w) }},
	{"shared-large", 1, largeSharedBatches},
	{"readers", 6, writerAmongReaders},
	{"permits", 8, lineForPermits},
	{"freeing", 6, freeingUnderRenewals},
	{"relay", 8, relay},
	{"relay-storm", 12, func(w *world) { relay(w); w.anyStorm() }},
	{"ordered", 8, orderedNesting},
	{"ordered-storm", 6, func(w *world) { orderedNesting(w); w.anyStorm() }},
	{"ring", 8, rings},
	{"tangle", 6, tangle},
	{"tangle-storm", 6, func(w *world) { tangle(w); w.anyStorm() }},
	{"robbed", 8, robbedBeforeRelease},
	{"turn", 6, cutOffAtItsTurn},
	{"holds", 8, minimumHolds},
	{"leavers", 8, waitersLeave},
	{"heirs", 8, heirsGiveUp},
	{"clock", 3, clockGoesBack},
	{"forget", 20, func(w *world) { holdThrough(w, 1) }},
	{"forget-again", 25, func(w *world) { holdThrough(w, w.dice.between(2, 3)) }},
	{"forget-troubled", 25, func(w *world) { holdThrough(w, w.dice.between(1, 3)); mishapsInRecovery(w) }},
	{"absent", 10, lateReclaim},
	{"awaited", 8, awaitedHolder},
	{"removed", 12, removedThenForgotten},
	{"underway", 10, grantUnderWay},
	{"former", 4, formerHolder},
	{"evict", 10, func(w *world) { sharedMix(w); evictions(w) }},
	{"evict-forget", 8, func(w *world) { holdThrough(w, w.dice.between(0, 2)); evictions(w) }},
	{"slow-forget", 5, func(w *world) { holdThrough(w, w.dice.between(1, 2)) }},
	{"slow", 6, mix},
	{"slow-line", 6, queue},
	{"slow-shared", 4, sharedMix},
	{"slow-storm", 8, func(w *world) { sharedMix(w); w.anyStorm() }},
	{"slow-robbed", 3, robbedBeforeRelease},
}

// untimed are the scenarios that may begin on a new server, since they expect no grant by a set time.
var untimed = []string{"storm", "calm", "failover", "shared", "shared-storm", "relay", "tangle", "evict", "slow", "slow-storm"}

func chooseScenario(r dice, from []scenario) scenario {
	total := 0
	for _, s := range from {
		total += s.weight
	}
	n, i := r.IntN(total), 0
	for ; n >= from[i].weight; i++ {
		n -= from[i].weight
	}
	return from[i]
}

// mix has many goroutines make every kind of call on a few keys.
func mix(w *world) {
	keys, seats := w.keys(w.dice.between(1, 8)), w.addSeats(w.dice.between(1, 4))
	callers := pick(w.dice, 3, 4, 6, 8, 12, 32)
	for range callers {
		s := pick(w.dice, seats...)
		w.spawn(w.dice.duration(0, 20*ms), func(r dice) {
			for range 160 / callers {
				s.call(w.anyRequest(r, keys))
				time.Sleep(r.duration(0, pick(r, 0, 5*ms, 100*ms)))
			}
		})
	}
}

func (w *world) anyRequest(r dice, keys []string) request {
	q := request{
		verb: pick(r, do, do, do, acquire, doSome), keys: r.some(keys, pick(r, 1, 1, 1, 2, 3, 5)),
		hold: r.duration(0, pick(r, 0, 2*ms, 40*ms)),
	}
	q.fails = q.verb != acquire && r.chance(0.1)
	if q.verb == doSome {
		q.keys, q.limit = r.some(keys, r.between(1, 4)), r.between(1, 2)
	}
	if r.chance(0.025) {
		q.hold = r.duration(0, min(2*w.ttl, 6*time.Second))
	}
	soon := r.duration(1, pick(r, w.trip(), 50*ms, time.Second))
	switch r.IntN(40) {
	case 0, 1, 2:
		q.noWait = true
	case 3, 4, 5:
		q.wait = soon
	case 6, 7, 8:
		q.cancelAfter, q.linger = soon, r.duration(0, pick(r, ms, ms, min(w.ttl, 2*time.Second)))
	case 9:
		q.cancelAfter = -1
	case 10:
		q.minHold, q.wait = r.duration(ms, 300*ms), pick(r, 0, time.Second)
	case 11:
		q.maxHold = r.duration(ms, 60*ms)
	case 12:
		q.keys = append(q.keys, q.keys[0])
	case 13:
		q.ttl = w.suitable(pick(r, 400*ms, 5*time.Second))
	case 14, 15, 16:
		// A later key keeps to the one order. The last of its own must be refused.
		if later := keys[slices.Index(keys, slices.Max(q.keys)):]; q.verb != doSome {
			q.inner = &request{verb: do, keys: r.some(later, 1), hold: r.duration(0, 5*ms)}
		}
	}
	return q
}

// lateThenCutOff delays the news of grants, and often cuts their holders off, so that they must go by their deadlines.
func lateThenCutOff(w *world) {
	keys, ttl := w.keys(2), min(w.ttl, 2*time.Second)
	for _, s := range w.addSeats(3) {
		p := s.process.Load()
		late := simnet.Faults{DelayMessages: 1, DelayReplies: pick(w.dice, 0, 0.5), DropRequests: 0.1, MaxDelay: scale(ttl, 0.6)}
		w.meanwhile(func(r dice) {
			for w.done.Err() == nil {
				p.suffer("news is late", late, r.duration(0, 4*time.Second))
				p.suffer("requests dropped", simnet.Faults{DropRequests: 1, DelayMessages: 1, MaxDelay: late.MaxDelay}, r.duration(0, 2*time.Second))
			}
		})
		w.spawn(0, func(r dice) {
			for range 6 {
				s.call(request{verb: do, keys: keys[:r.between(1, 2)], ttl: ttl, hold: r.duration(0, 1500*ms), linger: time.Second})
			}
		})
	}
}

// failovers loses the last writes again and again, while keys change hands.
func failovers(w *world) {
	w.meanwhile(func(r dice) {
		for strikes := 0; strikes < 10 && sleep(w.done, r.duration(0, 100*ms)); strikes++ {
			failOverBehind(w, r, r.duration(ms, 60*ms))
		}
	})
}

// briefOutages holds leases through outages that they must survive.
func briefOutages(w *world) {
	for i, s := range w.addSeats(2) {
		for _, keys := range slices.Collect(slices.Chunk(w.keys(12)[6*i:][:6], w.dice.between(1, 3))) {
			w.spawn(w.dice.duration(0, w.ttl), func(r dice) { s.call(request{verb: pick(r, do, acquire), keys: keys, hold: 6 * w.ttl}) })
		}
	}
	w.meanwhile(func(r dice) {
		for sleep(w.done, r.duration(w.ttl, 2*w.ttl)) {
			pick(r, outages...)(w, r, r.duration(w.survivable(w.ttl)/2, w.survivable(w.ttl)-ms))
		}
	})
}

// race has callers ask at once, and once only, for keys that are free.
func race(w *world) {
	keys, seats := w.keys(w.dice.between(1, 6)), w.addSeats(w.dice.between(2, 4))
	for round := 1; round <= 20; round++ {
		size, minHold := w.dice.between(1, len(keys)), pick(w.dice, 0, 300*ms)
		for range w.dice.between(2, 5) {
			w.spawn(time.Duration(round)*time.Second+w.dice.duration(0, w.trip()), func(r dice) {
				pick(r, seats...).call(request{verb: do, keys: r.some(keys, size), noWait: true, minHold: minHold, hold: r.duration(0, 5*ms), round: round})
			})
		}
	}
}

// line has callers queue for one key. Some give up, and some are inside a lease on another key.
func line(w *world) {
	w.limits.idleAtOnce = 2*w.slack() + 60*ms // after a long hold, outsiders get a longer turn
	keys, seats := w.keys(20), w.addSeats(w.dice.between(1, 4))
	callers := w.dice.between(3, 16)
	for i := range callers {
		s := pick(w.dice, seats...)
		w.spawn(w.dice.duration(0, 200*ms), func(r dice) {
			for range 150 / callers {
				q := request{verb: pick(r, do, do, acquire, doSome), keys: keys[:1], limit: 1, hold: r.duration(0, w.slack())}
				switch r.IntN(20) {
				case 0, 1:
					q.cancelAfter = r.duration(1, time.Duration(callers)*w.slack()/2)
				case 2:
					q.wait = r.duration(1, time.Duration(callers)*w.slack()/2)
				case 3:
					q.hold = r.duration(0, pick(r, 100*ms, 3*time.Second))
				case 4, 5:
					inner := q
					q = request{verb: do, keys: keys[1+i:][:1], inner: &inner}
				}
				s.call(q)
			}
		})
	}
}

// queue has callers take turns on one key, and hold it for long enough to need their TTL.
func queue(w *world) {
	seats := w.addSeats(w.dice.between(1, 4))
	for range w.dice.between(3, 7) {
		w.spawn(w.dice.duration(0, 200*ms), func(r dice) {
			for range 4 {
				pick(r, seats...).call(request{verb: pick(r, do, acquire), keys: w.keys(1), hold: r.duration(0, 3*time.Second)})
			}
		})
	}
}

// checkInEvery is the longest that a waiter goes without telling Redis that it is there.
const checkInEvery = time.Second

// deafLine is a line that loses its wake-ups. That may cost each turn one check-in, and nothing else.
func deafLine(w *world) {
	w.limits = limits{idleAtOnce: checkInEvery + w.slack(), deaf: true}
	for _, s := range w.addSeats(w.dice.between(2, 3)) {
		s.process.Load().link.Inject(simnet.Faults{DropMessages: pick(w.dice, 0.2, 1)})
		for range 2 {
			w.spawn(w.dice.duration(0, 200*ms), func(r dice) {
				for range 5 {
					s.call(request{verb: do, keys: w.keys(1), wait: 30 * time.Second, hold: r.duration(0, pick(r, 50*ms, time.Second))})
				}
			})
		}
	}
}

// unannouncedTurns has so many callers of one client wait, each for a key of its own, that none
// checks in for itself. Their keys run out, or are released with the wake-up lost.
func unannouncedTurns(w *world) {
	w.limits = limits{idleAtOnce: checkInEvery + w.slack(), deaf: true}
	keys, seats := w.keys(w.dice.between(12, 20)), w.addSeats(2)
	seats[1].process.Load().link.Inject(simnet.Faults{DropMessages: pick(w.dice, 0.5, 1)})
	for i := range keys {
		key, hold := keys[i:i+1], w.dice.duration(time.Second, 6*time.Second)
		if w.dice.chance(0.3) {
			w.spawn(0, func(dice) {
				w.command("SET", prefix+key[0], "outsider", "NX", "PX", strconv.FormatInt(hold.Milliseconds(), 10))
			})
		} else {
			w.spawn(0, func(dice) { seats[0].call(request{verb: do, keys: key, ttl: 30 * time.Second, hold: hold}) })
		}
		for range 2 {
			w.spawn(w.dice.duration(200*ms, 900*ms), func(r dice) {
				seats[1].call(request{verb: do, keys: key, wait: 30 * time.Second, hold: r.duration(0, 50*ms)})
			})
		}
	}
}

// vanishedLines deletes the lines in which a crowd stands, or its presence. That must cost it no turn.
func vanishedLines(w *world) {
	const hold = 4 * time.Second
	keys, seats := w.keys(w.dice.between(12, 20)), w.addSeats(2)
	w.spawn(0, func(dice) { seats[0].call(request{verb: do, keys: keys, ttl: 30 * time.Second, hold: hold}) })
	for i := range keys {
		w.spawn(w.dice.duration(200*ms, 900*ms), func(dice) {
			seats[1].call(request{verb: do, keys: keys[i : i+1], due: hold + checkInEvery})
		})
	}
	w.spawn(w.dice.duration(2*time.Second, 3*time.Second), func(r dice) {
		lost := regexp.MustCompile(`~leasehold:turn[{}\d]*` + pick(r, ":", "#"))
		for _, key := range w.net.Keys() {
			if lost.MatchString(key) {
				w.net.Erase(key)
			}
		}
	})
}

// deadWaiters kills clients that are in line ahead of living ones.
func deadWaiters(w *world) {
	w.limits.idleAtOnce = atMost(3 * time.Second)
	keys, living, doomed := w.keys(3), w.addSeats(2), w.addSeats(w.dice.between(1, 4))
	hold := w.dice.duration(time.Second, 3*time.Second)
	w.spawn(0, func(dice) { living[0].call(request{verb: do, keys: keys[:1], hold: hold}) })
	for _, s := range doomed {
		for range w.dice.between(1, 5) {
			w.spawn(w.dice.duration(100*ms, 300*ms), func(r dice) { s.call(request{verb: do, keys: keys[:pick(r, 1, 1, 3)]}) })
		}
		w.spawn(hold-w.dice.duration(0, 600*ms), func(dice) { s.kill() })
	}
	for range pick(w.dice, 4, 16) { // the more, the less often each checks in
		w.spawn(w.dice.duration(200*ms, hold), func(r dice) { pick(r, living...).call(request{verb: do, keys: keys[:1], hold: 5 * ms}) })
	}
}

// frozenWaiter stops the first in line just as its turn comes. That costs the others one TTL.
func frozenWaiter(w *world) {
	w.limits.idleAtOnce = atMost(max(w.ttl, presenceLife)) + w.slack()
	keys, seats := w.keys(1), w.addSeats(2)
	hold := w.dice.duration(time.Second, 3*time.Second)
	w.spawn(0, func(dice) { seats[0].call(request{verb: do, keys: keys, hold: hold}) })
	w.spawn(100*ms, func(dice) { seats[1].call(request{verb: do, keys: keys}) })
	w.spawn(200*ms, func(dice) { seats[0].call(request{verb: do, keys: keys}) })
	w.spawn(hold-w.dice.duration(0, 600*ms), func(dice) { seats[1].process.Load().pause(2*w.ttl + aftermath) })
}

// keepBusy has two callers take turns on each key for as long as the others run.
func (w *world) keepBusy(keys []string, hold time.Duration) {
	seats := w.addSeats(2)
	for _, key := range keys {
		for _, s := range seats {
			w.meanwhile(func(r dice) {
				for w.done.Err() == nil {
					s.call(request{verb: do, keys: []string{key}, hold: r.duration(hold/2, hold)})
				}
			})
		}
	}
}

// batchInACrowd has a batch wait for keys that are never all free by chance, with holds short or long.
func batchInACrowd(w *world) {
	w.limits.overtakes = 24
	keys, s := w.keys(w.dice.between(2, 5)), w.addSeats(1)[0]
	hold := pick(w.dice, w.slack(), 300*ms, 5*time.Second)
	w.keepBusy(keys, hold)
	w.spawn(hold, func(r dice) {
		for range 2 {
			s.call(request{verb: do, keys: r.some(keys, len(keys)), hold: ms})
		}
	})
}

// stuckBatch has a batch wait for a key that is held for long, and for others that are in demand.
func stuckBatch(w *world) {
	const hold, shortHold = 10 * time.Second, 200 * ms
	w.limits.idleInAll = hold / 5
	keys, seats := w.keys(3), w.addSeats(2)
	w.keepBusy(keys[1:], shortHold)
	w.spawn(0, func(dice) { seats[0].call(request{verb: do, keys: keys[:1], hold: hold}) })
	w.spawn(100*ms, func(r dice) {
		seats[1].call(request{verb: do, keys: r.some(keys, 3), due: hold + checkInEvery + 3*shortHold})
	})
}

// quietWait counts the scripts that waiters cost while nothing changes.
func quietWait(w *world) {
	const settled, seconds = 4 * time.Second, 5
	keys, seats, waiters := w.keys(4), w.addSeats(2), w.dice.between(10, 30)
	w.limits.quietCalls = 3 * waiters * seconds
	w.spawn(0, func(dice) {
		seats[0].call(request{verb: do, keys: keys[:1], ttl: 30 * time.Second, hold: 10 * time.Second})
	})
	for range waiters {
		w.spawn(w.dice.duration(100*ms, time.Second), func(r dice) { pick(r, seats...).call(request{verb: do, keys: keys[:pick(r, 1, 1, 4)]}) })
	}
	w.spawn(settled, func(dice) {
		before := w.net.Requests()
		time.Sleep(seconds * time.Second)
		w.quietCalls = w.net.Requests() - before
	})
}

// largeBatches has clients ask for the same keys, in more parts than one and in different orders.
func largeBatches(w *world) {
	keys := w.keys(w.dice.between(1001, 1200))
	for _, s := range w.addSeats(2) {
		w.spawn(w.dice.duration(0, w.trip()), func(r dice) {
			s.call(request{verb: do, keys: r.some(keys, len(keys)), noWait: r.chance(0.5), hold: r.duration(0, 20*ms), round: 1})
		})
	}
}
