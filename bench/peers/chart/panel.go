package main

import (
	"image/color"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/leasehold/leasehold/bench/internal/harness"
)

var (
	paper     = color.White
	ink       = color.Gray{Y: 0x24}
	ourColor  = color.RGBA{R: 0x2f, G: 0x81, B: 0xf7, A: 0xff}
	peerColor = color.Gray{Y: 0xc4}
)

const nameWidth, valueWidth, titleHeight, gap vg.Length = 92, 44, 22, 5

// textStyle aligns left, which still looks right when a viewer substitutes a wider font.
func textStyle(size vg.Length) draw.TextStyle {
	return draw.TextStyle{
		Color: ink, Font: font.Font{Typeface: "Liberation", Variant: "Sans", Size: size},
		YAlign: draw.YCenter, Handler: plot.DefaultTextHandler,
	}
}

func newPanel(c harness.Comparison, figure harness.Figure, title string) *plot.Plot {
	p := plot.New()
	p.HideAxes()
	b := bars{title: c.Name + ": " + title, figure: figure}
	for _, r := range c.Results {
		if stat, ok := r.Figures[figure]; ok {
			b.results, b.longest = append(b.results, r), max(b.longest, stat.Max)
		}
	}
	p.Add(b)
	return p
}

// bars plots one figure for each contender, on a linear scale from zero.
type bars struct {
	title   string
	figure  harness.Figure
	results []harness.Result
	longest float64
}

func (b bars) Plot(c draw.Canvas, _ *plot.Plot) {
	c.FillText(textStyle(11), vg.Point{X: c.Min.X, Y: c.Max.Y - titleHeight/2}, b.title)
	c.Max.Y -= titleHeight
	left, pitch := c.Min.X+nameWidth, c.Size().Y/vg.Length(max(len(b.results), 6))
	x := func(value float64) vg.Length {
		if value == 0 {
			return left
		}
		return left + (c.Max.X-valueWidth-left)*vg.Length(value/b.longest)
	}
	for i, r := range b.results {
		stat, y := r.Figures[b.figure], c.Max.Y-pitch*(vg.Length(i)+0.5)
		c.SetColor(ourColor)
		if r.Peer {
			c.SetColor(peerColor)
		}
		c.Fill(vg.Rectangle{Min: vg.Point{X: left, Y: y - pitch*0.36}, Max: vg.Point{X: x(stat.Median), Y: y + pitch*0.36}}.Path())
		c.StrokeLine2(draw.LineStyle{Color: ink, Width: 0.7}, x(stat.Min), y, x(stat.Max), y)
		c.FillText(textStyle(9), vg.Point{X: c.Min.X, Y: y}, r.Name)
		label := b.figure.Format(stat.Median)
		if grants, starving := r.Figures[harness.BatchGrants]; starving && grants.Max == 0 {
			label = "never" // the wait ended only because the run did
		}
		c.FillText(textStyle(9), vg.Point{X: x(stat.Max) + gap, Y: y}, label)
	}
}
