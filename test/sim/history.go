package sim

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/leasehold/leasehold/retry"
)

// A moment is the true time since the history began.
type moment = time.Duration

// never is later than any moment, and leaves room to add to it.
const never = moment(math.MaxInt64 / 2)

type period struct{ from, to moment }

type verb string

const (
	do      verb = "Do"
	doSome  verb = "DoSome"
	acquire verb = "Acquire"
)

// anyNumber is the permits of a shared lease.
const anyNumber = math.MaxInt

// A request is what a caller means to do.
type request struct {
	verb             verb
	keys             []string
	limit            int // for DoSome
	permits          int // 0 for a plain lease
	ttl              time.Duration
	noWait           bool
	policy           retry.Policy
	wait             time.Duration
	minHold, maxHold time.Duration

	cancelAfter time.Duration // since the call began; 0 for never, negative for before it
	hold        time.Duration
	linger      time.Duration  // for which the work goes on after it is told to stop
	fails       bool           // the work returns errWork
	mishap      func(*process) // begins along with the work
	inner       *request       // made under the lease
	innerAfter  time.Duration
	frees       []int         // how many keys each ReleaseKeys frees, short of the last, spread over the hold
	within      time.Duration // if not 0, the work ends with a Handoff for this long
	heirs       []heir        // who then get the voucher
	resumes     *call         // whose voucher it has

	round  int    // if not 0, some call of this round must be granted
	due    moment // if not 0, the call must be granted by then
	probes bool   // nobody else wants its keys, so only a recovery keeps it waiting
}

// An heir resumes a hand-off after a delay.
type heir struct {
	request
	seat  *seat
	after time.Duration
}

// A call is what came of a request. What did not happen has the moment never.
type call struct {
	request
	id     int
	client *clientLife
	outer  *call
	ctx    context.Context

	began, cancelled, returned moment
	err                        error

	granted      moment
	held         []string
	token        string
	fence        int64
	validUntil   moment        // as the work began
	peekTook     time.Duration // to read that
	told         moment        // when the work saw its context end
	workEnded    moment
	ended        moment // when the lease's context ended
	cause        error  // of that
	secondResult error  // of releasing again

	freed     map[string]period // each key's ReleaseKeys, from call to return
	kept      []string          // what Keys said after the last of those
	voucher   string
	handedOff moment // when Handoff returned it
}

func (c *call) wasGranted() bool { return c.granted != never }

// waitEnded is when the caller had its keys or stopped wanting them.
func (c *call) waitEnded() moment { return min(c.granted, c.returned, c.cancelled, c.client.closing) }

func (c *call) waits() bool { return !c.noWait && c.resumes == nil && (c.minHold == 0 || c.wait > 0) }

// asked is when the lease's first deadline counts from.
func (c *call) asked() moment { return c.validUntil - trusted(c.ttl) }

// letGo is when the lease's release of key began, and when its caller had the result.
func (c *call) letGo(key string) period {
	if freed, was := c.freed[key]; was {
		return freed
	}
	return period{min(c.ended, c.workEnded), c.returned}
}

// allows is how many holders the call allows on a key, itself included.
func (c *call) allows() int { return max(c.permits, 1) }

// excludes reports whether two leases on one key may not overlap, however few others there are.
func (c *call) excludes(other *call) bool { return min(c.allows(), other.allows()) == 1 }

// tooMany reports whether holders number more than one of them allows.
func tooMany(holders []*call) bool {
	return slices.ContainsFunc(holders, func(c *call) bool { return len(holders) > c.allows() })
}

// heldUntil is when the lease stopped claiming the key.
func (c *call) heldUntil(key string) moment {
	if freed, was := c.freed[key]; was {
		return min(freed.from, c.ended)
	}
	return c.ended
}

// insideLeaseOn reports whether the call was made under a lease on one of keys.
func (c *call) insideLeaseOn(keys []string) bool {
	return c.outer != nil && (overlap(c.outer.held, keys) || c.outer.insideLeaseOn(keys))
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(key string) bool { return slices.Contains(b, key) })
}

// A clientLife is one Client, from New to Close.
type clientLife struct {
	id              int
	closing, closed moment
}

// A history is all that the rules know of a run.
type history struct {
	setup
	scenario string
	limits   limits

	clients    []*clientLife
	calls      []*call // by id
	faults     []fault
	recoveries []*recovery
	tenures    map[string][]*tenure // by key, in order
	leases     map[string][]*call   // by key, in the order granted

	stays   map[claim][]*tenure // in order
	answers map[string][]answer // by token

	scripts []event // if traced

	requests       int           // that reached a server
	gaveUp         moment        // when the world stopped waiting for its callers
	leftBehind     []string      // in Redis, well after the last call
	onRolls        []any         // once every client has closed
	inLedgers      int           // likewise
	excused        map[limit]int // how many keys were lost under each limit
	quietCalls     int           // requests made while callers only waited
	outsiderGaveUp moment        // 0 if none did
	crash          string
}

// limits are the bounds that hold only in some scenarios. Zero is no bound.
type limits struct {
	idleAtOnce time.Duration // for which a key goes unused while a caller waits for it alone
	idleInAll  time.Duration // the sum of those times, for one key
	overtakes  int           // of a batch, on any one key
	quietCalls int
	deaf       bool // wake-ups are lost, though no fault is recorded
}

// slack is time enough for anything that takes only a few round trips.
func (h *history) slack() time.Duration { return 12*h.trip() + 5*time.Millisecond }

// A claim is one token on one key.
type claim struct{ key, token string }

func (h *history) index() {
	h.leases, h.excused = map[string][]*call{}, map[limit]int{}
	h.indexStays()
	h.judgeLosses()
	h.indexStays()
	for _, c := range h.calls {
		for _, key := range c.held {
			h.leases[key] = append(h.leases[key], c)
		}
	}
	for _, leases := range h.leases {
		slices.SortFunc(leases, func(a, b *call) int { return cmp.Compare(a.granted, b.granted) })
	}
}

func (h *history) indexStays() {
	h.stays = map[claim][]*tenure{}
	for key, tenures := range h.tenures {
		for _, t := range tenures {
			h.stays[claim{key, t.token}] = append(h.stays[claim{key, t.token}], t)
		}
	}
}

func (h *history) longestTTL() (longest time.Duration) {
	for _, c := range h.calls {
		longest = max(longest, c.ttl, c.minHold, c.within)
	}
	return longest
}

// tenureAt returns the last time, up to a moment, that key got the lease's token, or nil.
func (h *history) tenureAt(c *call, key string, at moment) *tenure {
	for _, t := range slices.Backward(h.stays[claim{key, c.token}]) {
		if t.from <= at {
			return t
		}
	}
	return nil
}

// tenureOf returns the tenure that the lease began with, or nil. Earlier ones ran out before
// the waiter knew of them. Later ones follow a loss of data.
func (h *history) tenureOf(c *call, key string) *tenure { return h.tenureAt(c, key, c.granted) }

// robbedAt reports whether, at a moment, the lease lacked key through a fault that the guarantees exclude.
func (h *history) robbedAt(c *call, key string, at moment) bool {
	t := h.tenureAt(c, key, at)
	return t != nil && t.robbed && t.to <= at
}

// missing reports whether key lacked the lease's token throughout a period.
func (h *history) missing(c *call, key string, from, to moment) bool {
	t := h.tenureAt(c, key, to)
	return t != nil && t.to < from
}
