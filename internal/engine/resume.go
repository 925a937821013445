package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/lifetime"
	"github.com/leasehold/leasehold/internal/store"
)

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
	if len(a.keys) > 1 { // replicas need confirm only the next step, which writes this key again
		f, out := a.exchange(store.Ops(a.swap(), a.client.leastKey(a.keys)...), g.sent)
		if f != nil {
			g.writes = append(g.writes, f)
		}
		if err := swapError(f, out); err != nil {
			return outcome{err: err}
		}
	}
	g.parts = a.client.store.Split(a.keys) // only now, since a store may learn of slots from its first request
	if err := swapError(a.write(g, a.swap(), g.parts)); err != nil {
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
	g := &a.grant
	if len(g.keys) == 1 {
		a.rollBack(g, false)
		return
	}
	won, unknown := false, false
	for _, f := range g.writes {
		if f.Ops[0].Unknown() {
			unknown = true
		} else if f.Ops[0].Fence > 0 {
			won = true
		}
	}
	if !won && !unknown {
		return
	}

	// Copies, since the acquisition is reused once its call has returned.
	c, keys, swap, began, freed := a.client, g.keys, a.swap(), a.began, make(chan struct{})
	c.inBackground(func() {
		defer close(freed)
		parts := c.store.Split(keys)
		own := store.Request{Verb: store.Release, Value: swap.Value}
		if won { // at once, since the voucher's release may have to wait for a shard
			new(c.newRelease(own, parts, swap.TTL)).finishInBackground()
		}
		if won || c.winsLeastKey(swap, keys, began) {
			new(c.newRelease(store.Request{Verb: store.Release, Value: swap.Former}, parts, maxTTL)).finish()
		}
		new(c.newRelease(own, parts, swap.TTL)).finish() // last, since until now a late swap could still work
	})
	c.await(freed, a.ctx.Done(), a.withinOutage(a.rollbackDeadline(g, false)))
}

// winsLeastKey settles a swap whose outcome is unknown, by sending it again for
// as long as a hand-off can last. Only looking would not do: the first request
// may still be on its way. A key that has gone may also have been won, and run out.
func (c *Client) winsLeastKey(swap store.Request, keys []string, firstSent time.Time) bool {
	r := c.newRelease(swap, c.leastKey(keys), maxTTL)
	r.finish()
	switch {
	case !r.done():
		return false
	case r.gone == "":
		return true
	}
	return passed(lifetime.Deadline(firstSent, swap.TTL)) && c.outwaitRival(c.leastKey(keys), swap.TTL)
}

// outwaitRival returns true once nobody can be in the middle of resuming: the
// least key is free, or whoever has it has had ttl to finish.
func (c *Client) outwaitRival(least []store.Part, ttl time.Duration) bool {
	for finished := time.Now().Add(ttl); !passed(finished); {
		next := time.Now().Add(maxReleasePause)
		look := c.store.Send(store.Ops(store.Request{Verb: store.Look, Limit: 1}, least...))
		if c.await(look.Landed(), c.closed, next) && answered(&look.Ops[0]) && look.Ops[0].Holders == nil {
			return true
		}
		if c.await(c.closing.Done(), nil, next) {
			return false
		}
	}
	return true
}

func (c *Client) leastKey(keys []string) []store.Part {
	return c.store.Split([]string{slices.Min(keys)})
}

// swap puts the call's token in the voucher's place.
func (a *acquisition) swap() store.Request {
	return store.Request{Verb: store.Swap, Value: a.grant.value, Former: a.voucher, TTL: a.TTL}
}
