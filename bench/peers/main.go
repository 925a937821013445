// Peers runs the benchmark's workloads on Leasehold and on other Redis lock
// libraries. It is its own module, so that Leasehold's users never download them.
// Run it with -h for the workloads and flags.
package main

import (
	"time"

	"github.com/leasehold/leasehold/bench/internal/harness"
	"github.com/leasehold/leasehold/retry"
)

var program = harness.Program{
	Name:      "peers",
	Workloads: "all",
	Policies:  []retry.Policy{{}},
	Runs:      3,
	Peers: []harness.Contender{
		{Name: "redislock 1ms", Peer: true, Open: openRedislock(time.Millisecond)},
		{Name: "redislock 10ms", Peer: true, Open: openRedislock(10 * time.Millisecond)},
		{Name: "redsync", Peer: true, Open: openRedsync},
		{Name: "rueidislock", Peer: true, AddsPrefix: true, Open: openRueidislock},
		{Name: "setnx", Peer: true, Open: openSetNX},
	},
}

func main() { program.Main() }
