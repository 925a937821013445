package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/leasehold/leasehold/lease"
)

// returnsWithin bounds Release and Close.
const returnsWithin = 5 * time.Second

// grantsMatchRequests: all of the keys, or for DoSome from one to the limit.
func grantsMatchRequests(h *history, report reporter) {
	for _, c := range h.calls {
		if !c.wasGranted() {
			continue
		}
		asked := slices.Compact(slices.Sorted(slices.Values(c.keys)))
		right := slices.Equal(slices.Sorted(slices.Values(c.held)), asked)
		if c.verb == doSome {
			right = len(c.held) >= 1 && len(c.held) <= c.limit &&
				!slices.ContainsFunc(c.held, func(key string) bool { return !slices.Contains(asked, key) })
		}
		if !right {
			report(c.granted, c.keys[0], "%v was granted %v", c, c.held)
		}
	}
}

// leasesStartWhole: however a lease was granted, its keys got their whole TTL. Its work starts with
// all but a tenth of that to go by, unless a fault held up the reply, and learns so at once.
func leasesStartWhole(h *history, report reporter) {
	for key, leases := range h.leases {
		for _, c := range leases {
			t, left := h.tenureOf(c, key), c.validUntil-c.granted
			switch {
			case t != nil && !t.revived && t.ttl < c.ttl-2*time.Millisecond:
				report(t.from, key, "%v was given a key for %v of its TTL of %v", c, t.ttl, c.ttl)
			case c.peekTook > 0:
				report(c.granted, key, "%v waited %v for ValidUntil", c, c.peekTook)
			case c.maxHold > 0 || c.ended == c.granted:
			case left < trusted(c.ttl)-max(c.ttl/10, h.timeToGrant(c))-h.waitedForReplica(c.asked(), c.granted) && h.silences(c, key, c.asked(), c.granted) == nil:
				report(c.granted, key, "%v began with %v to go, of a TTL of %v", c, left, c.ttl)
			}
		}
	}
}

// timeToGrant bounds one attempt on a sound network. A DoSome may try its candidates one after another.
func (h *history) timeToGrant(c *call) time.Duration {
	trips := 4
	if h.cluster || h.recoveries != nil { // the first take in a slot or an era is sent again, after a visit to the roll
		trips += 2
	}
	if c.verb == doSome {
		trips += len(c.keys)
	}
	return time.Duration(trips) * h.trip()
}

// waitedForReplica is how long a stalled replica may have held up, in a period, a client that had to join the roll.
func (h *history) waitedForReplica(from, to moment) time.Duration {
	if slices.ContainsFunc(h.faults, func(f fault) bool { return f.stalls && f.during(from, to) }) {
		return joinWait
	}
	return 0
}

// notGrantedIsExact: ErrNotGranted matches the calls whose work never ran, and no others.
func notGrantedIsExact(h *history, report reporter) {
	for _, c := range h.calls {
		if c.returned != never && errors.Is(c.err, lease.ErrNotGranted) == c.wasGranted() {
			report(c.returned, c.keys[0], "%v was wrong about whether its work ran: %v", c, c.err)
		}
	}
}

// resultsTellTheTruth is about calls that were granted.
func resultsTellTheTruth(h *history, report reporter) {
	for _, c := range h.calls {
		if c.wasGranted() && c.returned != never {
			if lie := h.lieInResult(c); lie != "" {
				report(c.returned, c.held[0], "%v %s: %v", c, lie, c.err)
			}
		}
	}
}

func (h *history) lieInResult(c *call) string {
	calm := h.calm(c.client, c.began, c.returned)
	switch {
	case c.fails != errors.Is(c.err, errWork):
		return "did not return its work's error"
	case lost(c.cause) && !lost(c.err):
		return "hid a loss"
	case c.err != nil && !c.fails && !lost(c.err) && (c.verb != acquire || calm && c.client.closing > c.returned):
		return "failed though its work succeeded"
	case c.verb == acquire && (c.err == nil) != (c.secondResult == nil):
		return "gave another result when released again"
	case c.returned > c.workEnded+returnsWithin:
		return "took too long to release"
	case c.verb != acquire && c.ended < c.workEnded && !lost(c.cause):
		return "was released under its work"
	}
	return ""
}

