package harness

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
)

const maxScale = 100

// loadFlags choose the points of each curve.
type loadFlags struct {
	rates []float64
	scale int // 0 if not given
}

func (f *loadFlags) register(flags *flag.FlagSet) {
	flags.Func("rates", "with -load, `numbers` of arrivals a second, with commas between (default from below capacity to three times it)", func(text string) error {
		for part := range strings.SplitSeq(text, ",") {
			rate, err := parseNumber(strings.TrimSpace(part))
			if err != nil || !(rate >= minRate && rate <= maxRate) {
				return fmt.Errorf("it needs numbers from %v to %d, like 900,3000", minRate, maxRate)
			}
			f.rates = append(f.rates, rate)
		}
		slices.Sort(f.rates)
		return nil
	})
	flags.Func("scale", "with -load, have this `number` of times the holders, who hold that many times as long", func(text string) (err error) {
		if f.scale, err = parseCount(text); err != nil || f.scale < 1 || f.scale > maxScale {
			return fmt.Errorf("it needs a whole number from 1 to %d", maxScale)
		}
		return nil
	})
}

func printLoadHelp(out io.Writer) {
	fmt.Fprint(out, "\nWith -load, -workload chooses among these (default all):\n")
	for _, l := range loads() {
		fmt.Fprintf(out, "  %-9s %s\n", l.Name, l.describeLoad())
	}
	fmt.Fprint(out, "They run on one server and then on a cluster, unless you give -start or -redis.\n"+
		"-rates, -scale, -clients, -keys, -batch, -hold, -wait and -duration change them.\n")
}

// planLoad makes c the curves that -load asks for, if it was given.
func (c *config) planLoad(flags *flag.FlagSet, s shape, names string, points loadFlags) (asked bool, err error) {
	given := givenFlags(flags)
	if !c.load {
		if given["rates"] || given["scale"] {
			return true, errors.New("-rates and -scale need -load")
		}
		return false, nil
	}
	if given["rate"] {
		return true, errors.New("-load takes -rates, not -rate")
	}
	for _, name := range []string{"cost", "retry", "workers", "think", "turn", "skew", "hold-p99"} {
		if given[name] {
			return true, fmt.Errorf("give -load or -%s, not both", name)
		}
	}
	chosen, err := pick(loads(), cmp.Or(names, "all"), "workload", func(l load) string { return l.Name })
	if err != nil {
		return true, err
	}
	for _, l := range chosen {
		for _, edit := range s.edits {
			edit(&l.Workload)
		}
		if !given["duration"] {
			l.Duration = waitsInARun * l.Wait
		}
		curve, err := points.plan(l)
		if err != nil {
			return true, fmt.Errorf("workload %s: %w", l.Name, err)
		}
		// On one server a hash tag changes nothing.
		curve.clusterOnly = l.hashTag != "" && cmp.Or(names, "all") == "all"
		c.curves = append(c.curves, curve)
	}
	return true, nil
}

// plan returns a curve whose points have yet to be measured.
func (f loadFlags) plan(l load) (Curve, error) {
	w, rates := l.scaled(max(f.scale, 1)), l.rates
	if f.rates != nil {
		rates = f.rates
	}
	curve := Curve{Name: w.Name, Description: w.describeLoad()}
	for _, rate := range rates {
		curve.Points = append(curve.Points, newPoint(w, rate))
	}
	if f.rates == nil && f.scale == 0 {
		point := newPoint(w.scaled(tenfold), rates[1])
		point.Tenfold = true
		curve.Points = append(curve.Points, point)
	}
	for _, p := range curve.Points {
		if err := cmp.Or(p.workload.validateTraffic(), p.workload.validate()); err != nil {
			return Curve{}, err
		}
	}
	return curve, nil
}
