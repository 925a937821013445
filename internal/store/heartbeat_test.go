package store

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

func (r *rig) beat(stamp time.Duration, gone ...string) HeartbeatResult {
	r.Helper()
	result := r.store.Beat(r.Context(), noLimit, []Heartbeat{{Part: r.parts("k")[0], Stamp: stamp, Gone: gone}})[0]
	r.must(result.Err)
	return result
}

func (r *rig) wantList(what string, got []string, want ...string) {
	r.Helper()
	if !slices.Equal(got, want) {
		r.Errorf("%s: %q, want %q", what, got, want)
	}
}

func lineOf(key string) string { return HelperMark + "turn:" + key }

func TestHeartbeatKeepsMoreLinesThanOneRunCan(t *testing.T) {
	withServer(t, simnet.Config{}, func(server *rig) {
		r := server.connect("p:")
		var keys strings.Builder
		for i := range 1000 {
			keys.WriteRune(rune(0x100 + i))
		}
		r.hold(keys.String())
		r.hold("a")
		r.queue("a", 0)
		waiter := CheckInRequest{Value: NewValue("test"), Place: Place{Service: WakeForAny, KeyCount: 1000}, Life: PresenceLife}
		presence := r.store.CheckIn(r.Context(), noLimit, waiter, r.parts(keys.String()))[0].Standing.Presence
		for range 2 {
			time.Sleep(PresenceLife * 3 / 4)
			if got := r.beat(0); got.Presence != presence || got.Vanished != nil {
				r.Fatalf("presence %d, want %d; %d lines have vanished", got.Presence, presence, len(got.Vanished))
			}
		}
		time.Sleep(PresenceLife / 2)
		first, last := "a", string(rune(0x100+999))
		r.server.Erase("p:" + lineOf("p:"+first))
		r.server.Erase("p:" + lineOf("p:"+last))
		r.wantList("vanished", r.beat(0).Vanished, first, last)
		r.wantList("vanished again", r.beat(0).Vanished)
	})
}

func TestHeartbeatServesAKeyThatCameFreeUnannounced(t *testing.T) {
	for _, keys := range []string{"a", "ab"} {
		withScripts(t, func(r *rig) {
			r.hold("a")
			waiter := r.queue(keys, 8)
			r.server.Erase("a")
			r.beat(time.Hour)
			r.wantHeld(keys, waiter, scriptTTL-time.Second)
			if n := <-r.notices; n.Fence == 0 || n.Stamp != time.Hour {
				r.Errorf("the notice is %+v", n)
			}
		})
	}
}

func TestHeartbeatGetsPastAnyNumberOfDeadEntries(t *testing.T) {
	withScripts(t, func(r *rig) {
		r.hold("k")
		waiter := r.queue("k", 0)
		dead := []string{"ZADD", lineOf("k")}
		for i := range 1100 {
			dead = append(dead, "1", "k0123456789abcdef 1 1000 token"+strconv.Itoa(i))
		}
		r.do(dead...)
		r.server.Erase("k")
		r.beat(0)
		r.wantHeld("k", waiter, 0)
	})
}

func TestHeartbeatNamesEachNoticeOnce(t *testing.T) {
	withScripts(t, func(r *rig) {
		release := r.hold("ab")
		missed, heard := r.queue("a", 0), r.queue("b", 0)
		release()
		r.release(ReleaseRequest{Value: heard.Value, Place: heard.Place}, "b")
		r.wantList("noticed", r.beat(0).Noticed, missed.Value.Token())
		r.wantList("noticed again", r.beat(0).Noticed)
	})
}

func TestHeartbeatWakesTheFirstInLineIfNobodyWillAnnounceItsTurn(t *testing.T) {
	for name, change := range map[string][]string{
		"an outsider":     {"SET", "k", "theirs"},
		"an older client": {"SET", "k", string(NewValue("old")), "PX", "60000"},
		"an expiry":       {"PEXPIRE", "k", "500"},
	} {
		withScripts(t, func(r *rig) {
			r.hold("k")
			first := r.queue("k", 0)
			r.queue("k", 0)
			r.wantList("behind a sound lock", r.beat(0).Noticed)
			r.do(change...)
			r.wantList("behind "+name, r.beat(0).Noticed, first.Value.Token())
		})
	}
}

func TestHeartbeatNamesAReserverAndDropsItOnceItHasGone(t *testing.T) {
	withScripts(t, func(r *rig) {
		r.hold("a")
		token := r.queue("ab", 0).Value.Token()
		next := r.queue("b", 0)
		got := r.beat(0)
		r.wantList("reserved", got.Reserved, "b")
		r.wantList("reservers", got.Reservers, token)
		r.beat(0, token)
		r.wantHeld("b", next, 0)
	})
}

