// Chart draws the JSON report of the peers benchmark as SVG.
//
//	go run ./chart < report.json > chart.svg
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/leasehold/leasehold/bench/internal/harness"
)

// panels are drawn in this order, if the report has their workload.
var panels = []struct {
	workload string
	figure   harness.Figure
	title    string
}{
	{"hot", harness.Grants, "grants a second (more is better)"},
	{"overlap", harness.Grants, "grants a second (more is better)"},
	{"share", harness.Rows, "rows a second (more is better)"},
	{"hot", harness.WaitP99, "p99 wait (less is better)"},
	{"overlap", harness.WaitP99, "p99 wait (less is better)"},
	{"starve", harness.WaitWorst, "worst wait (less is better)"},
	{"parallel", harness.Grants, "cycles a second (more is better)"},
	{"batch", harness.Grants, "cycles a second (more is better)"},
	{"solo", harness.Grants, "cycles a second (more is better)"},
}

const (
	panelsPerRow                      = 3
	panelWidth, panelHeight           = 270, 150
	margin, captionHeight   vg.Length = 12, 22
)

func main() {
	log.SetFlags(0)
	if len(os.Args) > 1 {
		log.Fatal("usage: chart < report.json > chart.svg")
	}
	if err := drawChart(os.Stdin, os.Stdout); err != nil {
		log.Fatal("chart: ", err)
	}
}

func drawChart(in io.Reader, out io.Writer) error {
	var report harness.Report
	if err := json.NewDecoder(in).Decode(&report); err != nil {
		return fmt.Errorf("the input is not the output of peers -json: %w", err)
	}
	var plots []*plot.Plot
	for _, panel := range panels {
		for _, c := range report.Workloads {
			if c.Name == panel.workload {
				plots = append(plots, newPanel(c, panel.figure, panel.title))
			}
		}
	}
	if len(plots) == 0 {
		return errors.New("the report has no workload that the chart shows")
	}

	tiles := draw.Tiles{
		Cols: min(len(plots), panelsPerRow), Rows: (len(plots) + panelsPerRow - 1) / panelsPerRow,
		PadX: margin, PadY: margin, PadTop: margin, PadLeft: margin, PadRight: margin, PadBottom: margin + captionHeight,
	}
	svg := vgsvg.New(panelWidth*panelsPerRow, panelHeight*vg.Length(tiles.Rows)+captionHeight)
	canvas := draw.New(svg)
	canvas.SetColor(paper) // a transparent chart is unreadable on a dark page
	canvas.Fill(canvas.Path())
	for i, p := range plots {
		p.Draw(tiles.At(canvas, i%tiles.Cols, i/tiles.Cols))
	}
	caption := fmt.Sprintf("%s; %s. Medians of %d runs; lines span the range.", report.Server, report.Machine, report.Runs)
	if report.RTT > 0 {
		caption += fmt.Sprintf(" %v added to each round trip.", report.RTT)
	}
	canvas.FillText(textStyle(9), vg.Point{X: margin, Y: margin + 4}, caption)
	_, err := svg.WriteTo(out)
	return err
}
