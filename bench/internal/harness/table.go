package harness

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/leasehold/leasehold/internal/excerpt"
)

func (r Report) printHeading(out io.Writer) {
	fmt.Fprintf(out, "%s; %s", r.Server, r.Machine)
	if r.RTT > 0 {
		fmt.Fprintf(out, "; %v added to each round trip", r.RTT)
	}
	if r.Runs > 1 {
		fmt.Fprintf(out, "; medians of %d runs, ± half their range", r.Runs)
	}
	fmt.Fprintln(out)
}

func (c Comparison) has(figure Figure) bool {
	return slices.ContainsFunc(c.Results, func(r Result) bool {
		_, ok := r.Figures[figure]
		return ok
	})
}

func (c Comparison) printTable(out io.Writer, withSpread bool) {
	fmt.Fprintf(out, "\n%s: %s\n", c.Name, c.Describe())
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(name string, cell func(column) string, last string) {
		fmt.Fprintf(table, "  %s", name)
		for _, col := range columns {
			if c.has(col.figure) {
				fmt.Fprintf(table, "\t%s", cell(col))
			}
		}
		if last != "" && c.has(waitP50) {
			fmt.Fprintf(table, "\t%s", last)
		} else {
			fmt.Fprint(table, "\t")
		}
		fmt.Fprintln(table)
	}
	row("", func(col column) string { return col.heading }, "waits")
	for _, r := range c.Results {
		if r.Failure == "" {
			row(r.Name, func(col column) string { return c.cell(r, col, withSpread) }, r.Histogram.bars())
		}
		if len(r.Ratios) > 0 {
			row("  vs best peer", func(col column) string {
				if ratio, ok := r.Ratios[col.figure]; ok {
					return number(ratio.Times) + "x"
				}
				return "-"
			}, "")
		}
	}
	table.Flush()
	for _, r := range c.Results {
		if r.Failure != "" {
			fmt.Fprintf(out, "  %s has no figures: %q\n", r.Name, excerpt.Of(r.Failure))
		}
	}
}

func (c Comparison) cell(r Result, col column, withSpread bool) string {
	stat, ok := r.Figures[col.figure]
	if !ok {
		return "-"
	}
	text := col.format(stat.Median)
	if best, found := c.bestPeer(col); found && best.Name == r.Name && stat.Median > 0 {
		text += "*"
	}
	if withSpread && col.spread && stat.Median > 0 {
		text += fmt.Sprintf(" ±%.0f%%", 50*(stat.Max-stat.Min)/stat.Median)
	}
	return text
}

// bars draws the histogram. Any wait at all gets the lowest bar, so a tail shows.
func (h histogram) bars() string {
	heights := []rune("·▁▂▃▄▅▆▇█")
	tallest := max(slices.Max(h[:]), 1)
	var bars strings.Builder
	for _, n := range h {
		bars.WriteRune(heights[(n*int64(len(heights)-1)+tallest-1)/tallest])
	}
	return bars.String()
}

func (r Report) printLegend(out io.Writer, withPeers bool) {
	fmt.Fprintln(out)
	shown := func(figure Figure) bool {
		return slices.ContainsFunc(r.Workloads, func(c Comparison) bool { return c.has(figure) })
	}
	for _, col := range columns {
		if col.note != "" && shown(col.figure) {
			fmt.Fprintf(out, "%s: %s\n", col.heading, col.note)
		}
	}
	if shown(waitP50) {
		fmt.Fprintf(out, "waits: bars divided at %s\n", strings.Trim(fmt.Sprint(histogramEdges), "[]"))
	}
	if withPeers && shown(writes) {
		fmt.Fprintln(out, "(exclusive): the peer has no read lock, so readers take its plain lock")
	}
	if withPeers && shown(ofLimit) {
		fmt.Fprintln(out, "(N keys): the peer has no semaphore, so workers try one key for each permit in turn, and then pause")
	}
	if withPeers {
		fmt.Fprintln(out, "*: the best peer for that figure; above 1x, Leasehold is better")
	}
}
