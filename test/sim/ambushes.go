package sim

import (
	"time"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

// The scenarios that aim a fault at one step of a call, which a storm seldom hits.

// unreliable returns faults under which a request must often be sent again.
func unreliable(r dice) simnet.Faults {
	return pick(r,
		simnet.Faults{Closed: 0.5}, simnet.Faults{Closed: 0.8}, simnet.Faults{Reset: 0.5},
		simnet.Faults{DropReplies: 0.5}, simnet.Faults{DropRequests: 0.5},
		simnet.Faults{DelayRequests: 0.5, DelayReplies: 0.5, MaxDelay: 3 * time.Second},
	)
}

// robbedBeforeRelease takes keys from some holders between renewals, and troubles the releases of all.
func robbedBeforeRelease(w *world) {
	keys, seats := w.keys(w.dice.between(1, 4)), w.addSeats(w.dice.between(2, 3))
	for _, s := range seats {
		w.spawn(w.dice.duration(0, 20*ms), func(r dice) {
			for range 8 {
				q := request{verb: pick(r, do, do, acquire), keys: r.some(keys, r.between(1, 3)), permits: pick(r, 0, 0, 2, anyNumber), hold: r.duration(w.trip(), w.ttl/4)}
				switch r.IntN(8) {
				case 0:
					q.frees = []int{1}
				case 1:
					q.minHold, q.wait = r.duration(ms, w.ttl), w.ttl
				case 2:
					w.bequeath(r, &q, seats, 1)
				}
				victim, fate, faults, lasts := pick(r, q.keys...), r.IntN(6), unreliable(r), q.hold+w.trip()+r.duration(0, 2*time.Second)
				q.mishap = func(p *process) {
					switch fate {
					case 0, 1:
						w.erase(victim)
					case 2:
						w.restart(w.nodeOf(victim), ms)
					}
					p.suffer("releases troubled", faults, lasts)
				}
				s.call(q)
			}
		})
	}
}

// cutOffAtItsTurn has callers queue, and lose their network as they are granted, for a time that they must survive.
func cutOffAtItsTurn(w *world) {
	keys := w.keys(2)
	for _, s := range w.addSeats(3) {
		w.spawn(w.dice.duration(0, 20*ms), func(r dice) {
			for range 3 {
				outage := r.duration(0, w.survivable(w.ttl)-ms)
				s.call(request{
					verb: pick(r, do, acquire), keys: keys[:r.between(1, 2)], permits: pick(r, 0, 0, 2), hold: outage + r.duration(0, w.ttl/2),
					mishap: func(p *process) { p.cutOff(outage) },
				})
			}
		})
	}
}

// minimumHolds has callers with a minimum hold queue. Their notices come late, and their releases fail at first.
func minimumHolds(w *world) {
	keys := w.keys(2)
	for _, s := range w.addSeats(3) {
		p := s.process.Load()
		w.meanwhile(func(dice) {
			for w.done.Err() == nil {
				p.suffer("wake-ups delayed", simnet.Faults{DelayMessages: 1, MaxDelay: 1500 * ms}, 5*time.Second)
			}
		})
		w.spawn(w.dice.duration(0, 20*ms), func(r dice) {
			for range 8 {
				q := request{verb: pick(r, do, acquire), keys: keys[:pick(r, 1, 1, 2)], permits: pick(r, 0, 0, 0, 2), hold: r.duration(ms, 20*ms)}
				if outage := r.duration(0, time.Second); r.chance(0.5) {
					q.minHold, q.wait = r.duration(time.Second, 3*time.Second), time.Minute
					q.mishap = func(p *process) { p.suffer("connections found closed", simnet.Faults{Closed: 1}, outage) }
				}
				s.call(q)
			}
		})
	}
}

// waitersLeave has a waiter give up shortly before its turn, while it is cut off or its replica lags.
func waitersLeave(w *world) {
	keys, seats := w.keys(w.dice.between(1, 2)), w.addSeats(2)
	hold := w.dice.duration(time.Second, 2*time.Second)
	leaves := hold - w.dice.duration(200*ms, 600*ms)
	lags := w.dice.chance(0.5)
	if lags { // the turn comes after the recovery, and a clock that is behind keeps the waiter's place until then
		hold += 2 * time.Second
	}
	w.spawn(0, func(dice) { seats[0].call(request{verb: do, keys: keys, hold: hold}) })
	w.spawn(100*ms, func(dice) { seats[1].call(request{verb: do, keys: keys, cancelAfter: leaves - 100*ms}) })
	w.spawn(leaves-10*ms, func(r dice) {
		if lags {
			w.failOver(w.nodeOf(keys[0]), failover{lag: 30 * ms, down: ms, skew: -3 * time.Second})
		} else {
			seats[1].process.Load().cutOff(r.duration(0, 6*time.Second))
		}
	})
}

// heirsGiveUp has long hand-offs resumed by callers that meet a fault at once, and are cancelled.
func heirsGiveUp(w *world) {
	keys, seats := w.keys(12), w.addSeats(4)
	for i, s := range seats[1:] {
		w.spawn(0, func(r dice) {
			const after = time.Second
			first := heir{seat: s, after: after, request: request{verb: pick(r, do, acquire), cancelAfter: r.duration(1, pick(r, 3*w.trip(), time.Second))}}
			q := request{verb: do, keys: keys[4*i:][:r.between(1, 4)], permits: pick(r, 0, 0, 2), within: time.Minute, heirs: []heir{first}}
			if r.chance(0.3) {
				q.heirs = append(q.heirs, heir{seat: seats[0], after: after + r.duration(0, pick(r, w.trip(), time.Second)), request: request{verb: do}})
			}
			seats[0].call(q)
			time.Sleep(after + r.duration(-w.trip(), w.trip()))
			s.process.Load().suffer("a Resume troubled", pick(r, simnet.Faults{DropReplies: 1}, unreliable(r)), w.trip()+r.duration(0, 2*time.Second))
		})
	}
}

// clockGoesBack sets a node's clock back while keys are shared. A writer comes once the readers have left.
func clockGoesBack(w *world) {
	keys, seats := w.keys(w.dice.between(1, 3)), w.addSeats(2)
	for range w.dice.between(2, 5) {
		w.spawn(w.dice.duration(0, 2*w.ttl), func(r dice) {
			pick(r, seats...).call(request{verb: pick(r, do, acquire), keys: r.some(keys, r.between(1, 3)), permits: pick(r, 5, anyNumber), hold: r.duration(w.ttl, 2*w.ttl)})
		})
	}
	w.spawn(w.dice.duration(0, w.ttl), func(r dice) {
		node, by := w.nodeOf(keys[0]), pick(r, w.ttl/2, time.Hour)
		w.record(fault{name: "its clock was set back", node: node, harmless: true, skew: -by}, 0)
		w.net.Node(node).SetClockBack(by)
	})
	w.spawn(5*w.ttl, func(dice) { seats[0].call(request{verb: do, keys: keys, noWait: true, due: 5*w.ttl + w.slack()}) })
}
