package engine

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

const (
	// A caller waits for a release this long, or through this many failures.
	releasePatience  = 4500 * time.Millisecond
	foregroundRounds = 4

	firstStall        = time.Second // of silence, before a release is sent again
	firstReleasePause = 5 * time.Millisecond
	maxReleasePause   = time.Second
)

var errReleaseUnanswered = errors.New("no reply")

// A release frees one token's keys, or swaps their token, sending again until Redis confirms. The
// token check makes that harmless. One goroutine uses it at a time.
type release struct {
	client    *Client
	request   store.Request
	parts     []store.Part // not yet confirmed
	last      []store.Part // held back for one round; see staged
	optional  bool         // it only leaves lines, so its failure is nobody's concern
	holdUntil time.Time    // the end of a minimum hold
	giveUpAt  time.Time    // when the keys have run out anyway

	flight       *store.Flight
	overdue      []*store.Flight // of earlier rounds, whose replies may yet come
	resent       bool
	stall, pause time.Duration
	gone         string // a key that was found not to be ours
	err          error  // why parts are left
}

func (c *Client) newRelease(r store.Request, parts []store.Part, ttl time.Duration) release {
	var last []store.Part
	if staged(parts) {
		last, parts = parts[:1], parts[1:]
	}
	return release{
		client: c, request: r, parts: parts, last: last, giveUpAt: time.Now().Add(ttl),
		stall: firstStall, pause: firstReleasePause, err: errReleaseUnanswered,
	}
}

func (r *release) done() bool { return len(r.parts) == 0 }

// over reports whether there is nothing left worth trying. Even a denial may be
// lifted while the keys are still ours, but Close does not wait for that.
func (r *release) over() bool {
	return r.done() || passed(r.giveUpAt) || !store.MayPass(r.err) && (r.optional || r.client.closing.Err() != nil)
}

// pursue works until the release is over, which it reports, or until stop,
// deadline or a number of failed rounds. A later call carries on from there.
func (r *release) pursue(stop <-chan struct{}, deadline time.Time, rounds int) bool {
	deadline = earlier(deadline, r.giveUpAt)
	for !r.over() {
		if r.flight == nil {
			r.send()
		}
		pending := r.flight.Pending()
		if !r.client.await(r.flight.Landed(), stop, earlier(deadline, time.Now().Add(r.stall))) {
			r.hearOverdue()
			if r.done() || isClosed(stop) || passed(deadline) {
				r.noteGone(r.flight)
				break
			}
			if r.flight.Pending() < pending {
				continue // a large release, still making progress
			}
			r.stall *= 2
		}
		if r.collect(); !r.resent {
			continue // only the part that was held back is left
		}
		if rounds--; r.over() || rounds == 0 || passed(deadline) {
			break
		}
		r.client.await(nil, stop, earlier(deadline, time.Now().Add(r.pause)))
		r.pause = min(2*r.pause, maxReleasePause)
	}
	return r.over()
}

func (r *release) send() {
	if r.request.Retired != "" {
		r.request.TTL = max(time.Until(r.holdUntil), 0)
	}
	r.flight = r.client.store.Send(store.Ops(r.request, r.parts...))
	r.request.Inline = 0
}

// hearOverdue reads the late replies to earlier rounds, which may confirm all that is left.
func (r *release) hearOverdue() {
	confirmed := map[string]bool{} // by each part's first key
	for _, f := range r.overdue {
		for i := range f.Ops {
			if op := &f.Ops[i]; answered(op) {
				confirmed[op.Keys[0]], r.gone = true, cmp.Or(r.gone, op.Gone)
			}
		}
	}
	if !slices.ContainsFunc(r.parts, func(p store.Part) bool { return !confirmed[p.Keys[0]] }) {
		r.parts = nil
	}
}

// noteGone reads the replies that f has, and reports whether it had them all.
func (r *release) noteGone(f *store.Flight) (landed bool) {
	landed = isClosed(f.Landed())
	for i := range f.Ops {
		if op := &f.Ops[i]; op.Ended() {
			r.gone = cmp.Or(r.gone, op.Gone)
		}
	}
	return landed
}

// collect ends a round, and keeps the parts that it did not free.
func (r *release) collect() {
	r.flight.Withdraw()
	r.parts, r.err = nil, errReleaseUnanswered
	var forGood error
	hopeful := false
	for i := range r.flight.Ops {
		op := &r.flight.Ops[i]
		switch {
		case !op.Ended() || errors.Is(op.Err, store.ErrWithdrawn):
			hopeful = true
		case op.Err == nil:
			continue
		case store.MayPass(op.Err):
			hopeful, r.err = true, op.Err
		default:
			forGood = op.Err
		}
		r.parts = append(r.parts, op.Part)
	}
	if !hopeful && forGood != nil {
		r.err = forGood
	}
	r.overdue = slices.DeleteFunc(append(r.overdue, r.flight), r.noteGone)
	r.flight, r.resent = nil, r.resent || r.last == nil || r.parts != nil
	r.parts, r.last = append(r.parts, r.last...), nil
}

func (r *release) finish() {
	r.pursue(r.client.closed, r.giveUpAt, math.MaxInt)
	if !r.done() && !r.optional && !passed(r.giveUpAt) {
		r.client.noteUnreleased(r.err)
	}
}

func (r *release) finishInBackground() {
	switch {
	case r == nil || r.done() || isClosed(r.client.closed):
	case r.over(): // given up now, so that no later Close reports it
		r.finish()
	default:
		moved := *r // so that a release which ends at once is never allocated
		r.client.inBackground(moved.finish)
	}
}
