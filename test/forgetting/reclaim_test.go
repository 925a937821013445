package forgetting_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/simnet"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/lease"
)

// wantKeptOut requires that a caller who waits from now on gets "k" only once l is released.
func (w *world) wantKeptOut(l *lease.Lease, meanwhile func()) {
	w.Helper()
	rival := w.start()
	granted := Async(func() error { return rival.Do(w.Context(), Keys("k"), Nothing) })
	meanwhile()
	time.Sleep(time.Minute)
	if len(granted) > 0 {
		w.Fatalf("the rival's call ended with %v", <-granted)
	}
	Must(w, l.Release())
	Must(w, Receive(w, granted, time.Second))
}

func cutOffFor(p *process, d time.Duration) func() {
	heal := p.Inject(silence)
	return func() {
		time.Sleep(d)
		heal()
	}
}

func TestHolderOnTheRollMayBeCutOffForLong(t *testing.T) {
	eachWorld(t, func(w *world) {
		holder := w.start()
		l := w.holdUnreplicated(holder, Keys("k"))
		outage := cutOffFor(holder, 12*time.Second)
		w.failOver()
		w.wantKeptOut(l, outage)
	})
}

func TestAnotherMemberPutsAnAbsentHolderBackOnTheRoll(t *testing.T) {
	eachWorld(t, func(w *world) {
		holder := w.start()
		l := w.hold(holder, Keys("k"))
		w.hold(w.start(), Keys("{lease:k}other"))
		outage := cutOffFor(holder, 10*time.Second)
		w.restart()
		w.wantKeptOut(l, outage)
	})
}

func TestHolderNeedsNoSubscription(t *testing.T) {
	eachWorld(t, func(w *world) {
		l := w.hold(w.startBehind([]faultproxy.Rule{faultproxy.Without("subscribe"), faultproxy.Without("wait")}), Keys("k"))
		w.restart()
		w.wantKeptOut(l, func() {})
	})
}

func TestLeaseSurvivesFaultsDuringItsRecovery(t *testing.T) {
	eachWorld(t, func(w *world) {
		l := w.hold(w.start(), Keys("k"))
		w.restart()
		w.wantKeptOut(l, func() {
			for _, gap := range []time.Duration{time.Millisecond, 100 * time.Millisecond, time.Second, shortest} {
				w.node.StallReplica(time.Hour)
				time.Sleep(gap)
				w.failOver()
				time.Sleep(gap)
				w.restart()
			}
		})
	})
}

func TestLeaseSurvivesAReplicaWhoseClockIsAhead(t *testing.T) {
	eachWorld(t, func(w *world) {
		l := w.hold(w.start(), Keys("k"), lease.WithReplicas(1))
		Must(w, w.try(w.start(), "{lease:k}later")) // so the counter is past the lease's fence
		time.Sleep(time.Millisecond)
		w.node.FailOver(down)
		w.node.SetClockBack(-time.Minute)
		w.wantKeptOut(l, func() {})
	})
}

func TestLeaseSurvivesAReplicaThatMissedItsRenewals(t *testing.T) {
	eachWorld(t, func(w *world) {
		l := w.hold(w.start(), Keys("k"), lease.WithTTL(5*time.Second))
		Must(w, w.try(w.start(), "{lease:k}later"))
		time.Sleep(time.Millisecond)
		w.node.StallReplica(time.Hour)
		time.Sleep(20 * time.Second)
		w.failOver()
		w.wantKeptOut(l, func() {})
	})
}

func TestFencesGrowThoughTheCounterIsLostAndTheClockIsBehind(t *testing.T) {
	eachWorld(t, func(w *world) {
		p := w.start()
		w.hold(p, Keys("{lease:k}other"))
		l := w.hold(p, Keys("k"))
		Must(w, l.Release())
		time.Sleep(time.Second)
		w.node.Restart(down)
		w.node.SetClockBack(time.Hour)
		if next := Hold(w, w.start().Client, Keys("k")); next.Fence() <= l.Fence() {
			w.Errorf("the fence went from %d to %d", l.Fence(), next.Fence())
		}
	})
}

func TestFalseSignHidesNoLoss(t *testing.T) {
	signs := map[string]func(*world){
		"SCRIPT FLUSH":               func(w *world) { w.node.FlushScripts() },
		"a failover that loses none": func(w *world) { w.node.SwitchOver(down) },
	}
	for name, sign := range signs {
		t.Run(name, func(t *testing.T) {
			eachWorld(t, func(w *world) {
				l := w.hold(w.start(), Keys("k"))
				for _, key := range w.Keys() {
					if key == Prefix+"k" || strings.HasSuffix(key, "/ledger") { // which would put the key back
						w.Erase(key)
					}
				}
				Must(w, w.try(w.start(), "k"))
				sign(w)
				w.wantGrantAfter("{lease:k}other", 0, resumption)
				WantErr(w, l.Release(), lease.ErrLost)
			})
		})
	}
}

func TestLateReclaimRobsNobody(t *testing.T) {
	for _, rivalStays := range []bool{true, false} {
		eachWorld(t, func(w *world) {
			holder := w.start()
			l := w.hold(holder, Keys("k"))
			heal := holder.Inject(silence)
			w.restart()
			rival := Hold(w, w.start().Client, Keys("k"))
			if !rivalStays {
				Must(w, rival.Release())
			}
			heal()
			Receive(w, l.Context().Done(), 2*time.Second)
			WantErr(w, l.Release(), lease.ErrLost)
			Must(w, rival.Release())
		})
	}
}

