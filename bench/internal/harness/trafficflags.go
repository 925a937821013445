package harness

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
	"time"

	"github.com/leasehold/leasehold/bench/internal/advice"
	"github.com/leasehold/leasehold/retry"
)

const adviceRuns = 5

const adviceHelp = `
For advice on a retry policy, describe your traffic with -rate, and with any of -keys, -batch,
-skew, -hold, -hold-p99, -wait and -clients. The rest is 1 of 500 keys, held for 5ms, on 8 clients.
`

func parseNumber(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, errors.New("it needs a plain number, like 200 or 0.5")
	}
	return n, nil
}

func (s *shape) registerTraffic(flags *flag.FlagSet) {
	shapeFlag(flags, s, "rate", "`number` of requests a second, however many still wait; asks for advice, from 5 runs by default", parseNumber, func(w *Workload) *float64 { return &w.Rate })
	shapeFlag(flags, s, "skew", "with -rate, the Zipf `exponent` of the keys: 0 is even, and at 1 the tenth key is a tenth as hot as the first", parseNumber, func(w *Workload) *float64 { return &w.Skew })
	shapeFlag(flags, s, "wait", "with -rate or -load, the longest `time` that a request may wait (default 1s)", time.ParseDuration, func(w *Workload) *time.Duration { return &w.Wait })
	shapeFlag(flags, s, "hold-p99", "with -rate, the `time` that one hold in 100 exceeds; -hold is then the median", time.ParseDuration, func(w *Workload) *time.Duration { return &w.HoldP99 })
}

// planAdvice makes c the open loop that the flags describe, if they describe one.
func (c *config) planAdvice(flags *flag.FlagSet, s shape, named []retry.Policy) (asked bool, err error) {
	given := givenFlags(flags)
	switch {
	case !given["rate"] && (given["skew"] || given["wait"] || given["hold-p99"]):
		return true, errors.New("-skew, -wait and -hold-p99 need -rate, the number of requests a second")
	case !given["rate"]:
		return false, nil
	case given["workload"] || given["workers"] || given["think"]:
		return true, errors.New("-rate takes the place of -workload, -workers and -think")
	case !given["runs"]:
		c.runs = adviceRuns
	case c.runs < advice.MinRuns:
		return true, fmt.Errorf("-runs must be %d or more with -rate, to tell a difference from noise", advice.MinRuns)
	}

	w := Workload{Name: "custom", kind: arriving, Clients: 8, Keys: 500, Batch: 1, Hold: exactly(5 * ms), TTL: defaultTTL, Traffic: Traffic{Wait: second}}
	for _, edit := range s.edits {
		edit(&w)
	}
	if err := w.validateTraffic(); err != nil {
		return true, err
	}
	w.Workers = min(w.Clients, maxWorkers) // they only warm the clients up
	if !given["duration"] {
		w.Duration = w.settlingTime()
	}
	c.workloads, c.judged = []Workload{w}, policiesToJudge(named, w)
	c.contenders = leaseholdContenders(c.judged)
	return true, w.validate()
}
