package store

import (
	"context"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

var checkInScript = newScript("checkin", taking)

// A CheckInRequest keeps in line a waiter that can only be woken.
type CheckInRequest struct {
	Value Value
	Place Place
	Life  time.Duration // how long its entries stay in the lines
}

// A CheckInResult says what the waiter is waiting for. Where the server allows no
// lines, its Standing has no ticket.
type CheckInResult struct {
	Outcome
	Holders  []Holder // none if it should ask for the keys now
	Standing Standing
}

// CheckIn puts a waiter in the line of each key.
func (s *Store) CheckIn(ctx context.Context, by time.Time, r CheckInRequest, parts []Part) []CheckInResult {
	return run(s.grantingCall(ctx, by), r, parts, nil)
}

func (r CheckInRequest) task(p Part, client string) transport.Task {
	return newTask(checkInScript, p, string(r.Value), millis(r.Life), r.Place.arg(client))
}

func (CheckInRequest) decode(d *decoder, reply any) (CheckInResult, bool) {
	fields := d.list(reply)
	return CheckInResult{Holders: d.holders(at(fields, 0)), Standing: d.standing(at(fields, 1))}, false
}

func (r CheckInRequest) keyByKey(c call, p Part) (CheckInResult, error) {
	if c.mustSplitAgain(p) {
		return CheckInResult{}, ErrSplitAgain
	}
	seen, err := LookRequest{Value: r.Value}.keyByKey(c, p)
	if r.Place.Service == WakeForAny && KeysHeld(seen.Holders) < len(p.Keys) {
		return CheckInResult{}, err
	}
	return CheckInResult{Holders: seen.Holders}, err
}