func TestPresenceRunsOutWhateverMadeIt(t *testing.T) {
	withScripts(t, func(r *rig) {
		r.beat(0)
		release := r.hold("a")
		r.queue("a", 0)
		time.Sleep(PresenceLife + time.Millisecond)
		release()
		r.beat(0, "token")
		time.Sleep(PresenceLife + time.Millisecond)
		for _, key := range r.server.Keys() {
			if strings.ContainsAny(key, "#@") {
				r.Errorf("%s is left", key)
			}
		}
	})
}

func TestOfTwoThatAreGivingUpTheFirstGoesToTheBack(t *testing.T) {
	const late, patient = time.Second / 10, time.Minute
	for _, c := range []struct {
		keys       string
		moves      int
		lateAfters []time.Duration
		served     int
	}{
		{"a", 0, []time.Duration{late, late, late, patient}, 2},
		{"a", 0, []time.Duration{late, patient, late}, 0},
		{"a", 0, []time.Duration{0, late, late}, 0},
		{"ab", AllMoves, []time.Duration{late, late}, 1},
		{"ab", AllMoves - 1, []time.Duration{late, late}, 0},
	} {
		withServer(t, simnet.Config{}, func(server *rig) {
			r := server.connect("")
			r.store.Listen("k", r.notices)
			release := r.hold("a")
			var waiters []TakeRequest
			for _, lateAfter := range c.lateAfters {
				waiter := newWaiter(c.keys, c.moves)
				waiter.Place.LateAfter = lateAfter
				r.take(waiter, c.keys)
				waiters = append(waiters, waiter)
			}
			time.Sleep(time.Second / 2)
			release()
			r.wantHeld(c.keys, waiters[c.served], 0)
		})
	}
}

func TestReleaseMovesOnlyAFewBatchesAndTheNextReserves(t *testing.T) {
	withScripts(t, func(r *rig) {
		release := r.hold("a")
		var batches []TakeRequest
		for range 13 {
			batches = append(batches, r.queue("ab", AllMoves))
		}
		single := r.queue("a", 0)
		r.hold("b")
		release()
		r.wantFree("a")
		reserver := batches[5]
		r.wantList("woken", r.beat(0).Noticed, reserver.Value.Token())

		// It gives up its reservation, and then nobody is in the way of those behind it.
		reserver.Place.Rest = true
		r.take(reserver, "ab")
		r.wantHeld("a", single, 0)
	})
}

func TestKeysThatComeFreeTogetherGoToSeveralThatWillTakeAnyWithNoFurtherRoundTrip(t *testing.T) {
	withScripts(t, func(r *rig) {
		releases := []func(){r.hold("a"), r.hold("b")}
		var places []Place
		for range 3 {
			checkIn := CheckInRequest{Value: NewValue("test"), Place: Place{Service: WakeForAny, KeyCount: 2}, Life: PresenceLife}
			place := checkIn.Place
			place.Ticket = r.store.CheckIn(r.Context(), noLimit, checkIn, r.parts("ab"))[0].Standing.Ticket
			place.StandsAs = checkIn.Value
			places = append(places, place)
		}
		for _, release := range releases {
			release()
		}
		woken := []string{places[0].StandsAs.Token(), places[1].StandsAs.Token()}
		r.wantList("woken", r.beat(0).Noticed, slices.Sorted(slices.Values(woken))...)
		takeOne := func(place Place) []string {
			return r.store.TakeSome(r.Context(), noLimit, TakeSomeRequest{Claim: newTake().Claim, Place: place, Limit: 1, Leave: 2}, r.parts("ab"))[0].Taken
		}
		r.wantList("the second, before its turn", takeOne(places[1]))
		r.wantList("the first", takeOne(places[0]), "a")
		r.wantList("the second", takeOne(places[1]), "b")
	})
}

func TestOnlyKeysThatAreReservedForAnyAreTakenBeyondThoseLeft(t *testing.T) {
	withScripts(t, func(r *rig) {
		release := r.hold("abc")
		for service, keys := range map[Service]string{WakeForAny: "abc", WakeForAll: "b"} {
			checkIn := CheckInRequest{Value: NewValue("test"), Place: Place{Service: service, KeyCount: 3}, Life: PresenceLife}
			r.must(r.store.CheckIn(r.Context(), noLimit, checkIn, r.parts(keys))[0].Err)
		}
		release()
		request := TakeSomeRequest{Claim: newTake().Claim, Limit: 3, Leave: 1}
		r.wantList("taken", r.store.TakeSome(r.Context(), noLimit, request, r.parts("abc"))[0].Taken, "c")
	})
}
