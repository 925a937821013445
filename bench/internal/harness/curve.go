package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A Curve is what one kind of call did on one topology, at rising rates.
type Curve struct {
	Name        string  `json:"name"`
	Description string  `json:"description"`
	Cluster     bool    `json:"cluster"`
	Points      []Point `json:"points"`

	clusterOnly bool
}

// A Point sums up the runs at one rate.
type Point struct {
	Offered float64         `json:"offered_per_second"`
	Tenfold bool            `json:"tenfold,omitempty"` // it has ten times the holders of the others
	Figures map[Figure]Stat `json:"figures"`

	workload Workload
}

func newPoint(w Workload, rate float64) Point {
	w.Rate = rate
	return Point{Offered: rate, workload: w}
}

// Usual returns the points of the usual size, lowest rate first.
func (c Curve) Usual() []Point {
	return slices.DeleteFunc(slices.Clone(c.Points), func(p Point) bool { return p.Tenfold })
}

// Peak returns the point of the usual size that has the most grants a second.
func (c Curve) Peak() Point {
	return slices.MaxFunc(c.Usual(), func(a, b Point) int {
		return cmp.Compare(a.Figures[Grants].Median, b.Figures[Grants].Median)
	})
}

// Topology says in words where the curve was measured.
func (c Curve) Topology() string {
	if c.Cluster {
		return "cluster"
	}
	return "one server"
}

// measureLoad prints each curve as it is measured, and then a summary.
func (c config) measureLoad(ctx context.Context, stdout, stderr io.Writer) error {
	starts := []string{c.start}
	if c.start == "" && c.url == "" {
		starts = []string{"redis", "cluster"}
	}
	tables := c.tables(stdout, stderr)
	var report Report
	var servers []string
	var curves []Curve
	for _, c.start = range starts {
		var err error
		if report, err = c.measureCurves(ctx, tables, stderr); err != nil {
			return err
		}
		servers, curves = append(servers, report.Server), append(curves, report.Curves...)
	}
	report.Server, report.Curves = strings.Join(servers, ", and "), curves
	printLoadLegend(tables)
	printLoadSummary(tables, curves)
	return c.printJSON(stdout, report)
}

func (c config) measureCurves(ctx context.Context, tables, stderr io.Writer) (_ Report, err error) {
	srv, err := openServer(ctx, c)
	if err != nil {
		return Report{}, err
	}
	defer func() { err = errors.Join(err, srv.close()) }()
	report := c.newReport(srv)
	report.printHeading(tables)
	for _, curve := range c.curves {
		curve.Cluster = srv.target.Cluster != nil
		if curve.clusterOnly && !curve.Cluster {
			continue
		}
		if curve.Points, err = c.measurePoints(ctx, srv, curve.Points, stderr); err != nil {
			return Report{}, err
		}
		curve.printTable(tables)
		report.Curves = append(report.Curves, curve)
	}
	fmt.Fprintln(tables)
	return report, nil
}

// measurePoints goes through all the rates in each run, so that a slow minute on the machine falls on all alike.
func (c config) measurePoints(ctx context.Context, srv *server, planned []Point, stderr io.Writer) ([]Point, error) {
	defer showProgress(stderr, "")
	samples := make([][]sample, len(planned))
	for run := range c.runs {
		for i, p := range planned {
			name := fmt.Sprintf("%s at %v a second", p.workload.Name, p.Offered)
			showProgress(stderr, fmt.Sprintf("[%d/%d] %s", run*len(planned)+i+1, c.runs*len(planned), name))
			s, err := runLoad(ctx, srv, p.workload, c.seed+uint64(run))
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			samples[i] = append(samples[i], s)
		}
	}
	points := slices.Clone(planned)
	for i := range points {
		var result Result
		result.summarize(samples[i])
		points[i].Figures = result.Figures
	}
	return points, nil
}
