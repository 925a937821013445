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
	for _, input := range []string{"", "hot: 64 workers", "{}"} {
		if drawChart(strings.NewReader(input), io.Discard) == nil {
			t.Errorf("%q was drawn", input)
		}
	}
}
