// Chart draws the JSON report of the peers benchmark, or of bench -load, as SVG.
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
	lineHeight              vg.Length = 13
)

const maxReport = 64 << 20

func main() {
	log.SetFlags(0)
	if len(os.Args) > 1 {
		log.Fatal("usage: chart < report.json > chart.svg")
	}
	if err := drawChart(os.Stdin, os.Stdout); err != nil {
		log.Fatal("chart: ", err)
	}
}

func readReport(in io.Reader) (report harness.Report, err error) {
	text, err := io.ReadAll(io.LimitReader(in, maxReport+1))
	if err != nil {
		return report, err
	}
	if len(text) > maxReport {
		return report, fmt.Errorf("a report may have at most %d MiB", maxReport>>20)
	}
	if err := json.Unmarshal(text, &report); err != nil {
		return report, fmt.Errorf("the input is not the output of peers -json or bench -load -json: %w", err)
	}
	return report, nil
}

func drawChart(in io.Reader, out io.Writer) error {
	report, err := readReport(in)
	if err != nil {
		return err
	}
	if plots := loadPanels(report.Curves); len(plots) > 0 {
		return drawSheet(out, report, plots, loadPanelHeight, loadCaption)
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
	return drawSheet(out, report, plots, panelHeight)
}

// drawSheet lays the panels out, above the notes and a line on how they were measured.
func drawSheet(out io.Writer, report harness.Report, plots []*plot.Plot, height vg.Length, notes ...string) error {
	footer := captionHeight + lineHeight*vg.Length(len(notes))
	tiles := draw.Tiles{
		Cols: min(len(plots), panelsPerRow), Rows: (len(plots) + panelsPerRow - 1) / panelsPerRow,
		PadX: margin, PadY: margin, PadTop: margin, PadLeft: margin, PadRight: margin, PadBottom: margin + footer,
	}
	svg := vgsvg.New(panelWidth*panelsPerRow, height*vg.Length(tiles.Rows)+footer)
	canvas := draw.New(svg)
	canvas.SetColor(paper) // a transparent chart is unreadable on a dark page
	canvas.Fill(canvas.Path())
	for i, p := range plots {
		p.Draw(tiles.At(canvas, i%tiles.Cols, i/tiles.Cols))
	}
	for i, line := range append(notes, caption(report)) {
		canvas.FillText(textStyle(9), vg.Point{X: margin, Y: margin + 4 + lineHeight*vg.Length(len(notes)-i)}, line)
	}
	_, err := svg.WriteTo(out)
	return err
}

func caption(report harness.Report) string {
	text := fmt.Sprintf("%s; %s.", report.Server, report.Machine)
	if report.Runs > 1 {
		text += fmt.Sprintf(" Medians of %d runs; lines span the range.", report.Runs)
	}
	if report.RTT > 0 {
		text += fmt.Sprintf(" %v added to each round trip.", report.RTT)
	}
	return text
}
