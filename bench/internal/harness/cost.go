package harness

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/leasehold/leasehold/lease"
)

// This file measures what the protection against data loss costs. Each trial has a
// prefix of its own, so the unprotected client meets no ledger, which it would have to keep.

const (
	costWorkloads = "solo,parallel,batch,hot"
	costRuns      = 7
	costTurn      = 100 * ms // several cycles of the slowest workload
)

var (
	protected   = withGrace("default", 0)
	unprotected = withGrace("protection off", -1)

	// The limit is never reached: the policy alone makes clients keep the ledger.
	evictingArgs = []string{"--maxmemory", "4gb", "--maxmemory-policy", "volatile-lru"}
)

func withGrace(name string, grace time.Duration) Contender {
	open := func(env Env) (Locker, error) { return openLeasehold(env, lease.WithRestartGrace(grace)) }
	return Contender{Name: name, AddsPrefix: true, Open: open}
}

// planCost makes c the comparison that -cost asks for.
func (c *config) planCost(flags *flag.FlagSet, s shape, names string) (err error) {
	given := givenFlags(flags)
	for _, name := range []string{"redis", "retry", "json", "rate", "skew", "wait", "hold-p99"} {
		if given[name] {
			return fmt.Errorf("give -cost or -%s, not both", name)
		}
	}
	if c.start = cmp.Or(c.start, "redis"); c.start == "miniredis" {
		return errors.New("-cost needs a real server")
	}
	if !given["runs"] {
		c.runs = costRuns
	}
	c.contenders = []Contender{protected, unprotected}
	if c.workloads, err = s.choose(names, costWorkloads); err != nil {
		return err
	}
	for i, w := range c.workloads {
		switch {
		case w.kind == holding || w.kind == sharing:
			return fmt.Errorf("-cost compares grants a second, which %s does not measure", w.Name)
		case w.Keys == 0 && !given["turn"]:
			c.workloads[i].Turn = costTurn
		}
	}
	return nil
}

// measureCost prints a table in Markdown.
func (c config) measureCost(ctx context.Context, stdout, stderr io.Writer) error {
	plain, err := c.compareOnOwnServer(ctx, nil, stderr)
	if err != nil {
		return err
	}
	evicting, err := c.compareOnOwnServer(ctx, evictingArgs, stderr)
	if err != nil {
		return err
	}
	plain.printHeading(stdout)
	fmt.Fprint(stdout, "\n| Server | Workload | Grants/s | Protection off | Ratio | Round trips a grant | Server CPU a grant |\n|---|---|---|---|---|---|---|\n")
	for _, comparison := range plain.Workloads {
		printCost(stdout, "does not evict", comparison)
	}
	for _, comparison := range evicting.Workloads {
		printCost(stdout, "`volatile-lru`", comparison)
	}
	return nil
}

func (c config) compareOnOwnServer(ctx context.Context, args []string, stderr io.Writer) (_ Report, err error) {
	c.serverArgs = args
	srv, err := openServer(ctx, c)
	if err != nil {
		return Report{}, err
	}
	defer func() { err = errors.Join(err, srv.close()) }()
	report := c.newReport(srv)
	for _, w := range c.workloads {
		comparison, err := c.compare(ctx, srv, w, stderr)
		if err != nil {
			return Report{}, err
		}
		report.Workloads = append(report.Workloads, comparison)
	}
	return report, nil
}

func printCost(out io.Writer, server string, c Comparison) {
	on, off := c.Results[0], c.Results[1]
	both := func(figure Figure, format func(float64) string) string {
		return format(on.Figures[figure].Median) + " against " + format(off.Figures[figure].Median)
	}
	cells := []string{
		server, c.Name, number(on.Figures[Grants].Median), number(off.Figures[Grants].Median),
		pairedRatio(on, off), both(roundTrips, twoPlaces), both(serverCPU, seconds),
	}
	fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | "))
}

// pairedRatio compares the grants run by run, so that the machine's drift between runs cancels.
func pairedRatio(on, off Result) string {
	var ratios []float64
	for run, s := range on.samples {
		if base := off.samples[run].values[Grants]; base > 0 {
			ratios = append(ratios, s.values[Grants]/base)
		}
	}
	if len(ratios) == 0 {
		return "-"
	}
	stat := statOf(ratios)
	return fmt.Sprintf("%.2fx ±%.2f", stat.Median, (stat.Max-stat.Min)/2)
}
