package harness

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	minRate, maxRate = 0.01, 100_000
	maxSkew          = 3
	maxWait          = time.Hour

	// normalP99 is the 99th percentile of the standard normal distribution.
	normalP99 = 2.3263

	// redraws bounds the search for a key that a batch does not have yet.
	redraws = 16
)

// Traffic is the part of a Workload that only an open loop has.
type Traffic struct {
	Rate    float64       `json:"requests_per_second,omitzero"`
	Skew    float64       `json:"skew,omitzero"` // key n is drawn in proportion to 1/n^Skew
	Wait    time.Duration `json:"wait_limit_ns,omitzero"`
	HoldP99 time.Duration `json:"hold_p99_ns,omitzero"` // if set, holds are log-normal around Hold

	writeEvery int // if set, one request in this many is a writer's, at random
}

func (w Workload) validateTraffic() error {
	switch {
	case !(w.Rate >= minRate && w.Rate <= maxRate): // also true for NaN
		return fmt.Errorf("-rate must be from %v to %d", minRate, maxRate)
	case !(w.Skew >= 0 && w.Skew <= maxSkew):
		return fmt.Errorf("-skew must be from 0 to %d", maxSkew)
	case w.Wait < ms || w.Wait > maxWait:
		return errors.New("-wait must be from 1ms to 1h")
	case w.Keys < 1:
		return errors.New("-keys must be 1 or more")
	case w.Hold.Max > maxWait || w.HoldP99 > maxWait:
		return errors.New("-hold and -hold-p99 must be at most 1h")
	case w.HoldP99 != 0 && (w.Hold.Min != w.Hold.Max || w.Hold.Min == 0 || w.HoldP99 < w.Hold.Min):
		return errors.New("-hold-p99 needs -hold to be the median: one time, above 0 and not above -hold-p99")
	case w.HoldP99 > 1000*w.Hold.Min:
		return errors.New("-hold-p99 must be at most 1000 times -hold")
	}
	return nil
}

func (w Workload) describeTraffic() string {
	keys, hold := fmt.Sprintf("%d of %s", w.Batch, count(w.Keys, "key")), w.Hold.String()
	if w.Skew > 0 {
		keys += fmt.Sprintf(" with skew %v", w.Skew)
	}
	if w.HoldP99 > 0 {
		hold += fmt.Sprintf(" (p99 %v)", w.HoldP99)
	}
	return fmt.Sprintf("%v requests a second on %s, %s, hold %s, wait at most %v, for %v", w.Rate, count(w.Clients, "client"), keys, hold, w.Wait, w.Duration)
}

// holdSigma is the standard deviation of the logarithm of a hold.
func (w Workload) holdSigma() float64 {
	if w.HoldP99 == 0 {
		return 0
	}
	return math.Log(float64(w.HoldP99)/float64(w.Hold.Min)) / normalP99
}

func (w Workload) meanHold() time.Duration {
	return time.Duration(float64(w.Hold.Min+w.Hold.Max) / 2 * math.Exp(w.holdSigma()*w.holdSigma()/2))
}

// settlingTime is the shortest run in which lines can grow to the wait limit,
// and in which there are enough requests for a p99.
func (w Workload) settlingTime() time.Duration {
	enoughRequests := time.Duration(200 / w.Rate * float64(second))
	return max(2*second, 3*w.Wait, 20*w.meanHold(), enoughRequests).Round(second / 10)
}

// demand returns the share of all time for which the hottest key is asked to be held.
func (w Workload) demand() float64 {
	share := float64(w.Batch) / float64(w.Keys)
	if w.Skew > 0 { // a batch has no key twice, which leaves no simple formula
		source, draws, hits := w.requests(0), min(max(1_000_000/w.Batch, 5), 100_000), 0
		for range draws {
			if source.batch()[0] == 0 {
				hits++
			}
		}
		share = float64(hits) / float64(draws)
	}
	return w.Rate * share * w.meanHold().Seconds()
}

// A request is one caller of an open loop.
type request struct {
	at     time.Duration // since the run began
	keys   []int         // in order
	hold   time.Duration
	writes bool
}

// A requestSource gives the same requests for the same seed, whatever becomes of them.
type requestSource struct {
	Workload
	random  *rand.Rand
	weights []float64 // of each key and all before it
	clock   time.Duration
}

func (w Workload) requests(seed uint64) *requestSource {
	s := &requestSource{Workload: w, random: rand.New(rand.NewPCG(seed, 0)), weights: make([]float64, w.Keys)}
	var sum float64
	for key := range s.weights {
		sum += math.Pow(float64(key+1), -w.Skew)
		s.weights[key] = sum
	}
	return s
}

// next draws arrivals that are independent of each other, so they come in bursts.
func (s *requestSource) next() request {
	s.clock += time.Duration(s.random.ExpFloat64() / s.Rate * float64(second))
	hold := float64(s.Hold.draw(s.random)) * math.Exp(s.holdSigma()*s.random.NormFloat64())
	r := request{at: s.clock, keys: s.batch(), hold: time.Duration(hold)}
	if s.writeEvery > 0 && s.random.IntN(s.writeEvery) == 0 {
		r.writes, r.hold = true, starvedHold
	}
	return r
}

// batch settles for the hottest key that is left when the draws keep repeating.
func (s *requestSource) batch() []int {
	keys, drawn, hottestLeft := make([]int, s.Batch), make(map[int]bool, s.Batch), 0
	for i := range keys {
		key := s.key()
		for try := 0; drawn[key] && try < redraws; try++ {
			key = s.key()
		}
		for ; drawn[key]; hottestLeft++ {
			key = hottestLeft
		}
		drawn[key], keys[i] = true, key
	}
	slices.Sort(keys)
	return keys
}

func (s *requestSource) key() int {
	key, _ := slices.BinarySearch(s.weights, s.random.Float64()*s.weights[s.Keys-1])
	return key
}
