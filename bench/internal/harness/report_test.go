package harness

import (
	"maps"
	"math"
	"strings"
	"testing"
	"time"
)

func TestQuantilesAreWithinOnePercent(t *testing.T) {
	var w waits
	for i := range 1000 {
		w.add(time.Duration(i+1) * ms)
	}
	for share, want := range map[float64]time.Duration{0.5: 500 * ms, 0.99: 990 * ms, 1: second} {
		if got := w.quantile(share); math.Abs(float64(got-want)) > float64(want)/100 || got > second {
			t.Errorf("quantile %v is %v, want %v", share, got, want)
		}
	}
}

func TestHistogramShowsRareWaits(t *testing.T) {
	var w waits
	for range 1000 {
		w.add(5 * ms)
	}
	w.add(0)
	w.add(math.MaxInt64)
	if h := w.histogram(); h.bars() != "▁···█·····▁" {
		t.Errorf("got %v, drawn as %s", h, h.bars())
	}
}

func TestEachFigureIsComparedWithItsOwnBestPeer(t *testing.T) {
	result := func(name string, p99 float64, grants ...float64) Result {
		r := Result{Name: name, Peer: name != "ours"}
		var samples []sample
		for _, g := range grants {
			samples = append(samples, sample{values: map[Figure]float64{Grants: g, WaitP99: p99, gaveUpOf: 0}})
		}
		r.summarize(samples)
		return r
	}
	c := Comparison{Results: []Result{result("ours", 1, 900, 50, 100), result("fast", 8, 100, 300), result("even", 4, 20)}}
	c.addRatios()
	want := map[Figure]Ratio{Grants: {"fast", 0.5}, WaitP99: {"even", 4}}
	if got := c.Results[0].Ratios; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	var table strings.Builder
	c.printTable(&table, true)
	for _, text := range []string{"100 ±425%", "200* ±50%", "4s*", "0.500x", "4x"} {
		if !strings.Contains(table.String(), text) {
			t.Errorf("%q is missing from:%s", text, &table)
		}
	}
}
