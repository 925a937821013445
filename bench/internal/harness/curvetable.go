package harness

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

var loadColumns = []column{
	{figure: Issued, heading: "issued/s", format: whole, note: "calls that really began; like all but the last three columns, over the second half of the run"},
	{figure: lateP99, heading: "late", format: seconds, note: "the p99 of how long after it was due a call began; if it is large, this machine could not keep up"},
	{figure: Grants, heading: "grants/s", format: whole},
	{figure: serverCPU, heading: "cpu", format: seconds, note: "the server's CPU time per grant, with what it spent on calls that gave up"},
	{figure: commands, heading: "commands", format: number, note: "per grant, with those inside scripts"},
	{figure: serverBusy, heading: "busy", format: wholePercent, note: "the share of a core that all primaries used"},
	{figure: waitP50, heading: "p50", format: seconds},
	{figure: WaitP99, heading: "p99", format: seconds, note: "a wait ends with a grant, or with giving up"},
	{figure: bystanderP50, heading: "free p50", format: seconds, note: "how long a bystander on one of the same clients took to get a free key"},
	{figure: bystanderWorst, heading: "free worst", format: seconds},
	{figure: LeasesLost, heading: "lost", format: whole, note: "leases lost in the worst run, among the load's own and one for each client with a TTL of " + bystanderTTL.String()},
}

func whole(v float64) string { return fmt.Sprintf("%.0f", v) }

func times(v float64) string { return fmt.Sprintf("%.1fx", v) }

func wholePercent(v float64) string { return whole(100*v) + "%" }

func (p Point) cell(figure Figure, format func(float64) string) string {
	stat, ok := p.Figures[figure]
	switch {
	case !ok:
		return "-"
	case figure == LeasesLost: // a median would hide a loss
		return format(stat.Max)
	}
	return format(stat.Median)
}

// over shows one of p's figures as a multiple of base's.
func (p Point) over(base Point, figure Figure, format func(float64) string) string {
	below := base.Figures[figure].Median
	if below == 0 {
		return "-"
	}
	return p.cell(figure, func(v float64) string { return format(v / below) })
}

func (c Curve) printTable(out io.Writer) {
	w := c.Points[0].workload
	fmt.Fprintf(out, "\n%s: %s, on %s, wait at most %v, for %v\n", c.Name, c.Description, count(w.Clients, "client"), w.Wait, w.Duration)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(offered, ofPeak string, cell func(column) string) {
		fmt.Fprintf(table, "  %s", offered)
		for _, col := range loadColumns {
			fmt.Fprintf(table, "\t%s", cell(col))
			if col.figure == Grants {
				fmt.Fprintf(table, "\t%s", ofPeak)
			}
		}
		fmt.Fprintln(table)
	}
	row("offered/s", "of peak", func(col column) string { return col.heading })
	for _, p := range c.Points {
		offered, ofPeak := number(p.Offered), p.over(c.Peak(), Grants, wholePercent)
		if p.Tenfold {
			offered, ofPeak = offered+" (10x)", "-"
		}
		row(offered, ofPeak, func(col column) string { return p.cell(col.figure, col.format) })
	}
	table.Flush()
}

func printLoadLegend(out io.Writer) {
	for _, col := range loadColumns {
		if col.note != "" {
			fmt.Fprintf(out, "%s: %s\n", col.heading, col.note)
		}
	}
	fmt.Fprintln(out, "(10x): ten times the holders, who hold ten times as long")
}

// printLoadSummary prints a table in Markdown, with a row for each curve that has several points.
func printLoadSummary(out io.Writer, curves []Curve) {
	if len(curves[0].Points) == 1 {
		return
	}
	fmt.Fprint(out, "\n| Calls | On | Peak, grants/s | Overload, arrivals/s | Grants, of the peak | Server CPU a grant | In overload | At ten times the size | Leases lost |\n"+
		"|---|---|---|---|---|---|---|---|---|\n")
	for _, c := range curves {
		fmt.Fprintf(out, "| %s |\n", strings.Join(c.summary(), " | "))
	}
}

// summary compares costs with those at the second rate, which is near capacity, unless that is the last.
func (c Curve) summary() []string {
	usual := c.Usual()
	base, overload := usual[min(1, len(usual)-2)], usual[len(usual)-1]
	larger, lost := "-", 0.0
	for _, p := range c.Points {
		lost += p.Figures[LeasesLost].Max
		if p.Tenfold {
			larger = p.over(base, serverCPU, times)
		}
	}
	return []string{
		c.Name, c.Topology(), c.Peak().cell(Grants, whole), overload.cell(Issued, whole), overload.over(c.Peak(), Grants, wholePercent),
		base.cell(serverCPU, seconds), overload.over(base, serverCPU, times), larger, whole(lost),
	}
}
