//go:build unix

package faultsuite

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	keyPrefix = "lease:"

	// Keys of a group share a cluster slot, so a batch may span slots or not.
	groupSize = 4

	shortTTL = 600 * time.Millisecond
	// failoverTTL lets a lease outlive the failover of a dead primary.
	failoverTTL = 5 * time.Second
	// finalTTL outlasts the search for leftovers, so that no leak can run out unseen.
	finalTTL = 5 * time.Minute

	anyNumber = math.MaxInt32 // of permits: a shared lease
)

// A workload is the shape of the load. Slow callers have keys of their own,
// which come first: among the others, every caller would soon be waiting for one.
type workload struct {
	Workers                   int
	SlowCallers, QuickCallers int // in each worker
	SlowKeys, QuickKeys       int
	Think                     time.Duration // between a caller's calls
	KnockPercent              int           // of quick calls, that try a slow key too, so that a successor is always at the door
	LeastSlowHold             time.Duration
	Failovers                 bool // some leases have the failoverTTL

	// Sharers is how many more callers in each worker make crowdCalls. If there are
	// any, the others too share, free keys early, hand off and nest.
	Sharers int

	// Keepers is how many more callers in each worker make keptCalls, on keys that come last.
	Keepers int
}

func (w workload) keyCount() int { return w.SlowKeys + w.QuickKeys + w.keptKeys() }

func (w workload) keptKeys() int { return w.Workers * w.Keepers * groupSize }

func (w workload) callersOf(worker int) []caller {
	callers := make([]caller, w.SlowCallers+w.QuickCallers+w.Sharers+w.Keepers)
	for i := range callers {
		callers[i] = caller{Worker: worker, Index: i, Slow: i < w.SlowCallers}
	}
	return callers
}

func keyName(key int) string { return fmt.Sprintf("{%d}%d", key/groupSize, key) }

func keyNames(keys []int) []string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = keyName(key)
	}
	return names
}

type method int

const (
	viaDo method = iota
	viaDoSome
	viaAcquire
)

// A call is one use of the client.
type call struct {
	method method
	keys   []int
	limit  int // for DoSome
	ttl    time.Duration

	noWait      bool
	wait        time.Duration
	cancelAfter time.Duration // from the call, so it may strike the wait, the grant or the hold

	hold    time.Duration
	listens bool // the holder relies on its context, and does not poll Err

	permits int
	frees   bool  // half of its keys, half way through the hold
	gives   *gift // at the end of the hold
	inner   *call // made under the lease, as it starts
	nested  bool  // it is such a call
	voucher string
	resumes handoffID
}

// A gift is the plan of a hand-off.
type gift struct {
	within time.Duration
	to     []int         // the workers that resume it
	after  time.Duration // in which others find the keys locked
}

func between(rng *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(rng.Int64N(int64(most-least)+1))
}

func percent(rng *rand.Rand, chance int) bool { return rng.IntN(100) < chance }

