package sim

import (
	"time"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

// The scenarios in which Redis forgets locks that are held.

// callOnce has a process start, make one call and close.
func (w *world) callOnce(q request) {
	p := w.newProcess()
	p.call(w.ctx, q, nil)
	p.close()
}

// holdThrough has leases of every kind come and go while a node loses data a number of times: before
// the last recovery has begun, during it, or just after. Processes that have just started want the same keys.
func holdThrough(w *world, losses int) {
	keys, seats := w.keys(w.dice.between(1, 6)), w.addSeats(w.dice.between(2, 3))
	second := time.Second + 2*w.trip()
	for range w.dice.between(3, 6) {
		w.spawn(w.dice.duration(0, second), func(r dice) {
			for w.now() < 4*second {
				q := request{
					verb: pick(r, do, do, acquire), keys: r.some(keys, pick(r, 1, 1, 2, 4)), permits: anyPermits(r),
					hold: r.duration(20*ms, pick(r, second/4, 2*second, 4*second)), wait: 5 * second, linger: r.duration(0, second),
				}
				switch r.IntN(8) {
				case 0, 1:
					q.frees = []int{1, 1}
				case 2:
					w.bequeath(r, &q, seats, 1)
				case 3:
					q.ttl = w.suitable(pick(r, time.Second, 10*time.Second))
				}
				pick(r, seats...).call(q)
			}
		})
	}
	w.spawn(w.dice.duration(0, 2*second), func(r dice) {
		node := w.nodeOf(keys[0])
		for i := range losses {
			time.Sleep(time.Duration(min(i, 1)) * r.duration(0, pick(r, 5*w.trip(), second, 2*second)))
			w.loseData(r, pick(r, node, node, w.anyNode(r)), r.duration(0, pick(r, 20*ms, second)), anyDowntime(r, second))
			newcomer := request{verb: do, keys: r.some(keys, 1), noWait: r.chance(0.5), wait: 5 * second, hold: r.duration(0, second)}
			after := r.duration(0, pick(r, 0, 2*second))
			w.callers.Go(func() {
				time.Sleep(after)
				w.callOnce(newcomer)
			})
		}
		seats[0].probe()
	})
}

// mishapsInRecovery has clients die, close or lose their network at about the time of holdThrough's losses.
func mishapsInRecovery(w *world) {
	for range w.dice.between(1, 3) {
		w.spawn(w.dice.duration(0, 4*time.Second), func(r dice) {
			strike := pick(r, kill, closeClient, cutOff, cutOff, pause, dropReplies, jumble, jumble, breakKey, attachReplica)
			strike(w, r, r.duration(0, pick(r, 800*ms, 4*time.Second)))
		})
	}
}

// lateReclaim cuts a holder off until a recovery has ended without it, and another has been granted its
// key. That one may have left by then, and the node may have begun another recovery.
func lateReclaim(w *world) {
	const ttl, lossAt, secondAt = 15 * time.Second, time.Second, 4500 * ms
	keys, seats := w.keys(1), w.addSeats(1)
	node := w.nodeOf(keys[0])
	w.spawn(lossAt/2, func(r dice) {
		early, anyTime := r.chance(0.5), r.duration(time.Second, 8*time.Second)
		seats[0].call(request{verb: do, keys: keys, permits: pick(r, 0, 0, 2), ttl: ttl, hold: 11 * time.Second, mishap: func(p *process) {
			renewal := w.now() + ttl/3 - 2*w.trip()
			time.Sleep(lossAt - ms - w.now())
			if early { // so that the renewal comes before the next visit
				p.cutOff(renewal - w.now())
			} else {
				p.cutOff(anyTime)
			}
		}})
	})
	w.spawn(0, func(r dice) {
		if r.chance(0.25) { // the next era then lies in the node's future
			w.failOver(node, failover{lag: lossAt, down: ms, skew: -20 * time.Second})
		} else {
			w.loseData(r, node, lossAt, ms)
		}
		w.callOnce(request{verb: do, keys: keys, ttl: ttl, hold: pick(r, ms, ms, 9*time.Second)})
	})
	w.spawn(secondAt, func(r dice) {
		switch r.IntN(3) {
		case 0:
			w.giveFalseSign(node)
		case 1:
			w.loseData(r, node, r.duration(0, time.Second), ms)
		}
	})
}

// awaitedHolder cuts off a holder that the roll has, for longer than the shortest recovery, or kills it. It joined
// for a shorter TTL. The new primary has missed the grant, or has a clock by which the key has run out.
func awaitedHolder(w *world) {
	const ttl = 10 * time.Second
	keys, seats := w.keys(2*w.slots), w.addSeats(2)
	first, key := keys[:1], keys[w.slots:][:1] // in one slot
	w.spawn(0, func(dice) { seats[0].call(request{verb: do, keys: first, ttl: 400 * ms, hold: 200 * ms}) })
	w.spawn(300*ms, func(dice) { seats[0].call(request{verb: do, keys: first, ttl: ttl, hold: time.Second}) })
	w.spawn(600*ms, func(dice) { seats[0].call(request{verb: do, keys: key, ttl: ttl, hold: 6 * time.Second}) })
	w.spawn(500*ms, func(r dice) {
		w.failOver(w.nodeOf(key[0]), failover{lag: 300 * ms, down: ms, skew: pick(r, 0, 2*ttl), frozen: r.chance(0.3)})
		w.callers.Go(seats[1].probe)
		seats[1].call(request{verb: do, keys: key})
	})
	w.spawn(799*ms, func(r dice) {
		if r.chance(0.3) {
			seats[0].kill()
		} else {
			seats[0].process.Load().cutOff(r.duration(2*time.Second, 4*time.Second))
		}
	})
}

// removedThenForgotten deletes or breaks a key, and has another take it. Before the first holder's next
// renewal the node gives a false sign, or loses data.
func removedThenForgotten(w *world) {
	const ttl = 15 * time.Second
	keys, seats := w.keys(w.dice.between(1, 2)), w.addSeats(2)
	node := w.nodeOf(keys[0])
	w.spawn(0, func(r dice) {
		seats[0].call(request{verb: do, keys: keys, permits: pick(r, 0, 0, 2), ttl: ttl, hold: 7 * time.Second, linger: pick(r, 0, 3*time.Second)})
	})
	w.spawn(time.Second, func(r dice) {
		if w.ledgered() || r.chance(0.3) {
			w.breakKey(r, keys[0])
		} else {
			w.erase(keys[0])
		}
		seats[1].call(request{verb: do, keys: keys[:1], permits: pick(r, 0, 0, anyNumber), ttl: ttl, hold: pick(r, ms, 5*time.Second)})
	})
	w.spawn(500*ms, func(r dice) {
		switch r.IntN(3) {
		case 0:
			w.loseData(r, node, time.Second, ms)
		case 1:
			time.Sleep(time.Second)
			w.giveFalseSign(node)
		case 2: // so that both holders reclaim, in either order
			time.Sleep(time.Second)
			w.restart(node, ms)
			pick(r, seats...).process.Load().pause(100 * ms)
		}
		w.callOnce(request{verb: do, keys: keys[:1]})
	})
}

// grantUnderWay has a node lose a grant while its reply or notice is held up. The client's other traffic gets through.
func grantUnderWay(w *world) {
	const ttl, grantAt = 30 * time.Second, time.Second
	keys, seats := w.keys(w.dice.between(1, 2)), w.addSeats(2)
	holds, asks := grantAt, grantAt/2 // so a release hands the keys over
	if w.dice.chance(0.5) {
		holds, asks = grantAt/2, grantAt
	}
	w.spawn(0, func(dice) { seats[0].call(request{verb: do, keys: keys, ttl: ttl, hold: holds}) })
	w.spawn(0, func(dice) { seats[1].call(request{verb: do, keys: w.keys(3)[2:], ttl: ttl}) })
	w.spawn(asks, func(r dice) {
		seats[1].call(request{verb: do, keys: keys, permits: pick(r, 0, 0, 2), ttl: ttl, hold: 4 * time.Second})
	})
	w.spawn(grantAt-ms, func(r dice) {
		late := simnet.Faults{DelayReplies: 1, DelayMessages: 1, MaxDelay: pick(r, 100*ms, 500*ms, 3*time.Second)}
		seats[1].process.Load().suffer("news of a grant is late", late, w.slack())
	})
	w.spawn(grantAt-2*ms, func(r dice) {
		w.loseData(r, w.nodeOf(keys[0]), w.slack()+2*ms, ms)
		seats[0].call(request{verb: do, keys: keys, hold: time.Second})
	})
}

// formerHolder has a node lose a key's release and its next grant, so that it shows the holder before.
// That one's client may be slow to repeat its release.
func formerHolder(w *world) {
	const ttl = 15 * time.Second
	keys, seats := w.keys(w.dice.between(1, 2)), w.addSeats(2)
	w.spawn(0, func(r dice) {
		seats[0].call(request{verb: do, keys: keys, permits: pick(r, 0, 0, 2), ttl: ttl, hold: time.Second})
	})
	w.spawn(300*ms, func(dice) { seats[1].call(request{verb: do, keys: keys, ttl: ttl, hold: 5 * time.Second}) })
	w.spawn(700*ms, func(r dice) {
		w.failOver(w.nodeOf(keys[0]), failover{lag: 700 * ms, down: ms})
		seats[0].process.Load().pause(r.duration(0, time.Second))
	})
}

// evictions keeps some node full, on and off.
func evictions(w *world) {
	w.meanwhile(func(r dice) {
		for strikes := 0; strikes < 8 && sleep(w.done, r.duration(0, 200*ms)); strikes++ {
			evict(w, r, r.duration(0, pick(r, 0, 100*ms, time.Second)))
		}
	})
}
