//go:build unix

// Worker takes leases, and prints a line of JSON for each. The tests build it
// against the last release and against this code. It stops at the end of its
// input, and fails on any error.
package main

import (
	"context"
	"flag"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/lease"
)

type settings struct {
	addrs, keys, voucher, owner string
	cluster, keep, handOff      bool
	callers, batch              int
	permits                     []int
	hold, rest, ttl             time.Duration
}

func main() {
	var s settings
	flag.StringVar(&s.addrs, "addrs", "", "the servers, with commas between")
	flag.BoolVar(&s.cluster, "cluster", false, "the servers are a cluster")
	flag.StringVar(&s.keys, "keys", "", "the keys to choose from, with commas between")
	permits := flag.String("permits", "1", "the numbers of permits to choose from, with commas between")
	flag.IntVar(&s.callers, "callers", 1, "goroutines that take leases")
	flag.IntVar(&s.batch, "batch", 1, "the most keys in a lease")
	flag.DurationVar(&s.hold, "hold", 0, "how long a lease is held")
	flag.DurationVar(&s.rest, "rest", 0, "a caller's pause after each lease")
	flag.DurationVar(&s.ttl, "ttl", 30*time.Second, "the leases' TTL")
	flag.BoolVar(&s.keep, "keep", false, "take one lease on all the keys, and keep it to the end")
	flag.StringVar(&s.voucher, "resume", "", "with -keep: the voucher to resume")
	flag.StringVar(&s.owner, "owner", "worker", "the leases' label")
	flag.BoolVar(&s.handOff, "handoff", false, "with -keep: hand off at the end, and print the lease again with its voucher")
	flag.Parse()
	if s.addrs == "" {
		log.Fatal("-addrs is required")
	}
	for text := range strings.SplitSeq(*permits, ",") {
		n, err := strconv.Atoi(text)
		if err != nil {
			log.Fatal(err)
		}
		s.permits = append(s.permits, n)
	}
	if err := run(s); err != nil {
		log.Fatal(err)
	}
}

func run(s settings) error {
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: strings.Split(s.addrs, ","), IsClusterMode: s.cluster})
	defer rdb.Close()
	leases, err := lease.New(rdb, lease.WithOwner(s.owner), lease.WithTTL(s.ttl))
	if err != nil {
		return err
	}
	input, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, os.Stdin) // an error ends the input too
	}()

	work := takeTurns
	if s.keep {
		work = keep
	}
	if err := work(input, leases, s); err != nil {
		return err
	}
	return leases.Close()
}