func TestLeaseIsNotReclaimedInALaterRecovery(t *testing.T) {
	eachWorld(t, func(w *world) {
		holder := w.start()
		l := w.hold(holder, Keys("k"))
		heal := holder.Inject(silence)
		w.restart()
		Must(w, w.try(w.start(), "{lease:k}other"))
		time.Sleep(time.Millisecond)
		w.node.StallReplica(time.Hour)
		Must(w, w.try(w.start(), "k")) // no trace of it is left
		w.failOver()
		time.Sleep(time.Second)
		heal()
		Receive(w, l.Context().Done(), 2*time.Second)
		WantErr(w, l.Err(), lease.ErrLost)
	})
}

func TestBrokenLeaseIsNotReclaimedAndItsSuccessorIs(t *testing.T) {
	for _, hears := range []bool{true, false} {
		for _, brokenComesBackFirst := range []bool{true, false} {
			eachWorld(t, func(w *world) {
				first, second := w.start(), w.start()
				broken := w.hold(first, Keys("k"))
				heal := func() {}
				if !hears {
					heal = first.Inject(simnet.Faults{DropMessages: 1})
				}
				holders, err := second.Inspect(w.Context(), Keys("k"))
				Must(w, err)
				_, err = second.Break(w.Context(), holders[0])
				Must(w, err)
				time.Sleep(time.Millisecond)
				if heal(); (broken.Err() != nil) != hears {
					w.Fatalf("straight after the Break, the lease has the error %v", broken.Err())
				}

				successor := Hold(w, second.Client, Keys("k"))
				late := map[bool]*process{true: second, false: first}[brokenComesBackFirst]
				outage := cutOffFor(late, 500*time.Millisecond)
				w.restart()
				w.wantKeptOut(successor, func() {
					outage()
					time.Sleep(time.Second)
					WantErr(w, broken.Err(), lease.ErrLost)
				})
			})
		}
	}
}

func TestGrantThatIsOnItsWayAtARestartMakesOneHolder(t *testing.T) {
	for name, fault := range map[string]simnet.Faults{
		"reply":  {DelayReplies: 1, MaxDelay: 4 * time.Second},
		"notice": {DelayMessages: 1, MaxDelay: 4 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(8) {
				inWorld(t, simnet.Config{Seed: seed}, func(w *world) {
					var inside atomic.Int32
					work := func(context.Context, *lease.Lease) error {
						defer inside.Add(-1)
						if inside.Add(1) > 1 {
							w.Errorf("seed %d: two holders", seed)
						}
						time.Sleep(8 * time.Second)
						return nil
					}
					slow, rival := w.start(lease.WithTTL(time.Minute)), w.start()
					Must(w, w.hold(slow, Keys("k")).Release())
					earlier := w.hold(rival, Keys("k"))
					if name == "reply" {
						Must(w, earlier.Release())
					}
					heal := slow.Inject(fault)
					result := Async(func() error { return slow.Do(w.Context(), Keys("k"), work) })
					time.Sleep(10 * time.Millisecond)
					Must(w, earlier.Release())
					heal()
					_, _ = w.Do("FLUSHALL")
					Must(w, errors.Join(rival.Do(w.Context(), Keys("k"), work), <-result))
				})
			}
		})
	}
}

func TestKeysAreGivenUpDuringARecoveryWithNoLoss(t *testing.T) {
	endings := map[string]func(*world, *lease.Lease){
		"Release": func(w *world, l *lease.Lease) { Must(w, l.Release()) },
		"ReleaseKeys": func(w *world, l *lease.Lease) {
			Must(w, l.ReleaseKeys("k"))
			WantErr(w, w.try(w.start(), "{lease:k}2"), lease.ErrBusy)
		},
		"Handoff": func(w *world, l *lease.Lease) {
			voucher, err := l.Handoff(time.Minute)
			Must(w, err)
			Must(w, w.start().Do(w.Context(), l.Keys(), Nothing, lease.Resume(voucher)))
		},
	}
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			eachWorld(t, func(w *world) {
				for _, kind := range []lease.Option{nil, lease.Shared()} {
					l := w.hold(w.start(), Keys("k", "{lease:k}2"), kind)
					w.node.Restart(0)
					end(w, l)
					w.wantGrantAfter("k", 0, resumption)
					Must(w, l.Release())
				}
			})
		})
	}
}

func TestStoppingHolderKeepsItsTimeToStop(t *testing.T) {
	eachWorld(t, func(w *world) {
		l := w.hold(w.start(), Keys("k"), lease.WithMaxHold(2*time.Second))
		Receive(w, l.Context().Done(), 2*time.Second)
		w.restart()
		w.wantGrantAfter("k", 27*time.Second, 29*time.Second)
	})
}

func TestReclaimLeavesAnotherProgramsLockAlone(t *testing.T) {
	eachWorld(t, func(w *world) {
		l := w.hold(w.start(), Keys("k"))
		w.node.Restart(down)
		_, err := w.Do("SET", Prefix+"k", "theirs", "PX", "60000")
		Must(w, err)
		Receive(w, l.Context().Done(), time.Second)
		WantErr(w, l.Release(), lease.ErrLost)
		if value, _ := w.Do("GET", Prefix+"k"); value != "theirs" {
			w.Errorf("the key holds %q", value)
		}
	})
}
