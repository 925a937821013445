package recovery

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// A roll is what a Member knows of one primary's. The Member's mutex guards it, and
// its methods here need that, except where they take it.
type roll struct {
	member *membership
	home   store.Home
	poked  signal        // asks for a visit now
	gone   chan struct{} // closed once it is no longer attended

	retired     bool
	sent, ended int           // serials of the latest visits
	err         error         // of the latest to end
	silent      bool          // the visit under way is late
	changed     chan struct{} // closed, and replaced, at each change

	seen        store.Roll    // by the last visit that succeeded
	term        time.Duration // as that left it
	roundTrip   time.Duration // the lesser of the last two, so that one stall does not count
	examinedAt  time.Time
	listedUntil time.Time      // zero once it has left
	known       []store.Member // others, as they were before any loss,
	knownAt     time.Time      // and when that was

	caughtUp   int64 // the last era in which it has reclaimed
	mayPutBack bool  // in the present one
	recheck    bool  // the leases are to be looked at, though nothing was lost
	stop       context.CancelFunc

	recoveryBegan time.Time // zero unless one is under way
	waiters       *waiters  // nil unless it has held up a caller
}

func (r *roll) behind() bool { return r.caughtUp != r.seen.Era }

func (r *roll) passEnds() time.Time {
	return r.seen.Sent.Add(min(passLife+redialTrips*r.roundTrip, mostPassLife))
}

func (r *roll) nextRequest(now time.Time) store.VisitRequest {
	m := r.member
	term := m.currentTerm(now)
	joins := term > 0 && (term > r.term || now.After(r.passEnds()))
	request := store.VisitRequest{
		Name: m.name, Term: term, Fence: m.fence.Load(), Last: r.seen, Reclaimed: !r.behind(),
		Shortest: shortest + redialTrips*r.roundTrip, Grace: m.grace,
		Thorough:  joins || r.seen.Eviction.Unsafe() || now.Sub(r.examinedAt) >= examineEvery,
		Replicate: joins && term > shortest, // any recovery outlasts a shorter one
	}
	for _, other := range r.known {
		if other.Left -= now.Sub(r.knownAt); other.Left > 0 && r.seen.Recovery != nil {
			request.Known = append(request.Known, other)
		}
	}
	if term > 0 {
		r.mayBeListed(now)
	}
	return request
}

// mayBeListed has the client visit until it has left, or until no recovery would wait for it any longer.
func (r *roll) mayBeListed(now time.Time) { r.listedUntil = now.Add(r.member.grace) }

// takeIn records how a visit ended. It says when the next is due, and whether there is to be one.
func (r *roll) takeIn(v *visit) (pause time.Duration, more bool) {
	m := r.member
	m.mu.Lock()
	defer m.mu.Unlock()
	defer r.announce()
	r.silent = false
	if r.err = v.err; v.err != nil {
		r.ended = r.sent
		r.releaseWaiters()
	} else {
		r.ended = v.serial
		r.noteFound(v)
	}

	switch {
	case m.closing:
		return 0, v.Term > 0
	case m.term == 0 && time.Now().After(r.listedUntil) && (v.err != nil || r.seen.Recovery == nil):
		return forever, true
	case v.err != nil && store.MayPass(v.err) && !errors.Is(v.err, store.ErrHalfMoved):
		return afterFailure, true
	case v.err == nil && r.seen.Recovery != nil && r.seen.Recovery.Least > 0:
		return min(beat, r.seen.Recovery.Least+time.Millisecond), true
	}
	return beat, true
}

// noteSilence has those who wait for a recovery try again, since that may have become an outage.
func (r *roll) noteSilence() {
	r.member.mu.Lock()
	defer r.member.mu.Unlock()
	r.silent = true
	r.releaseWaiters()
}

