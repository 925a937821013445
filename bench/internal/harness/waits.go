package harness

import (
	"math"
	"slices"
	"sync/atomic"
	"time"
)

// bucketGrowth is the logarithm of the ratio between neighbouring buckets: 1%.
const bucketGrowth = 0.01

// waits is a histogram of fixed size, so that a fast contender's records do not
// grow the heap and change how often the collector runs.
type waits struct {
	buckets [4400]atomic.Int64 // enough for any Duration
	worst   atomic.Int64
}

func (w *waits) add(d time.Duration) {
	w.buckets[int(math.Log(float64(max(d, 1)))/bucketGrowth)].Add(1)
	for worst := w.worst.Load(); int64(d) > worst && !w.worst.CompareAndSwap(worst, int64(d)); {
		worst = w.worst.Load()
	}
}

func (w *waits) middle(bucket int) time.Duration {
	return time.Duration(min(math.Exp((float64(bucket)+0.5)*bucketGrowth), float64(w.worst.Load())))
}

func (w *waits) count() (n int64) {
	for i := range w.buckets {
		n += w.buckets[i].Load()
	}
	return n
}

// quantile returns the wait that the given share of all waits does not exceed.
func (w *waits) quantile(share float64) time.Duration {
	rank := int64(math.Ceil(share * float64(w.count())))
	for i := range w.buckets {
		if rank -= w.buckets[i].Load(); rank <= 0 {
			return w.middle(i)
		}
	}
	return 0
}

// histogramEdges divide the bars of the histogram that is shown.
var histogramEdges = [...]time.Duration{ms / 10, 3 * ms / 10, ms, 3 * ms, 10 * ms, 30 * ms, 100 * ms, 300 * ms, second, 3 * second}

type histogram [len(histogramEdges) + 1]int64

func (w *waits) histogram() (h histogram) {
	for i := range w.buckets {
		bar, _ := slices.BinarySearch(histogramEdges[:], w.middle(i))
		h[bar] += w.buckets[i].Load()
	}
	return h
}
