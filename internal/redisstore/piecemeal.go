package redisstore

import (
	"cmp"
	"slices"

	"github.com/leasehold/leasehold/internal/store"
)

// This file serves an operation whose keys no one script can reach: in a
// half-moved slot, or split before the Store learned that its server has slots.
// Each key gets a script of its own, with no helper keys and so no lines. It all
// runs on a goroutine that ends when those scripts have.

// piecemeal returns op's result.
func (s *Store) piecemeal(op *store.Op) store.Result {
	switch op.Verb {
	case store.Take, store.TakeSome:
		return s.takeKeyByKey(op)
	case store.Wants, store.Line:
		return store.Result{}
	case store.Wait:
		r := s.keyByKey(store.Request{Verb: store.Look, Value: op.Value}, op.Part)
		if op.Place.Service == store.WakeForAny && store.KeysHeld(r.Holders) < len(op.Keys) {
			r.Holders = nil
		}
		return r
	case store.Swap:
		if r := s.keyByKey(op.Request, op.Part); r.Err != nil || r.Gone != "" {
			return r
		}
		return s.withFence(op, store.Result{})
	case store.Release:
		return s.releaseKeyByKey(op)
	}
	request := op.Request
	request.Floor = 0
	r := s.writeKeyByKey(request, op.Part)
	if op.Floor > 0 && r.Err == nil && r.Gone == "" {
		_, r.Err = s.drawFence(op, s.layout.Load().counter(op.Slot), op.Floor)
	}
	return r
}

// keyByKey sums up the results for each of part's keys.
func (s *Store) keyByKey(r store.Request, part store.Part) (sum store.Result) {
	r.Place, r.Receipt, r.Unfinished, r.Gap, r.Inline = store.Place{}, store.Receipt{}, 0, 0, 0
	ops := make([]store.Op, len(part.Keys))
	for i := range ops {
		ops[i].Request, ops[i].Part = r, part.Only(i)
	}
	<-s.send(ops, bare).Landed()
	for i := range ops {
		op := &ops[i]
		if op.Err != nil && (sum.Err == nil || store.MayHaveRun(op.Err)) {
			sum.Err = op.Err
		}
		if op.Fence > 0 {
			sum.Taken = append(sum.Taken, op.Keys[0])
		}
		sum.Gone, sum.Holders = cmp.Or(sum.Gone, op.Gone), append(sum.Holders, op.Holders...)
		sum.Missing = append(sum.Missing, op.Missing...)
	}
	return sum
}

// writeKeyByKey is keyByKey for a request that writes.
func (s *Store) writeKeyByKey(request store.Request, part store.Part) store.Result {
	r := s.keyByKey(request, part)
	if r.Err != nil && len(part.Keys) > 1 { // it may have run for the other keys
		r.Err = unfinished(r.Err).Err
	}
	return r
}

// releaseKeyByKey cannot free a key and keep the verdict in one script, so the verdict comes first.
func (s *Store) releaseKeyByKey(op *store.Op) store.Result {
	if op.Receipt == (store.Receipt{}) {
		return s.writeKeyByKey(op.Request, op.Part)
	}
	r := s.judge(op)
	if r.Err == nil {
		r.Err = s.writeKeyByKey(op.Request, op.Part).Err
	}
	return r
}

// judge names a key that was not op's when its receipt was first presented.
func (s *Store) judge(op *store.Op) store.Result {
	seen := s.keyByKey(store.Request{Verb: store.Look, Caller: op.Caller}, op.Part)
	if seen.Err != nil {
		return store.Result{Err: seen.Err}
	}
	ours := map[string]bool{}
	for _, h := range seen.Holders {
		ours[h.Key] = ours[h.Key] || h.Token == op.Value.Token()
	}
	verdict := 1 + slices.IndexFunc(op.Keys, func(key string) bool { return !ours[key] })

	ops := store.Ops(store.Request{Verb: judgeVerb, Receipt: op.Receipt, Limit: verdict, Caller: op.Caller}, s.layout.Load().receiptsFor(op.Part))
	<-s.send(ops, bare).Landed()
	if stands := ops[0].Fence; stands > 0 && stands <= int64(len(op.Keys)) {
		return store.Result{Gone: op.Keys[stands-1]}
	}
	return store.Result{Err: ops[0].Err}
}

// takeKeyByKey looks first, so that it seldom has to give keys back.
func (s *Store) takeKeyByKey(op *store.Op) store.Result {
	seen := s.keyByKey(store.Request{Verb: store.Look, Value: op.Value}, op.Part)
	if seen.Err != nil || op.Verb == store.Take && seen.Holders != nil || store.KeysHeld(seen.Holders) == len(op.Keys) {
		return seen
	}
	wanted := op.Part
	if op.Verb == store.TakeSome {
		wanted.Keys = slices.DeleteFunc(slices.Clone(op.Keys), func(key string) bool {
			return slices.ContainsFunc(seen.Holders, func(h store.Holder) bool { return h.Key == key })
		})
		wanted.Keys = wanted.Keys[:min(len(wanted.Keys), op.Limit)]
	}

	request := op.Request
	request.Verb, request.Limit = store.TakeSome, 1
	r := s.keyByKey(request, wanted)
	switch {
	case r.Err != nil:
		return unfinished(r.Err)
	case r.Taken == nil:
		return r
	case op.Verb == store.Take && r.Holders != nil:
		if undone := s.keyByKey(store.Request{Verb: store.Release, Value: op.Value}, store.Part{Keys: r.Taken, Slot: op.Slot}); undone.Err != nil {
			return unfinished(undone.Err)
		}
		return store.Result{Holders: r.Holders}
	}
	return s.withFence(op, store.Result{Taken: r.Taken, Standing: store.Standing{Bypassed: true}})
}

// withFence completes a grant whose keys have been written. Drawing the fence
// afterwards is safe: if the keys ran out first, the grant is too late to count.
//
// Behind an endpoint with slots, other plain clients draw from the plain counter
// and cluster clients from the slot's. So the fence must pass both, and raise both.
func (s *Store) withFence(op *store.Op, r store.Result) store.Result {
	l := s.layout.Load()
	var err error
	if r.Fence == 0 {
		r.Fence, err = s.drawFence(op, l.counter(op.Slot), 0)
	}
	if err == nil && l.learned {
		if r.Fence, err = s.drawFence(op, l.plainCounter(), r.Fence); err == nil {
			_, err = s.drawFence(op, l.counter(op.Slot), r.Fence)
		}
	}
	if err != nil {
		return unfinished(err)
	}
	return r
}

// drawFence takes a fence above floor from a counter, as the script's only key.
func (s *Store) drawFence(op *store.Op, counter store.Part, floor int64) (int64, error) {
	ops := store.Ops(store.Request{Verb: drawVerb, TTL: op.TTL, Replicas: op.Replicas, Floor: floor, Caller: op.Caller}, counter)
	<-s.send(ops, bare).Landed()
	return ops[0].Fence, ops[0].Err
}

// unfinished is for an operation that failed after it had written something.
func unfinished(err error) store.Result {
	f := *Classify(err)
	if f.Effect == store.NotRun {
		f.Effect = store.Partial
	}
	return store.Result{Err: &f}
}
