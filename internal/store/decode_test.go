package store

import (
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

const someToken = "0a1b2c3d-0000-4000-8000-000000000000"

// list builds a reply as go-redis gives it.
func list(values ...any) []any {
	for i, value := range values {
		if n, isInt := value.(int); isInt {
			values[i] = int64(n)
		}
	}
	return values
}

// decoded reads a reply to r for the keys "a" and "b".
func decoded[R any](r request[R], reply any) (R, error) {
	return resultOf(call{}, r, decoder{part: Part{Keys: []string{"a", "b"}}}, transport.Outcome{Reply: reply})
}

func wantDecoded[R any](t *testing.T, r request[R], reply any, want R) {
	t.Helper()
	if got, err := decoded(r, reply); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%v became %+v and %v, want %+v", reply, got, err, want)
	}
}

func TestRepliesDecode(t *testing.T) {
	reserved := list(list(2, 5, "reserved", "entry"))
	holders := []Holder{{Key: "b", TTL: 5 * time.Millisecond, ReservedBy: "entry"}}
	standing := Standing{Ticket: 99, Moves: 3, First: true, Presence: 1}
	wantDecoded(t, TakeRequest{}, int64(7), TakeResult{Fence: 7})
	wantDecoded(t, TakeRequest{}, list("handed over", 7), TakeResult{Fence: 7, Standing: Standing{Handed: true}})
	wantDecoded(t, TakeRequest{}, list("refused", reserved), TakeResult{Holders: holders})
	wantDecoded(t, TakeRequest{}, list("refused", reserved, list(99, 3, 1, 1)), TakeResult{Holders: holders, Standing: standing})
	wantDecoded(t, TakeSomeRequest{Limit: 1}, list(7, list(2), list()), TakeSomeResult{Fence: 7, Taken: []string{"b"}})
	wantDecoded(t, TakeSomeRequest{}, list(0, list(2), list()), TakeSomeResult{Vacant: true})
	wantDecoded(t, CheckInRequest{}, list(list(), list(99, 0, 0, 0)), CheckInResult{Standing: Standing{Ticket: 99}})
	wantDecoded(t, renewRequest{}, list(), nil)
	wantDecoded(t, renewRequest{}, list(2), []string{"b"})
	wantDecoded(t, ReleaseRequest{}, int64(1), ReleaseResult{Gone: "a"})
	wantDecoded(t, SwapRequest{}, list(0, 2), SwapResult{Gone: "b"})
	wantDecoded(t, inLineRequest{}, int64(1), InLineResult{Found: true})
	wantDecoded(t, LookRequest{}, list(), LookResult{})
}

func TestHoldersAreToldApart(t *testing.T) {
	const value, ms = someToken + " me", time.Millisecond
	for want, entry := range map[Holder][]any{
		{Key: "a", TTL: ms, Token: someToken, Owner: "me"}:                       list(1, 1, "string", value),
		{Key: "a", TTL: ms, Token: someToken, Owner: "me", Unfinished: true}:     list(1, 1, "unfinished", value),
		{Key: "a", TTL: -ms, Foreign: value}:                                     list(1, -1, "string", value),
		{Key: "a", TTL: ms, Type: "hash"}:                                        list(1, 1, "hash", ""),
		{Key: "a", TTL: time.Duration(math.MaxInt64).Truncate(ms), Foreign: "x"}: list(1, int64(math.MaxInt64), "string", "x"),
	} {
		wantDecoded(t, LookRequest{}, list(entry), LookResult{Holders: []Holder{want}})
	}
}

func wantMalformed[R any](t *testing.T, r request[R], replies ...any) {
	t.Helper()
	for _, reply := range append(replies, nil, "OK") {
		if got, err := decoded(r, reply); err == nil || !MayHaveRun(err) || !reflect.ValueOf(got).IsZero() {
			t.Errorf("%T: %#v became %+v and %v", r, reply, got, err)
		}
	}
}

func TestMalformedReplyIsAnUnknownOutcome(t *testing.T) {
	held := list(list(1, 1, "string", "x"))
	wantMalformed(t, TakeRequest{}, int64(0), int64(-1), list(), list(7), list("handed over", 0), list("granted", 7),
		list("refused", list()), list("refused", list("x")), list("refused", list(list(3, 1, "string", "x"))), list("refused", held, list()))
	wantMalformed(t, TakeSomeRequest{Limit: 1}, int64(0), list(7, list(3), list()), list(7, list("a"), list()),
		list(0, list(1), list()), list(7, list(1), held), list(0, list(), list()))
	wantMalformed(t, renewRequest{}, int64(0), list(0), list(3))
	wantMalformed(t, ConfirmRequest{}, int64(3), int64(-1), list())
	wantMalformed(t, ReleaseRequest{}, int64(3))
	wantMalformed(t, SwapRequest{}, list(), list(0, 0), list(7, 3))
	wantMalformed(t, LookRequest{}, list(list(0)))
}

func TestTimesRoundUpSoThatNoKeyRunsOutEarly(t *testing.T) {
	for d, want := range map[time.Duration]int64{0: 0, 1: 1, time.Second: 1000, time.Second + 1: 1001} {
		if got := millis(d); got != want {
			t.Errorf("%v is sent as %d ms", d, got)
		}
	}
}
