package store

import (
	"strings"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

func TestTakeOverwritesNoKey(t *testing.T) {
	withScripts(t, func(r *rig) {
		r.hold("b")
		for _, keys := range []string{"b", "abc"} {
			if r.take(newTake(), keys).Fence != 0 {
				r.Errorf("%q is granted", keys)
			}
		}
	})
}

func TestRenewalExtendsEveryKey(t *testing.T) {
	withScripts(t, func(r *rig) {
		take := newTake()
		r.take(take, "abc")
		time.Sleep(scriptTTL / 2)
		r.renew(take.Claim, "abc")
		r.wantHeld("abc", take, scriptTTL-time.Second)
	})
}

// The first may be one that ReleaseKeys has freed, which is no loss.
func TestRenewalNamesEveryKeyThatHasGone(t *testing.T) {
	withScripts(t, func(r *rig) {
		take := newTake()
		r.take(take, "abc")
		r.release(ReleaseRequest{Value: take.Value}, "a")
		r.server.Erase("c")
		if missing := r.renew(take.Claim, "abc"); missing != "ac" {
			r.Errorf("the renewal misses %q, want a and c", missing)
		}
	})
}

func TestCheckInGivesHandedKeysTheirWholeTTL(t *testing.T) {
	withScripts(t, func(r *rig) {
		release := r.hold("a")
		waiter := r.queue("ab", 8)
		release()
		if got := r.take(waiter, "ab"); got.Fence == 0 || !got.Standing.Handed {
			r.Fatalf("the check-in ended as %+v", got)
		}
		r.wantHeld("ab", waiter, scriptTTL-time.Second)
	})
}

func TestSwapThatIsSentAgainGivesItsKeysTheirWholeTTL(t *testing.T) {
	withScripts(t, func(r *rig) {
		former, next := newTake(), newTake()
		r.take(former, "ab")
		for range 2 {
			time.Sleep(scriptTTL / 2)
			swap := SwapRequest{Claim: next.Claim, Former: former.Value}
			r.must(r.store.Swap(r.Context(), noLimit, swap, r.parts("ab"))[0].Err)
			r.wantHeld("ab", next, scriptTTL-time.Second)
		}
	})
}

func TestLateCheckInCountsHandedKeysFromItself(t *testing.T) {
	withScripts(t, func(r *rig) {
		release := r.hold("a")
		waiter := r.queue("ab", 8)
		release()
		time.Sleep(scriptTTL / 2)
		if got := r.take(waiter, "ab"); got.Fence == 0 || !got.Standing.Handed {
			r.Fatalf("the check-in ended as %+v", got)
		}
		r.wantHeld("ab", waiter, scriptTTL-time.Second)
	})
}

func TestCheckInDoesNotRecoverAGrantThatHasLostAKey(t *testing.T) {
	for _, lost := range []string{"a", "b"} {
		withScripts(t, func(r *rig) {
			release := r.hold("a")
			waiter := r.queue("ab", 8)
			release()
			r.server.Erase(lost)
			r.hold(lost)
			if r.take(waiter, "ab").Fence != 0 {
				r.Errorf("the batch is granted, though another holds %q", lost)
			}
		})
	}
}

func TestGrantTakesItsWaiterOutOfEveryLine(t *testing.T) {
	withScripts(t, func(r *rig) {
		release := r.hold("a")
		reserver := r.queue("ab", 0)
		release()
		r.wantHeld("ab", reserver, 0)
		r.wantNoLines()

		r.hold("k")
		waiter := r.queue("k", 0)
		r.server.Erase("k") // no release, so the waiter takes the key itself
		r.take(waiter, "k")
		r.wantHeld("k", waiter, 0)
		r.wantNoLines()
	})
}

func TestBatchThatMovesOnLeavesTheKeyToTheNextInLine(t *testing.T) {
	withScripts(t, func(r *rig) {
		release := r.hold("a")
		r.queue("ab", 8)
		next := r.queue("a", 0)
		r.hold("b")
		release()
		r.wantHeld("a", next, 0)
	})
}

func TestFreeKeyIsKeptForAnOlderWaiter(t *testing.T) {
	withScripts(t, func(r *rig) {
		release := r.hold("a")
		r.hold("c")
		r.queue("bc", 0)
		r.queue("ab", 8)
		release()
		if got := r.take(newTake(), "b"); got.Fence != 0 || got.Holders[0].ReservedBy == "" {
			r.Errorf("a take of the reserved key ended as %+v", got)
		}
	})
}

func TestCheckInNamesAnotherPresenceOnceItsOwnHasLapsed(t *testing.T) {
	withScripts(t, func(r *rig) {
		r.hold("k")
		waiter := r.queue("k", 0)
		first := r.take(waiter, "k").Standing.Presence
		for _, pause := range []time.Duration{PresenceLife / 2, 2 * PresenceLife} {
			time.Sleep(pause)
			if lapsed := r.take(waiter, "k").Standing.Presence != first; lapsed != (pause > PresenceLife) {
				r.Errorf("after %v, lapsed is %v", pause, lapsed)
			}
		}
	})
}

func TestNoVerbTouchesAnotherHoldersKey(t *testing.T) {
	for name, verb := range map[string]func(r *rig, ours Claim, keys string) (gone string){
		"renew":   func(r *rig, ours Claim, keys string) string { return r.renew(ours, keys) },
		"confirm": func(r *rig, ours Claim, keys string) string { return r.confirm(ours, 1, keys) },
		"release": func(r *rig, ours Claim, keys string) string {
			return r.release(ReleaseRequest{Value: ours.Value}, keys)
		},
		"retire": func(r *rig, ours Claim, keys string) string {
			retire := RetireRequest{Value: ours.Value, Retired: NewValue("test"), For: time.Second}
			return r.store.Retire(r.Context(), noLimit, retire, r.parts(keys))[0].Gone
		},
		"swap": func(r *rig, ours Claim, keys string) string {
			return r.store.Swap(r.Context(), noLimit, SwapRequest{Claim: newTake().Claim, Former: ours.Value}, r.parts(keys))[0].Gone
		},
	} {
		for _, keys := range []string{"b", "ab"} {
			withScripts(t, func(r *rig) {
				ours, theirs := newTake(), newTake()
				r.take(ours, keys)
				r.server.Erase("b")
				r.take(theirs, "b")
				if gone := verb(r, Claim{Value: ours.Value, TTL: time.Second}, keys); gone != "b" {
					r.Errorf("%s finds %q gone", name, gone)
				}
				r.wantHeld("b", theirs, scriptTTL-time.Second)
			})
		}
	}
}

func TestMinimumHoldIsOutOfItsFormerTokensReach(t *testing.T) {
	withScripts(t, func(r *rig) {
		take, retired := newTake(), newTake()
		r.take(take, "ab")
		r.store.Retire(r.Context(), noLimit, RetireRequest{Value: take.Value, Retired: retired.Value, For: time.Hour}, r.parts("ab"))
		r.renew(Claim{Value: take.Value, TTL: time.Second}, "ab")
		r.wantHeld("ab", retired, time.Hour-time.Second)
	})
}

func TestTakeSomeKeepsItsLimitAndOthersReservations(t *testing.T) {
	withScripts(t, func(r *rig) {
		r.hold("z")
		r.queue("az", 0)
		some := TakeSomeRequest{Claim: newTake().Claim, Limit: 2}
		if taken := strings.Join(r.store.TakeSome(r.Context(), noLimit, some, r.parts("abcd"))[0].Taken, ""); taken != "bc" {
			r.Errorf("it took %q", taken)
		}
		jump := newTake()
		if jump.Place.Jump = true; r.take(jump, "a").Fence == 0 {
			r.Error("a take that jumps is refused")
		}
	})
}

func TestTakeSomeWithALimitOfZeroOnlySaysWhetherItCouldTake(t *testing.T) {
	withScripts(t, func(r *rig) {
		r.hold("z")
		r.queue("az", 0)
		ask := TakeSomeRequest{Claim: newTake().Claim}
		for keys, want := range map[string]bool{"z": false, "za": false, "zab": true} {
			if got := r.store.TakeSome(r.Context(), noLimit, ask, r.parts(keys))[0]; got.Err != nil || got.Vacant != want || got.Fence != 0 {
				r.Errorf("%s: %+v", keys, got)
			}
		}
		if r.take(newTake(), "b").Fence == 0 {
			r.Error("it took the free key")
		}
	})
}

func TestAttemptIsUnfinishedUntilItIsConfirmed(t *testing.T) {
	withScripts(t, func(r *rig) {
		take, rival := newTake(), newTake()
		take.Unfinished, rival.Unfinished = time.Second, time.Second
		fence := r.take(take, "a").Fence
		before := r.take(rival, "a").Holders[0].Unfinished
		r.confirm(take.Claim, fence, "a")
		if after := r.take(rival, "a").Holders[0].Unfinished; !before || after {
			r.Errorf("unfinished before: %v, and after: %v", before, after)
		}
	})
}

func TestKeysAreHandedOverOnceAndForTheirWholeTTL(t *testing.T) {
	for _, keys := range []string{"a", "ab"} {
		withScripts(t, func(r *rig) {
			release := r.hold("a")
			waiter := r.queue(keys, 8)
			release()
			r.wantHeld(keys, waiter, scriptTTL-time.Second)
			r.wantNoLines()
			if n := <-r.notices; n.Token != waiter.Value.Token() || strings.Join(n.Keys, "") != keys {
				r.Errorf("the notice is %+v", n)
			}
		})
	}
}

func TestWaiterThatIsNotSubscribedKeepsItsTurnOnlyWhileItIsPresent(t *testing.T) {
	for _, keys := range []string{"a", "ab"} {
		withScripts(t, func(r *rig) {
			deaf := r.connect("")
			release := r.hold("a")
			deaf.queue(keys, 8)
			release()
			if got := r.take(newTake(), "a"); got.Fence != 0 || got.Holders[0].ReservedBy == "" {
				r.Errorf("a later take ended as %+v, want a reservation", got)
			}
			time.Sleep(PresenceLife + time.Millisecond)
			r.hold("ab")
		})
	}
}

func TestEntryLeftInLineDoesNotShortenItsOwnersShare(t *testing.T) {
	withScripts(t, func(r *rig) {
		r.hold("k")
		reader, other := newTake(), newTake()
		reader.Value, other.Value = reader.Value.Allowing(2), other.Value.Allowing(2)
		waiting := reader
		waiting.Place = Place{Service: HandKey, KeyCount: 1, TTL: scriptTTL}
		r.take(waiting, "k")
		r.server.Erase("k")
		reader.Place.Jump = true // as in a half-moved slot, the grant passes the line by
		r.take(reader, "k")
		r.release(ReleaseRequest{Value: other.Value}, "k")
		r.wantNoLines()
		r.wantHeld("k", reader, scriptTTL-time.Second)
	})
}

func TestGapLeavesTheKeyFreeForOutsiders(t *testing.T) {
	withScripts(t, func(r *rig) {
		const gap = 100 * time.Millisecond
		take := newTake()
		r.take(take, "k")
		waiter := r.queue("k", 0)
		r.release(ReleaseRequest{Value: take.Value, Gap: gap}, "k")
		if r.take(waiter, "k").Fence != 0 {
			r.Error("the waiter has the key during the gap")
		}
		time.Sleep(gap + time.Millisecond) // a key outlives its last millisecond
		r.take(waiter, "k")
		r.wantHeld("k", waiter, 0)
	})
}

func TestEachMoveOfABatchIsCounted(t *testing.T) {
	withScripts(t, func(r *rig) {
		release := r.hold("a")
		batch := r.queue("ab", 8)
		r.hold("b")
		release()
		if moves := r.take(batch, "ab").Standing.Moves; moves != 7 {
			r.Errorf("%d moves are left", moves)
		}
	})
}

// A counter this far ahead keeps the clock from hiding its faults.
const farAhead = 1 << 52

func TestFencesPassEveryFloorAndEveryEarlierGrant(t *testing.T) {
	withScripts(t, func(r *rig) {
		last := int64(farAhead)
		grows := func(fence int64) {
			r.Helper()
			if fence <= last {
				r.Fatalf("fence %d follows %d", fence, last)
			}
			last = fence
		}
		take := newTake()
		r.take(take, "abc")
		for _, floor := range []int64{farAhead, 1} {
			r.confirm(take.Claim, floor, "abc")
		}
		grows(r.take(newTake(), "d").Fence)

		// One run of the script makes these three grants.
		for _, key := range []string{"a", "b", "c"} {
			r.queue(key, 0)
		}
		r.release(ReleaseRequest{Value: take.Value}, "abc")
		for range 3 {
			grows((<-r.notices).Fence)
		}
		grows(r.take(newTake(), "e").Fence)

		last += 1000
		drawn, err := r.store.call(r.Context(), noLimit).drawSlotsFence(Claim{}, 0, last)
		if err != nil {
			r.Fatal(err)
		}
		grows(drawn)
		grows(r.take(newTake(), "f").Fence)
	})
}

func TestReleaseThatIsSentAgainGetsTheFirstVerdict(t *testing.T) {
	for _, c := range []struct{ keys, erased string }{{"a", ""}, {"a", "a"}, {"ab", ""}, {"ab", "b"}} {
		withScripts(t, func(r *rig) {
			take := newTake()
			r.take(take, c.keys)
			r.server.Erase(c.erased)
			release := ReleaseRequest{Value: take.Value, Receipt: Receipt{Box: 1, Serial: 1}}
			for range 2 {
				if gone := r.release(release, c.keys); gone != c.erased {
					r.Errorf("of %q, %q was erased, and it finds %q gone", c.keys, c.erased, gone)
				}
				time.Sleep(5 * time.Second)
			}
		})
	}
}

func TestReceiptExcusesNoOtherRelease(t *testing.T) {
	withScripts(t, func(r *rig) {
		take := newTake()
		r.take(take, "a")
		release := ReleaseRequest{Value: take.Value, Receipt: Receipt{Box: 1, Serial: 1}}
		r.release(release, "a")
		if release.Receipt.Serial++; r.release(release, "a") == "" {
			r.Error("the box's last receipt has answered for the next")
		}
	})
}

func TestLateRequestLeavesTheNextVerdictInItsBoxAlone(t *testing.T) {
	withScripts(t, func(r *rig) {
		take := newTake()
		r.take(take, "a")
		late := ReleaseRequest{Value: newTake().Value, Receipt: Receipt{Box: 1, Serial: 1}}
		next := ReleaseRequest{Value: take.Value, Receipt: Receipt{Box: 1, Serial: 2}}
		r.release(next, "a")
		if r.release(late, "a") == "" || r.release(next, "a") != "" {
			r.Error("one release got the other's verdict")
		}
	})
}

func TestWaiterLeavesItsLineThoughTheGateHasGone(t *testing.T) {
	for _, granted := range []bool{true, false} {
		withScripts(t, func(r *rig) {
			r.hold("k")
			waiter := r.queue("k", 0)
			r.server.Erase("k")
			r.server.Erase(HelperMark + "turn")
			if granted {
				r.take(waiter, "k")
			} else {
				r.release(ReleaseRequest{Value: waiter.Value, Place: waiter.Place}, "k")
			}
			r.wantNoLines()
		})
	}
}

func TestLineShowsWhoStandsInIt(t *testing.T) {
	withScripts(t, func(r *rig) {
		r.hold("a")
		batch := CheckInRequest{Value: NewValue("batch"), Place: Place{Service: WakeForAll, KeyCount: 2}, Life: PresenceLife}
		if got := r.store.CheckIn(r.Context(), noLimit, batch, r.parts("ab"))[0]; len(got.Holders) != 1 || !got.Standing.First {
			r.Errorf("the check-in ended as %+v", got)
		}
		waiters := r.store.Waiters(r.Context(), noLimit, r.parts("b"))[0].Waiters
		if len(waiters) != 1 || waiters[0].Owner != "batch" || waiters[0].KeyCount != 2 {
			r.Errorf("the line has %+v", waiters)
		}
		entry := r.take(newTake(), "b").Holders[0].ReservedBy
		for keys, want := range map[string]bool{"a": true, "cb": true, "cd": false} {
			if found := r.store.InLine(r.Context(), noLimit, entry, r.parts(keys))[0].Found; found != want {
				r.Errorf("in line for %q: %v", keys, found)
			}
		}
	})
}

// A client has another name in each slot, and so the same waiter another entry.
func TestWaiterIsFoundInTheLinesOfItsOtherSlots(t *testing.T) {
	withServer(t, simnet.Config{Cluster: true}, func(server *rig) {
		r, other := server.connect("p:"), server.connect("p:")
		r.hold("a")
		batch := CheckInRequest{Value: NewValue("batch"), Place: Place{Service: WakeForAll, KeyCount: 2}, Life: PresenceLife}
		other.store.CheckIn(r.Context(), noLimit, batch, other.parts("ab"))
		entry := r.take(newTake(), "b").Holders[0].ReservedBy
		for _, result := range r.store.InLine(r.Context(), noLimit, entry, r.parts("abc")) {
			if result.Found != (result.Keys[0] != "c") {
				r.Errorf("in line for %q: %v", result.Keys, result.Found)
			}
		}
	})
}

func TestBatchMayCheckInUnderATokenThatWaitedToBeWoken(t *testing.T) {
	withScripts(t, func(r *rig) {
		r.hold("a")
		batch := newWaiter("ab", 8)
		checkIn := CheckInRequest{Value: batch.Value, Place: Place{Service: WakeForAll, KeyCount: 2}, Life: PresenceLife}
		batch.Place.Ticket = r.store.CheckIn(r.Context(), noLimit, checkIn, r.parts("ab"))[0].Standing.Ticket
		if got := r.take(batch, "ab"); got.Standing.Moves != 8 {
			r.Errorf("the take ended as %+v", got)
		}
	})
}

func TestLookWithAValueNamesOnlyAFewOfACrowd(t *testing.T) {
	withScripts(t, func(r *rig) {
		const crowd = 30
		for range crowd {
			r.take(TakeRequest{Claim: Claim{Value: NewValue("reader").Allowing(crowd), TTL: scriptTTL}}, "k")
		}
		seen := r.store.Look(r.Context(), noLimit, LookRequest{Value: NewValue("one more").Allowing(crowd)}, r.parts("k"))[0]
		if few, all := len(seen.Holders), len(r.look("k")); few == 0 || few > crowd/3 || all != crowd {
			r.Errorf("with a value it names %d, and without %d", few, all)
		}
	})
}
