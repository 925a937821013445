package engine

import (
	"cmp"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// This file and resume.go pass keys to another process. Each step swaps one token
// for another, so the keys are never free, and may safely be sent again.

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