func (r *roll) noteFound(v *visit) {
	last := r.seen
	last.WithdrawPassBefore(v.found)
	r.seen, r.term = v.found, v.Term
	r.roundTrip = min(v.found.RoundTrip, cmp.Or(last.RoundTrip, v.found.RoundTrip))
	if v.Thorough {
		r.examinedAt = v.found.Sent
	}
	if v.Term == 0 && v.serial == r.sent {
		r.listedUntil = time.Time{}
	}
	if v.Term == 0 {
		r.known = nil
	} else if v.found.Recovery == nil {
		r.known = slices.DeleteFunc(v.found.Members, func(other store.Member) bool { return other.Name == v.Name })
		r.knownAt = time.Now()
	}

	var reclaims bool
	switch first := last.Era == 0; {
	case first && v.found.Recovery == nil:
		r.caughtUp = v.found.Era
	case !v.found.SameEra(last):
		// If a whole recovery has passed it by, others may have had its keys since.
		r.mayPutBack = first || v.found.Previous <= r.caughtUp
		r.caughtUp = min(r.caughtUp, v.found.Era-1) // another server's clock may be behind
		r.member.caughtUp.Store(new(time.Now()))
		r.releaseWaiters() // of a recovery that this one replaces
		reclaims = true
	case !r.behind():
		reclaims = r.recheck || v.found.Eviction.NeedsLedger() && !last.Eviction.NeedsLedger()
	}
	r.givePass()
	if reclaims {
		r.beginReclaiming()
	}
	r.noteRecovery(v.found.Recovery != nil)
	r.noteIfOverdue()
}

func (r *roll) permission() store.Permission {
	switch m := r.member; {
	case r.behind() && r.mayPutBack:
		return store.MayReclaim
	case r.behind() || r.seen.Recovery != nil || r.seen.Eviction.Unsafe() || r.term == 0 || r.term < m.term:
		return store.MayJudge
	}
	return store.MayGrant
}

func (r *roll) givePass() {
	if r.seen.Era == 0 {
		return
	}
	permission := r.permission()
	r.seen.GivePass(permission, r.passEnds())
	if permission == store.MayGrant && r.member.term > 0 {
		r.member.ready = true
	}
}

// beginReclaiming does so on a goroutine, so that visits go on meanwhile.
func (r *roll) beginReclaiming() {
	m := r.member
	r.stopReclaiming()
	ctx, cancel := context.WithCancel(m.ctx)
	r.stop, r.recheck = cancel, false
	m.running.Go(func() {
		defer cancel()
		for pause := afterFailure / 4; m.leases.Reclaim(ctx, r.home) != nil; pause = min(2*pause, beat) {
			if !signal(nil).wait(ctx, pause) {
				return
			}
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		if ctx.Err() == nil && r.behind() {
			r.caughtUp = r.seen.Era
			r.givePass()
			r.announce()
			r.poked.raise() // to answer
			m.leases.RepeatReleases()
		}
	})
}

func (r *roll) stopReclaiming() {
	if r.stop != nil {
		r.stop()
	}
}

func (r *roll) noteRecovery(underWay bool) {
	switch began := r.recoveryBegan; {
	case underWay && began.IsZero():
		r.recoveryBegan = time.Now()
		r.member.leases.RecoveryBegan()
	case !underWay && !began.IsZero():
		r.recoveryBegan = time.Time{}
		r.member.leases.RecoveryEnded(time.Since(began))
		r.releaseWaiters()
	}
}

func (r *roll) pause() *Pause {
	if r.waiters == nil {
		r.waiters = &waiters{over: make(chan struct{}), overdue: make(chan struct{})}
		r.noteIfOverdue()
	}
	p := &Pause{Over: r.waiters.over, Overdue: r.waiters.overdue, absent: r.absent()}
	p.Latest = func() *Pause {
		r.member.mu.Lock()
		defer r.member.mu.Unlock()
		if r.seen.Recovery == nil {
			return p
		}
		return r.pause()
	}
	return p
}

func (r *roll) absent() []store.Member {
	return slices.DeleteFunc(slices.Clone(r.seen.Recovery.Awaited), func(m store.Member) bool { return m.Name == r.member.name })
}

// noteIfOverdue allows a beat for the last members to answer.
func (r *roll) noteIfOverdue() {
	w, recovery := r.waiters, r.seen.Recovery
	if w != nil && !w.isOverdue && recovery != nil && recovery.Least <= -beat && len(r.absent()) > 0 {
		w.isOverdue = true
		close(w.overdue)
	}
}

// releaseWaiters has them try again.
func (r *roll) releaseWaiters() {
	if r.waiters != nil {
		close(r.waiters.over)
		r.waiters = nil
	}
}

// retire follows the last visit.
func (r *roll) retire() {
	r.stopReclaiming()
	r.noteRecovery(false)
	r.retired = true
	close(r.gone)
	r.announce()
}

func (r *roll) announce() {
	close(r.changed)
	r.changed = make(chan struct{})
}
