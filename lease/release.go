package lease

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/leasehold/leasehold/internal/protocol"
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

// Release ends the lease, and then frees each key that still has its token. It
// takes no context, so that a cancelled one cannot strand the keys, and it
// returns within 5 s. Every call returns the same result: nil; [ErrLost] if the
// lease had been lost, or a key was no longer ours; or [ErrUnavailable], after
// which it keeps trying in the background until the keys would have run out.
func (l *Lease) Release() error {
	l.releaseOnce.Do(func() {
		defer l.client.endCall(l.call)
		l.releaseErr = l.release()
	})
	return l.releaseErr
}

func (l *Lease) release() error {
	lost := l.endForRelease()

	parts := make([]protocol.Part, len(l.parts))
	for i := range parts {
		parts[i] = l.parts[i].Part
	}
	r := l.client.newRelease(protocol.Request{Verb: protocol.Release, Value: l.value}, parts, l.settings.ttl)
	if l.settings.minHold > 0 {
		r.request.Retired, r.holdUntil = protocol.NewValue(l.settings.owner), l.granted.Add(l.settings.minHold)
	}
	r.pursue(nil, time.Now().Add(releasePatience), foregroundRounds)
	gone, confirmed, lastErr := r.gone, len(r.parts) == 0, r.err
	r.finishInBackground()

	var err error
	switch {
	case lost != nil:
		return lost
	case gone != "":
		err = keyGone(gone)
		l.reportLoss(err)
		return err
	case !confirmed:
		err = unavailable(lastErr)
		l.client.log("lease release failed; the keys are freed later, or run out", l.settings.name, err)
	}
	l.observe(Released, err)
	return err
}

// endForRelease ends the lease, and returns its loss if that came first.
func (l *Lease) endForRelease() error {
	l.checkClock()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.releasing = true
	for _, stop := range l.triggers {
		stop()
	}
	l.triggers = nil
	if l.endedAt.IsZero() {
		l.endLocked(ErrReleased)
	}
	return l.lost
}

// releaseUnasked runs when a lease from Acquire ends by any means but Release.
// After a loss the remaining keys still protect a holder that is stopping, so
// they wait for its cancel, or until they have run out.
func (l *Lease) releaseUnasked(caller context.Context) {
	release := func() { _ = l.Release() } // a later Release returns the result
	l.mu.Lock()
	later := l.lost != nil && !l.releasing
	if later {
		l.triggers = append(l.triggers,
			context.AfterFunc(caller, release),
			context.AfterFunc(l.client.closing, release),
			time.AfterFunc(l.settings.ttl, release).Stop)
	}
	l.mu.Unlock()
	if !later {
		release()
	}
}

// A release frees one token's keys, sending again until Redis confirms. The
// token check makes that harmless. One goroutine uses it at a time.
type release struct {
	client    *Client
	request   protocol.Request
	parts     []protocol.Part // not yet confirmed
	holdUntil time.Time       // the end of a minimum hold
	giveUpAt  time.Time       // when the keys have run out anyway

	flight       *protocol.Flight
	resent       bool
	stall, pause time.Duration
	gone         string // a key that the first request found was not ours
	err          error  // why parts are left
}

func (c *Client) newRelease(r protocol.Request, parts []protocol.Part, ttl time.Duration) *release {
	return &release{
		client: c, request: r, parts: parts, giveUpAt: time.Now().Add(ttl),
		stall: firstStall, pause: firstReleasePause, err: errReleaseUnanswered,
	}
}

// over reports whether there is nothing left worth trying.
func (r *release) over() bool {
	return len(r.parts) == 0 || passed(r.giveUpAt) || !protocol.Transient(r.err)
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
			if isClosed(stop) || passed(deadline) {
				r.noteGone()
				break
			}
			if r.flight.Pending() < pending {
				continue // a large release, still making progress
			}
			r.stall *= 2
		}
		r.collect()
		if rounds--; r.over() || rounds == 0 {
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
	r.flight = r.client.conn.Send(protocol.Ops(r.request, r.parts...))
}

// noteGone ignores a request that was sent again: the first may have worked.
func (r *release) noteGone() {
	for i := range r.flight.Ops {
		if op := &r.flight.Ops[i]; op.Ended() && !r.resent {
			r.gone = cmp.Or(r.gone, op.Gone)
		}
	}
}

// collect ends a round, and keeps the parts that it did not free.
func (r *release) collect() {
	r.flight.Withdraw()
	r.noteGone()
	r.parts, r.err = nil, errReleaseUnanswered
	var forGood error
	hopeful := false
	for i := range r.flight.Ops {
		op := &r.flight.Ops[i]
		switch {
		case !op.Ended() || errors.Is(op.Err, protocol.ErrWithdrawn):
			hopeful = true
		case op.Err == nil:
			continue
		case protocol.Transient(op.Err):
			hopeful, r.err = true, op.Err
		default:
			forGood = op.Err
		}
		r.parts = append(r.parts, op.Part)
	}
	if !hopeful && forGood != nil {
		r.err = forGood
	}
	r.flight, r.resent = nil, true
}

func (r *release) finish() {
	r.pursue(r.client.closed, r.giveUpAt, math.MaxInt)
	if len(r.parts) > 0 && !passed(r.giveUpAt) {
		r.client.noteUnreleased(r.err)
	}
}

func (r *release) finishInBackground() {
	if len(r.parts) > 0 && !isClosed(r.client.closed) {
		moved := *r // so that a release which ends at once is never allocated
		r.client.inBackground(moved.finish)
	}
}
