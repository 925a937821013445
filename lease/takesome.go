package lease

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/line"
	"github.com/leasehold/leasehold/internal/store"
)

// firstWindow spares a DoSome with many candidates from sending them all.
const firstWindow = 128

// takeSome asks for the first available candidates. After an error the attempt must be rolled back.
func (a *attempt) takeSome(ctx context.Context) error {
	r := a.request
	if r.rota != nil && !a.place.Jump {
		err := a.poll(ctx)
		if wasRefused(err) {
			return err
		}
		if r.rota = nil; err != nil {
			return err
		}
	}
	err := a.takeInOrder(ctx)
	if wasRefused(err) && r.lines != nil && len(r.keys) > polledWhole {
		r.rota = newRota(len(r.keys), r.pollRate(), rand.Uint(), time.Now())
	}
	return err
}

func wasRefused(err error) bool {
	_, refused := errors.AsType[*refusal](err)
	return refused
}

// takeInOrder goes through the list, a growing window at a time.
func (a *attempt) takeInOrder(ctx context.Context) error {
	var holders []store.Holder
	size := firstWindow + min(a.request.limit, store.PartKeys)
	for from := 0; a.lacks() > 0 && !a.mustMakeDo(); size *= 2 {
		size = min(size, store.PartKeys)
		to := a.request.reach(from + size)
		if to == from {
			break
		}
		a.restartClock()
		met, err := a.takeFromWindow(ctx, a.request.keys[from:to])
		if err != nil {
			return err
		}
		holders, from = firstHolders(append(holders, met...)), to
	}
	if len(a.keys) == 0 {
		return &refusal{holders: holders}
	}
	a.parts = a.request.core.server.Split(a.keys)
	return a.complete(ctx)
}

// mustMakeDo reports whether the search for more keys would use up the TTL of those that it has.
func (a *attempt) mustMakeDo() bool { return len(a.keys) > 0 && passed(a.sent.Add(a.request.ttl/3)) }

// poll returns nil if one of the caller's lines, or a candidate whose turn has come, has room.
// It takes nothing, since earlier candidates may be free too.
func (a *attempt) poll(ctx context.Context) error {
	r := a.request
	due := slices.DeleteFunc(r.rota.due(r.keys, time.Now()), func(key string) bool { return slices.Contains(r.lines, key) })
	var holders []store.Holder
	for window := range slices.Chunk(slices.Concat(r.lines, due), store.PartKeys) {
		a.restartClock()
		vacant, met, err := a.findVacancy(ctx, window)
		if err != nil || vacant {
			return err
		}
		holders = firstHolders(append(holders, met...))
	}
	return &refusal{holders: holders}
}

// restartClock keeps the search of a long list from using up the TTL before anything is written.
func (a *attempt) restartClock() {
	if len(a.touched) == 0 {
		a.sent = time.Now()
	}
}

func (r *request) pollRate() int {
	fewestParts := (len(r.keys) + store.PartKeys - 1) / store.PartKeys
	if r.permits > 1 || len(r.core.server.Split(r.keys)) > fewestParts {
		return costlyPollRate
	}
	return cheapPollRate
}

// chooseLines picks neighbours from a random place, so that waiters spread over a long list.
func (r *request) chooseLines() []string {
	if r.reach(line.MaxCandidates+1) <= line.MaxCandidates {
		r.lines = r.keys
		return r.lines
	}
	from := rand.IntN(r.keyCount() - line.MaxCandidates + 1)
	r.lines = r.sample(from, line.MaxCandidates)
	return r.lines
}

func (a *attempt) lacks() int { return a.request.limit - len(a.keys) }

// leaves is how many free keys it leaves to earlier callers of DoSome. They would
// keep all the others idle too, and with fewer they would lose their turns.
func (a *attempt) leaves() int { return max(a.request.limit, 4) }

// takeFromWindow returns the holders that it met.
func (a *attempt) takeFromWindow(ctx context.Context, window []string) ([]store.Holder, error) {
	server := a.request.core.server
	if parts := server.Split(window); len(parts) == 1 {
		return a.takeAvailable(ctx, window, parts, a.leaves())
	}

	// No one script sees every slot, so none can stop at the limit. Look first,
	// and then ask for no more of the free keys than are still wanted.
	free, holders, err := a.lookForFree(ctx, window)
	if err != nil {
		return nil, err
	}
	for leave := a.leaves(); len(free) > 0 && a.lacks() > 0; {
		wanted := free[:min(a.lacks(), len(free))]
		free = free[len(wanted):]
		met, err := a.takeAvailable(ctx, wanted, server.Split(wanted), max(leave, 0))
		if err != nil {
			return nil, err
		}
		for _, h := range met {
			if h.ReservedBy.TakesAny() {
				leave--
			}
		}
		holders = append(holders, met...)
	}
	return holders, nil
}

// findVacancy reports whether takeFromWindow would take anything, and otherwise who is in the way.
func (a *attempt) findVacancy(ctx context.Context, window []string) (vacant bool, holders []store.Holder, err error) {
	server := a.request.core.server
	parts := server.Split(window)
	if len(parts) > 1 { // a look is the lighter script, but sees no reservation
		if window, holders, err = a.lookForFree(ctx, window); err != nil || len(window) == 0 {
			return false, holders, err
		}
		parts = server.Split(window)
	}
	request := store.TakeSomeRequest{Claim: a.request.claim(a.value), Place: a.place, Leave: a.leaves()}
	for _, r := range server.TakeSome(ctx, a.deadline(), request, parts) {
		err = worse(err, r.Err)
		vacant = vacant || r.Vacant
		holders = append(holders, r.Holders...)
	}
	return vacant, holders, explain(ctx, a.deadline(), err)
}

// lookForFree sorts a window by whether a holder keeps the caller out.
func (a *attempt) lookForFree(ctx context.Context, window []string) (free []string, holders []store.Holder, err error) {
	holders, err = look(ctx, a.deadline(), a.request.core.server, a.value, window)
	if err != nil {
		return nil, nil, explain(ctx, a.deadline(), err)
	}
	isHeld := make(map[string]bool, len(holders))
	for _, h := range holders {
		isHeld[h.Key] = true
	}
	return slices.DeleteFunc(slices.Clone(window), func(key string) bool { return isHeld[key] }), holders, nil
}

// takeAvailable adds to the grant, in the caller's order, the keys that it could take.
func (a *attempt) takeAvailable(ctx context.Context, keys []string, parts []store.Part, leave int) (holders []store.Holder, err error) {
	if err := a.tooLate(ctx); err != nil {
		return nil, err
	}
	var taken []string
	request := store.TakeSomeRequest{Claim: a.request.claim(a.value), Place: a.place, Limit: a.lacks(), Leave: leave}
	for _, r := range a.request.core.server.TakeSome(ctx, a.deadline(), request, parts) {
		a.record(r.Outcome, r.Fence, r.Holders)
		err = worse(err, r.Err)
		holders = append(holders, r.Holders...)
		taken = append(taken, r.Taken...)
	}
	if err != nil {
		return nil, explain(ctx, a.deadline(), err)
	}
	if len(parts) > 1 {
		taken = inOrderOf(keys, taken)
	}
	a.keys = append(a.keys, taken...)
	return holders, nil
}

func inOrderOf(keys, some []string) []string {
	chosen := make(map[string]bool, len(some))
	for _, key := range some {
		chosen[key] = true
	}
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !chosen[key] })
}
