package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// This file passes keys to another process. Each step swaps one token for
// another, so the keys are never free, and may safely be sent again.

// Handoff ends the lease, and leaves its keys locked for the voucher's bearer.
func (l *Lease) Handoff(within time.Duration) (voucher string, err error) {
	switch {
	case within < minTTL || within > maxTTL:
		return "", Invalid("a hand-off must last from 100ms to 24h, not %v", within)
	case l.settings.MinHold > 0:
		return "", Invalid("a lease with a minimum hold cannot be handed off, since the next holder would not keep to it")
	}
	if first, _ := l.endForRelease(); !first {
		return "", cmp.Or(l.Release(), ErrReleased)
	}
	if keys := l.Keys(); l.lost == nil && len(keys) > 0 {
		voucher, err = l.handOff(keys, within)
		l.handedOff = err == nil
		l.finishRelease(err)
		return voucher, err
	}
	l.finishRelease(l.release())
	return "", cmp.Or(l.releaseErr, ErrReleased)
}

func (l *Lease) handOff(keys []string, within time.Duration) (string, error) {
	c, s, parts, deadline := l.client, l.settings, l.storeParts(), time.Now().Add(releasePatience)
	voucher, token := newVoucher(keys, s.Permits)
	held := store.ValueOf(token, s.Owner).Allowing(s.Permits)
	swap := c.newRelease(store.Request{Verb: store.Swap, Value: held, Former: l.value, TTL: within, Replicas: s.Replicas, Caller: &l.caller}, parts, s.TTL)
	swap.pursue(nil, deadline, foregroundRounds)
	if swap.done() && swap.gone == "" {
		l.observe(Released, nil)
		return voucher, nil
	}

	// In this order, since until the first is confirmed a late swap could still work.
	freed := make(chan struct{})
	c.inBackground(func() {
		defer close(freed)
		new(c.newRelease(store.Request{Verb: store.Release, Value: l.value}, parts, s.TTL)).finish()
		new(c.newRelease(store.Request{Verb: store.Release, Value: held}, parts, within)).finish()
	})
	if swap.gone == "" {
		err := failure(swap.err)
		l.observe(Released, err)
		return "", err
	}
	c.await(freed, nil, deadline)
	err := keyGone(swap.gone)
	l.reportLoss(err)
	return "", err
}

// redeem checks the call's voucher, which also says how the keys are shared.
func (a *acquisition) redeem() error {
	token, permits, err := parseVoucher(a.Voucher, a.keys)
	switch {
	case a.limit > 0:
		return Invalid("DoSome cannot resume a hand-off, which is of all its keys")
	case err != nil:
		return err
	case a.Permits > 0 && a.Permits != max(permits, 1):
		return Invalid("the keys were handed off with other permits")
	}
	a.Permits, a.voucher = permits, store.ValueOf(token, "")
	return nil
}

// resume is an attempt that takes the keys over. Whoever wins the least key wins
// them all. Every attempt uses one token, and so carries on from the last.
func (a *acquisition) resume() outcome {
	g := &a.grant
	if g.value == "" {
		g.value = a.newValue()
	}
	g.sent, g.keys = time.Now(), a.keys
	swap := store.Request{Verb: store.Swap, Value: g.value, Former: a.voucher, TTL: a.TTL}
	if len(a.keys) > 1 { // replicas need confirm only the next step, which writes this key again
		f, out := a.exchange(store.Ops(swap, a.client.store.Split([]string{slices.Min(a.keys)})...), g.sent)
		if f != nil {
			g.writes = append(g.writes, f)
		}
		if err := swapError(f, out); err != nil {
			return outcome{err: err}
		}
	}
	g.parts = a.client.store.Split(a.keys) // only now, since a store may learn of slots from its first request
	if err := swapError(a.write(g, swap, g.parts)); err != nil {
		return outcome{err: err}
	}
	if len(a.keys) == 1 && a.client.store.Split(a.keys)[0].Slot != g.parts[0].Slot {
		return a.resume() // that was the first, so its fence missed the slot's counter
	}
	if err := a.confirm(g); err != nil {
		return outcome{err: err}
	}
	return outcome{grant: g}
}

func swapError(f *store.Flight, out outcome) error {
	if out.err != nil {
		return out.err
	}
	if key := firstGone(f); key != "" {
		spent := fmt.Errorf("%w: the hand-off of %q has run out, or was resumed by another", ErrLost, key)
		return &store.Failure{Err: spent, Class: store.Permanent}
	}
	return nil
}

// forfeit frees what a failed call has taken over. If that includes the least
// key, nobody can resume the others any more, so it frees them too.
func (a *acquisition) forfeit() {
	c, g, rest, ttl := a.client, a.grant, store.Request{Verb: store.Release, Value: a.voucher}, a.TTL
	won := func(f *store.Flight) bool {
		select {
		case <-f.Landed():
			return f.Ops[0].Fence > 0
		case <-c.closed:
			return false
		}
	}
	if len(g.keys) > 1 {
		c.inBackground(func() {
			if slices.ContainsFunc(g.writes, won) {
				new(c.newRelease(rest, c.store.Split(g.keys), ttl)).finish()
			}
		})
	}
	a.rollBack(&a.grant, false)
}