// batch draws up to size keys from count that start at first, in random order.
// They are neighbours half of the time.
func batch(rng *rand.Rand, first, count, size int) []int {
	start, span := rng.IntN(count), count
	if percent(rng, 50) {
		start, span = start-start%groupSize, groupSize
	}
	var keys []int
	for range size {
		if key := first + (start+rng.IntN(span))%count; !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (w workload) quickCall(rng *rand.Rand) call {
	c := call{keys: batch(rng, w.SlowKeys, w.QuickKeys, 1+rng.IntN(4)), ttl: shortTTL}
	if percent(rng, 50) {
		c.hold = between(rng, 0, time.Millisecond)
	}
	switch n := rng.IntN(100); {
	case percent(rng, w.KnockPercent):
		c.keys, c.noWait = append(c.keys, w.longHeldKey(rng)), true
	case n < 1:
		c.keys = batch(rng, w.SlowKeys, w.QuickKeys, 16)
	case n < 14:
		c.method, c.keys, c.limit = viaDoSome, batch(rng, w.SlowKeys, w.QuickKeys, 8), 1+rng.IntN(3)
	case n < 19:
		c.method = viaAcquire
	case n < 24:
		c.method, c.cancelAfter = viaAcquire, between(rng, 1, 10*time.Millisecond)
	case n < 28:
		c.cancelAfter = between(rng, 1, 10*time.Millisecond)
	case n < 43:
		c.noWait = true
	case n < 68:
		c.wait = between(rng, time.Millisecond, 30*time.Millisecond)
	}
	if w.Sharers > 0 {
		w.vary(rng, &c, 4)
	}
	return c
}

// longHeldKey draws a slow caller's key, or a keeper's.
func (w workload) longHeldKey(rng *rand.Rand) int {
	key := rng.IntN(w.SlowKeys + w.keptKeys())
	if key >= w.SlowKeys {
		key += w.QuickKeys
	}
	return key
}

// keptCall outlasts a recovery, so that it would meet a successor if it were not reclaimed.
// Each keeper has a group of keys to itself, and so seldom waits.
func (w workload) keptCall(rng *rand.Rand, worker, keeper int) call {
	first := w.SlowKeys + w.QuickKeys + (worker*w.Keepers+keeper)*groupSize
	c := call{keys: batch(rng, first, groupSize, groupSize), ttl: failoverTTL, listens: percent(rng, 50)}
	c.hold = between(rng, failoverTTL, 3*failoverTTL)
	if percent(rng, 25) {
		c.permits = somePermits(rng)
	}
	return c
}

func (w workload) slowCall(rng *rand.Rand) call {
	c := call{keys: batch(rng, 0, w.SlowKeys, 1+rng.IntN(3)), ttl: shortTTL, listens: percent(rng, 50)}
	c.hold = between(rng, w.LeastSlowHold, 5*shortTTL/2)
	if w.Failovers && percent(rng, 20) {
		c.ttl, c.hold = failoverTTL, between(rng, shortTTL, failoverTTL)
	}
	switch n := rng.IntN(100); {
	case n < 15:
		c.method, c.keys, c.limit = viaDoSome, batch(rng, 0, w.SlowKeys, 4), 2
	case n < 30:
		c.method, c.cancelAfter = viaAcquire, between(rng, 1, 2*c.hold)
	case n < 45:
		c.cancelAfter = between(rng, 1, c.hold)
	case n < 60:
		c.wait = between(rng, time.Millisecond, shortTTL)
	}
	if w.Sharers > 0 {
		w.vary(rng, &c, 25)
		c.nest(w.innerCall(rng, c.keys, 35))
	}
	return c
}

// crowdCall asks for one or both of a pair of quick keys. Readers meet on one pair
// and holders of permits on another, with a writer now and then. The pairs move on
// with the clock, or they would mostly be stuck with a worker that has a fault.
func (w workload) crowdCall(rng *rand.Rand) call {
	pair, turn := rng.IntN(2), int(now()/instant(shortTTL/2))
	first := w.SlowKeys + (2*turn+pair)%(w.QuickKeys-groupSize)
	c := call{keys: []int{first, first + groupSize}, ttl: shortTTL, wait: 20 * tick, hold: between(rng, tick, 4*tick)}
	w.vary(rng, &c, 10)
	c.permits = []int{anyNumber, somePermits(rng)}[pair]
	switch n := rng.IntN(100); {
	case n < 20:
		c.permits, c.frees, c.hold = 0, true, 8*tick
	case n < 60:
		c.keys = c.keys[:1]
	case n < 80:
		c.keys = c.keys[1:]
	}
	return c
}

// nest gives the outer lease a TTL that most faults do not outlast, so that waits go on through them.
func (c *call) nest(inner *call) {
	if c.inner = inner; inner != nil {
		c.ttl = max(c.ttl, 3*shortTTL)
	}
}

func somePermits(rng *rand.Rand) int { return []int{2, 2, 3, anyNumber}[rng.IntN(4)] }

// vary makes c share, free keys and hand off, each with the given chance.
func (w workload) vary(rng *rand.Rand, c *call, chance int) {
	if percent(rng, chance) {
		c.permits = somePermits(rng)
	}
	c.frees = percent(rng, chance)
	switch {
	case !percent(rng, chance):
	case percent(rng, 5):
		c.gives = &gift{within: 100 * time.Millisecond}
	default:
		c.gives = &gift{within: shortTTL, to: rng.Perm(w.Workers)[:2], after: between(rng, 0, 2*tick)}
	}
}

// innerCall may return a call for a key above all of outer, so that no ring can
// form. It is one of the last two slow keys, where waits are long and form chains.
func (w workload) innerCall(rng *rand.Rand, outer []int, chance int) *call {
	key := max(slices.Max(outer)+1, w.SlowKeys-2)
	if key >= w.SlowKeys || !percent(rng, chance) {
		return nil
	}
	c := call{keys: []int{key}, nested: true, ttl: shortTTL, wait: longWait + shortTTL, hold: between(rng, shortTTL, 2*shortTTL)}
	if percent(rng, 25) {
		c.permits = somePermits(rng)
	}
	c.nest(w.innerCall(rng, c.keys, 50))
	return &c
}

// renewedCall is how a slow caller shows that it has recovered.
func (w workload) renewedCall(who caller) call {
	key := (who.Worker*w.SlowCallers + who.Index) % w.SlowKeys
	return call{keys: []int{key}, ttl: shortTTL, hold: shortTTL + shortTTL/10}
}

// finalCall bounds its wait, so that a leaked key is reported as just that.
func finalCall(c call) call {
	c.ttl = finalTTL
	if !c.noWait && c.wait == 0 {
		c.wait = 100 * time.Millisecond
	}
	return c
}
