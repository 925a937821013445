package lease

import "time"

const (
	// A DoSome with up to this many candidates tries them all at each poll.
	polledWhole = 1000

	// How many candidates a second the polls of a longer list cover. One command passes over a run
	// of plain keys in one slot. Any other key costs the server a command, or a script, of its own.
	cheapPollRate  = 2000
	costlyPollRate = 250
)

// A rota says which candidates each poll of a long list covers. It goes through the list in
// strides, so that every poll meets a batch of neighbours that were freed together.
type rota struct {
	rate   int
	stride int
	next   int       // an index into the candidates
	polled time.Time // last
}

func newRota(candidates, rate, start int, now time.Time) *rota {
	least := rate / 4
	return &rota{rate: rate, stride: (candidates + least - 1) / least, next: start, polled: now}
}

// due returns the candidates whose turn has come. Their number goes by the time since
// the last poll, so a slow retry policy does not slow the round.
func (r *rota) due(candidates []string, now time.Time) []string {
	elapsed := max(now.Sub(r.polled), time.Second/4)
	r.polled = now
	due := make([]string, int(min(elapsed.Seconds()*float64(r.rate), float64(len(candidates)))))
	for i := range due {
		for r.next >= len(candidates) {
			r.next = (r.next + 1) % r.stride
		}
		due[i] = candidates[r.next]
		r.next += r.stride
	}
	return due
}
