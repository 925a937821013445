package engine

import (
	"errors"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

const (
	// A key that passes from hand to hand is never free, so clients that stand in
	// no line would starve. Once in each period it is left to them, for a share of
	// the time.
	outsiderPeriod = 400 * time.Millisecond
	outsiderShare  = 64
	longestGap     = 250 * time.Millisecond
	handOverTime   = 200 * time.Microsecond
)

// Release ends the lease, and then frees each key that still has its token.
func (l *Lease) Release() error {
	first, underWay := l.endForRelease()
	if first {
		l.finishRelease(l.release())
	} else if underWay != nil {
		<-underWay
	}
	return l.releaseErr
}

// releaseSoon is for a lease from Acquire that ends by any means but Release.
func (l *Lease) releaseSoon() {
	l.client.releases.post(func() { _ = l.Release() }) // a later Release returns the result
}

func (l *Lease) release() error {
	gone, err := l.free(l.storeParts())
	switch {
	case l.lost != nil: // final, now that the lease has ended
		return l.lost
	case gone != "":
		err = keyGone(gone)
		l.reportLoss(err)
		return err
	}
	l.observe(Released, err)
	return err
}

// free releases parts, and names a key that was no longer ours. After an error
// it carries on in the background.
func (l *Lease) free(parts []store.Part) (gone string, err error) {
	receipt := l.client.receipts.issue()
	defer l.client.receipts.recycle(receipt)
	r := l.client.newRelease(store.Request{Verb: store.Release, Value: l.value, Receipt: receipt, Inline: firstStall, Caller: &l.caller}, parts, l.settings.TTL)
	if l.handed {
		r.request.Gap = outsidersGap(l.granted, time.Now())
	}
	if l.settings.MinHold > 0 {
		r.request.Retired, r.holdUntil = l.settings.newValue(), l.granted.Add(l.settings.MinHold)
	}
	r.pursue(nil, time.Now().Add(releasePatience), foregroundRounds)
	if gone = r.gone; !r.done() {
		err = unavailable(r.err)
		if gone == "" && !errors.Is(l.Err(), ErrLost) {
			l.client.warn("lease release failed; the keys are freed later, or run out", l.settings.Name, err)
		}
	}
	r.finishInBackground()
	return gone, err
}

// outsidersGap goes by the clock, so holders need not agree on whose turn it is.
func outsidersGap(granted, now time.Time) time.Duration {
	if granted.Add(-handOverTime).Truncate(outsiderPeriod).Equal(now.Truncate(outsiderPeriod)) {
		return 0
	}
	return min(max(now.Sub(granted), outsiderPeriod)/outsiderShare, longestGap)
}

// endForRelease ends the lease. Any caller but the first gets a channel to wait
// on, unless the release is over.
func (l *Lease) endForRelease() (first bool, underWay <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.releasing {
		if !l.released && l.releaseOver == nil {
			l.releaseOver = make(chan struct{})
		}
		return false, l.releaseOver
	}
	l.checkClockLocked()
	l.releasing = true
	for _, stop := range l.triggers {
		stop()
	}
	l.triggers = nil
	if !l.ended {
		l.endLocked(ErrReleased)
	}
	return true, nil
}

func (l *Lease) finishRelease(err error) {
	if l.queued {
		l.client.lobby.forget(l.Token())
	}
	l.client.endCall(l)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.released, l.releaseErr = true, err
	if l.releaseOver != nil {
		close(l.releaseOver)
	}
}