// errorsSeparateCauses is about calls that were refused.
func errorsSeparateCauses(h *history, report reporter) {
	for _, c := range h.calls {
		if !c.wasGranted() && c.returned < h.gaveUp {
			if lie := h.lieInRefusal(c); lie != "" {
				report(c.returned, c.keys[0], "%v %s: %v", c, lie, c.err)
			}
		}
	}
}

func (h *history) lieInRefusal(c *call) string {
	is := func(target error) bool { return errors.Is(c.err, target) }
	interrupted := is(context.Canceled) || is(context.DeadlineExceeded) || is(lease.ErrClosed)
	outerEnded := false
	for outer := c.outer; outer != nil; outer = outer.outer {
		outerEnded = outerEnded || min(outer.ended, outer.cancelled) <= c.returned
	}
	switch {
	case outerEnded || is(lease.ErrClosed) && c.client.closing <= c.returned:
		return ""
	case is(lease.ErrNested) != c.insideLeaseOn(c.keys) && (is(lease.ErrNested) || h.calm(c.client, c.began, c.returned)):
		return "was wrong about nesting"
	case is(lease.ErrNested), is(lease.ErrDeadlock), c.resumes != nil && is(lease.ErrLost): // the last two have rules of their own
		return ""
	case is(lease.ErrClosed) || is(context.Canceled) && c.cancelled == never:
		return "was interrupted by nobody"
	case is(context.DeadlineExceeded) && (c.wait == 0 || c.returned < c.began+c.wait):
		return "ran out of time that it still had"
	case is(lease.ErrBusy) && is(lease.ErrUnavailable), !interrupted && !is(lease.ErrBusy) && !is(lease.ErrUnavailable):
		return "named no one cause"
	case is(lease.ErrUnavailable) && !interrupted && h.calm(c.client, c.began, c.returned):
		return "blamed a sound server"
	case is(lease.ErrBusy) && !interrupted && c.waits():
		return "stopped waiting"
	case is(lease.ErrBusy) && !h.contested(c) && h.calm(nil, c.began-atMost(h.ttl), c.returned):
		return "found keys busy that nobody wanted"
	}
	return ""
}

// contested reports whether anyone else held or wanted one of the call's keys while it ran.
func (h *history) contested(c *call) bool {
	from := c.began - h.slack()
	for _, key := range c.keys {
		if slices.ContainsFunc(h.tenures[key], func(t *tenure) bool { return t.call != c.id && t.from <= c.returned && t.to >= from }) {
			return true
		}
	}
	return slices.ContainsFunc(h.calls, func(other *call) bool {
		return other != c && other.began <= c.returned && other.returned >= from && overlap(other.keys, c.keys)
	})
}

// cancelIsPrompt: whatever the network does, a cancel, a wait limit or Close ends a wait, and the first or last tells the work.
func cancelIsPrompt(h *history, report reporter) {
	const prompt = 100 * time.Millisecond
	for _, c := range h.calls {
		stop := max(min(c.cancelled, c.client.closing), c.began)
		if c.wasGranted() && c.inner == nil && c.frees == nil && c.told == never && c.granted+c.hold > max(stop, c.granted) {
			report(stop, c.held[0], "the work of %v was not told to stop", c)
		}
		if c.wait > 0 {
			stop = min(stop, c.began+c.wait)
		}
		if min(c.granted, c.returned) > stop+prompt {
			report(stop, c.keys[0], "%v went on waiting until %v", c, min(c.granted, c.returned))
		}
	}
}

// closeEndsAll: Close returns in time, and leaves no lease and no goroutine.
func closeEndsAll(h *history, report reporter) {
	if h.crash != "" {
		report(never, "", "%s", h.crash)
	}
	for _, client := range h.clients {
		if client.closed > client.closing+returnsWithin {
			report(client.closed, "", "client %d took %v to close", client.id, client.closed-client.closing)
		}
	}
	for _, c := range h.calls {
		if c.wasGranted() && c.ended > max(c.client.closed, c.granted) {
			report(c.client.closed, c.held[0], "%v outlived its client", c)
		}
	}
}
