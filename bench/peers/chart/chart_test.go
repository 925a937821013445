package main

import (
	"encoding/xml"
	"io"
	"strings"
	"testing"
)

func TestChartShowsEveryContenderAndItsMedian(t *testing.T) {
	const report = `{"server": "Redis <7>", "runs": 3, "workloads": [{"name": "hot", "results": [
		{"name": "leasehold", "figures": {"grants_per_second": {"median": 412, "min": 400, "max": 420},
			"wait_p99_seconds": {"median": 0, "min": 0, "max": 0}}},
		{"name": "other", "peer": true, "figures": {"grants_per_second": {"median": 377, "min": 370, "max": 390}}},
		{"name": "absent", "peer": true, "failure": "no"}]}]}`
	var out strings.Builder
	if err := drawChart(strings.NewReader(report), &out); err != nil {
		t.Fatal(err)
	}
	svg := out.String()
	if err := xml.Unmarshal([]byte(svg), new(struct{})); err != nil {
		t.Error(err)
	}
	for text, want := range map[string]bool{">leasehold<": true, ">412<": true, ">other<": true, ">377<": true, "absent": false, "NaN": false} {
		if strings.Contains(svg, text) != want {
			t.Errorf("the chart has %q: %v, want %v", text, !want, want)
		}
	}
}

func TestChartRefusesOtherInput(t *testing.T) {
	for _, input := range []string{"", "hot: 64 workers", "{}", `{"curves": [{"name": "keys"}]}`} {
		if drawChart(strings.NewReader(input), io.Discard) == nil {
			t.Errorf("%q was drawn", input)
		}
	}
}

type endlessBlanks struct{}

func (endlessBlanks) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = ' '
	}
	return len(p), nil
}

func TestChartRefusesEndlessInput(t *testing.T) {
	if err := drawChart(endlessBlanks{}, io.Discard); err == nil || !strings.Contains(err.Error(), "64 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestLoadChartHasAPanelForEachKindAndShowsLosses(t *testing.T) {
	const point = `{"offered_per_second": 1500, "figures": {"issued_per_second": {"median": 1490}, "grants_per_second": {"median": 300, "max": 310}}}`
	const report = `{"runs": 1, "curves": [
		{"name": "batches", "description": "5 of 50", "points": [` + point + `,
			{"offered_per_second": 90000, "tenfold": true}]},
		{"name": "permits", "description": "100", "points": [{"offered_per_second": 3000, "figures": {"leases_lost": {"max": 3}}}]},
		{"name": "batches", "cluster": true, "points": [` + point + `]},
		{"name": "tagged", "cluster": true, "points": [` + point + `]}]}`
	var out strings.Builder
	if err := drawChart(strings.NewReader(report), &out); err != nil {
		t.Fatal(err)
	}
	svg := out.String()
	if err := xml.Unmarshal([]byte(svg), new(struct{})); err != nil {
		t.Error(err)
	}
	for text, want := range map[string]int{
		">batches: 5 of 50<": 1, ">permits: 100<": 1, ">tagged": 0, ">one server<": 2, ">cluster<": 1, ">cluster, one slot<": 1,
		">1500<": 1, ">80000<": 0, " lost<": 1, ">3 lost<": 1, "NaN": 0,
	} {
		if got := strings.Count(svg, text); got != want {
			t.Errorf("the chart has %q %d times, want %d", text, got, want)
		}
	}
}
