package lease

import (
	"math/bits"
	"time"
)

const (
	// A DoSome with up to this many candidates tries them all at each poll.
	polledWhole = 1000

	// How many candidates a second the polls of a longer list cover. One command passes over a run
	// of plain keys in one slot. Any other key costs the server a command, or a script, of its own.
	cheapPollRate  = 1500
	costlyPollRate = 250
)

// A rota says which candidates each poll of a long list covers. It sweeps the list in strides,
// each time halfway between earlier sweeps, so it soon meets neighbours that were freed together.
type rota struct {
	rate       int
	strideBits int
	sweep      uint
	next       int       // an index into the candidates
	polled     time.Time // last
}

func newRota(candidates, rate int, firstSweep uint, now time.Time) *rota {
	smallestPoll := rate / 4
	r := &rota{rate: rate, strideBits: bits.Len(uint(candidates / smallestPoll)), polled: now}
	r.begin(firstSweep)
	return r
}

// begin reverses the sweep's number, so that a stride of 8 has the offsets 0, 4, 2, 6, 1 and so on.
func (r *rota) begin(sweep uint) {
	r.sweep, r.next = sweep, int(bits.Reverse(sweep)>>(bits.UintSize-r.strideBits))
}

// due returns the candidates whose turn has come. Their number goes by the time since
// the last poll, so a slow retry policy does not slow the round.
func (r *rota) due(candidates []string, now time.Time) []string {
	elapsed := max(now.Sub(r.polled), time.Second/4)
	r.polled = now
	due := make([]string, int(min(elapsed.Seconds()*float64(r.rate), float64(len(candidates)))))
	for i := range due {
		for r.next >= len(candidates) {
			r.begin(r.sweep + 1)
		}
		due[i] = candidates[r.next]
		r.next += 1 << r.strideBits
	}
	return due
}
