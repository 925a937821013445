package harness

import (
	"cmp"
	"fmt"
)

const (
	// At three times capacity, a line is full after one and a half wait limits. That is half of a run.
	waitsInARun = 3

	// tenfold is the scale of the point that shows how cost grows with size.
	tenfold = 10
)

// A load is a kind of call, and the rates at which -load offers it. Its capacity is
// set by its holds. The second rate is near that, and the last is three times it or more.
type load struct {
	Workload
	rates []float64
}

func loads() []load {
	all := []load{
		{Workload{Name: "keys", kind: arriving, Keys: 10, Batch: 1, Hold: exactly(20 * ms)}, []float64{200, 400, 750, 1500}},
		{Workload{Name: "batches", kind: arriving, Keys: 50, Batch: 5, Hold: exactly(10 * ms)}, []float64{150, 300, 750, 1500}},
		{Workload{Name: "tagged", kind: arriving, Keys: 50, Batch: 5, Hold: exactly(10 * ms), hashTag: "{tag}"}, []float64{150, 300, 750, 1500}},
		{Workload{Name: "readers", kind: reading, Keys: 1, Batch: 1, Hold: exactly(10 * ms), Traffic: Traffic{writeEvery: 10}}, []float64{300, 600, 1200, 3000}},
		{Workload{Name: "permits", kind: limiting, Keys: 1, Batch: 1, Permits: 100, Hold: exactly(100 * ms)}, []float64{450, 900, 1500, 3000}},
		{Workload{Name: "some", kind: sharing, Keys: 20, Batch: 1, Hold: exactly(40 * ms)}, []float64{200, 400, 750, 1500}},
		// Its calls wait long enough to search for deadlocks, which begins after a second.
		{Workload{Name: "nested", kind: nesting, Keys: 10, Batch: 1, Hold: exactly(20 * ms), Traffic: Traffic{Wait: 1500 * ms}}, []float64{200, 400, 750, 1500}},
	}
	for i := range all {
		w := &all[i].Workload
		w.Clients, w.Workers, w.TTL = 4, maxWorkers, defaultTTL
		w.Wait = cmp.Or(w.Wait, second)
	}
	return all
}

// scaled has n times the holders, who hold n times as long, so its capacity stays about the same.
func (w Workload) scaled(n int) Workload {
	switch w.kind {
	case reading:
		w.writeEvery *= n
	case limiting:
		w.Permits *= n
	default:
		w.Keys *= n
	}
	w.Hold = w.Hold.times(n)
	return w
}

func (w Workload) describeLoad() string {
	calls := fmt.Sprintf("%d of %s", w.Batch, count(w.Keys, "key"))
	if w.Keys == 1 {
		calls = "one key"
	}
	switch {
	case w.hashTag != "":
		calls += " in one slot"
	case w.kind == reading:
		calls += fmt.Sprintf(", 1 call in %d writes", w.writeEvery)
	case w.kind == limiting:
		calls += " with " + count(w.Permits, "permit")
	case w.kind == sharing:
		calls = "DoSome for " + calls
	case w.kind == nesting:
		calls += " inside another lease"
	}
	return fmt.Sprintf("%s, hold %v", calls, w.Hold)
}
