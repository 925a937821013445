package main

import (
	"fmt"
	"image/color"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/leasehold/leasehold/bench/internal/harness"
)

const (
	loadPanelHeight vg.Length = 200
	loadCaption               = "Grants a second (up) against arrivals a second (across). On the grey line every call is granted. A dotted line is 80% of a peak."

	floorOfPeak = 0.8

	legendHeight, tickWidth, tickHeight vg.Length = 14, 28, 14
	legendPitch, dotRadius              vg.Length = 76, 2
)

var (
	clusterColor = color.RGBA{R: 0xd9, G: 0x73, B: 0x0d, A: 0xff}
	gridColor    = color.Gray{Y: 0xe8}
)

// loadPanels gives each kind of call a panel, in the order of the report.
// Batches in one slot join the other batches, for comparison.
func loadPanels(all []harness.Curve) (plots []*plot.Plot) {
	var panels []curves
	for _, c := range all {
		if len(c.Usual()) == 0 {
			continue
		}
		name, line := c.Name, series{Curve: c, label: c.Topology(), color: ourColor}
		if c.Cluster {
			line.color = clusterColor
		}
		if name == "tagged" {
			name, line.label, line.dashes = "batches", line.label+", one slot", []vg.Length{4, 2}
		}
		i := slices.IndexFunc(panels, func(p curves) bool { return p.name == name })
		if i < 0 {
			i, panels = len(panels), append(panels, curves{name: name})
		}
		panels[i].lines = append(panels[i].lines, line)
	}
	for _, panel := range panels {
		p := plot.New()
		p.HideAxes()
		p.Add(panel)
		plots = append(plots, p)
	}
	return plots
}

// A series is one line of a panel.
type series struct {
	harness.Curve
	label  string
	color  color.Color
	dashes []vg.Length
}

func (s series) style() draw.LineStyle {
	return draw.LineStyle{Color: s.color, Width: 1.5, Dashes: s.dashes}
}

// curves plots grants against arrivals, on linear scales from zero.
type curves struct {
	name  string
	lines []series
}

func (p curves) Plot(c draw.Canvas, _ *plot.Plot) {
	c.FillText(textStyle(10), vg.Point{X: c.Min.X, Y: c.Max.Y - titleHeight/2}, p.name+": "+p.lines[0].Description)
	c.Max.Y -= titleHeight
	for i, s := range p.lines {
		x, y := c.Min.X+legendPitch*vg.Length(i), c.Max.Y-gap
		c.StrokeLine2(s.style(), x, y, x+2*gap, y)
		c.FillText(textStyle(9), vg.Point{X: x + 3*gap, Y: y}, s.label)
	}

	f := frame{Canvas: draw.Crop(c, tickWidth, -tickWidth/2, tickHeight, -legendHeight-gap)}
	for _, s := range p.lines {
		for _, point := range s.Usual() {
			f.arrivals = max(f.arrivals, point.Figures[harness.Issued].Median, point.Offered)
			f.grants = max(f.grants, point.Figures[harness.Grants].Max)
		}
	}
	f.arrivals, f.grants = max(f.arrivals, 1), max(1.1*f.grants, 1)
	f.drawGrid()
	for _, s := range p.lines {
		f.drawSeries(s)
	}
}

// A frame is the part of a panel between the axes.
type frame struct {
	draw.Canvas
	arrivals, grants float64 // at its right and top edges
}

func (f frame) at(arrivals, grants float64) vg.Point {
	return vg.Point{X: f.X(arrivals / f.arrivals), Y: f.Y(grants / f.grants)}
}

func (f frame) stroke(style draw.LineStyle, points ...vg.Point) { f.StrokeLines(style, points) }

func (f frame) drawGrid() {
	grid, label := draw.LineStyle{Color: gridColor, Width: 0.7}, textStyle(8)
	label.XAlign = draw.XRight
	for _, grants := range ticks(f.grants) {
		f.stroke(grid, f.at(0, grants), f.at(f.arrivals, grants))
		f.FillText(label, f.at(0, grants).Sub(vg.Point{X: gap}), harness.Grants.Format(grants))
	}
	label.XAlign = draw.XCenter
	for _, arrivals := range ticks(f.arrivals) {
		f.stroke(grid, f.at(arrivals, 0), f.at(arrivals, f.grants))
		f.FillText(label, f.at(arrivals, 0).Sub(vg.Point{Y: 2 * gap}), harness.Issued.Format(arrivals))
	}
	all := min(f.arrivals, f.grants)
	f.stroke(draw.LineStyle{Color: peerColor, Width: 1}, f.at(0, 0), f.at(all, all))
}

// drawSeries places each point at the arrivals that were really issued.
func (f frame) drawSeries(s series) {
	var line []vg.Point
	for _, point := range s.Usual() {
		arrivals, grants := point.Figures[harness.Issued].Median, point.Figures[harness.Grants]
		dot := f.at(arrivals, grants.Median)
		line = append(line, dot)
		if grants.Min < grants.Max {
			f.stroke(draw.LineStyle{Color: s.color, Width: 0.7}, f.at(arrivals, grants.Min), f.at(arrivals, grants.Max))
		}
		f.DrawGlyphNoClip(draw.GlyphStyle{Color: s.color, Radius: dotRadius, Shape: draw.CircleGlyph{}}, dot)
		if lost := point.Figures[harness.LeasesLost].Max; lost > 0 {
			label := textStyle(8)
			label.Color, label.XAlign = s.color, draw.XCenter
			f.FillText(label, dot.Add(vg.Point{Y: 2 * gap}), fmt.Sprintf("%.0f lost", lost))
		}
	}
	f.stroke(s.style(), line...)
	floor := floorOfPeak * s.Peak().Figures[harness.Grants].Median
	dotted := draw.LineStyle{Color: s.color, Width: 0.7, Dashes: []vg.Length{1, 2}}
	f.stroke(dotted, f.at(min(floor, f.arrivals), floor), f.at(f.arrivals, floor))
}

// ticks returns up to six round numbers, from 0 to at most limit.
func ticks(limit float64) (values []float64) {
	unit := math.Pow(10, math.Floor(math.Log10(limit)))
	steps := []float64{unit / 5, unit / 2, unit, 2 * unit}
	step := steps[slices.IndexFunc(steps, func(step float64) bool { return limit < 6*step })]
	for i := 0.0; i*step <= limit; i++ {
		values = append(values, i*step)
	}
	return values
}
