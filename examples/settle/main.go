// Settle has five workers settle overlapping batches of ledger rows under
// leases, prints what happens, and audits the ledger. It exits with status 1
// unless every row was settled exactly once.
//
//	go run ./examples/settle [-redis URL]
//
// The code to copy is in worker.go.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/lease"
)

const firstRow, lastRow = 101, 130

func main() {
	url := flag.String("redis", "", "a redis://, redis+cluster:// or redis+sentinel:// `URL` (default: an embedded server)")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *url, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "settle:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string, out io.Writer) error {
	prefix := "settle:" + rand.Text() + ":" // so that runs can share a server
	srv, err := openServer(ctx, url, prefix)
	if err != nil {
		return err
	}
	defer srv.close()

	books, log := newLedger(firstRow, lastRow), newTimeline(out)
	var workers [5]*worker
	for i := range workers {
		rdb := srv.connect()
		defer rdb.Close()
		if workers[i], err = newWorker(fmt.Sprint("worker-", i+1), rdb, prefix, books, log); err != nil {
			return err
		}
		defer workers[i].leases.Close()
	}

	fmt.Fprintf(out, "Settling rows %d-%d on %s, with a TTL of %v.\n\n", firstRow, lastRow, srv.name, ttl)
	return settleAndAudit(ctx, workers, books, out)
}

// settleAndAudit takes its cues from the ledger and not from the clock, so a
// slow machine tells the same story.
func settleAndAudit(ctx context.Context, w [5]*worker, books *ledger, out io.Writer) error {
	const slow, brisk = 250 * time.Millisecond, 80 * time.Millisecond // for each row
	group, ctx := errgroup.WithContext(ctx)
	doomed, cancel := context.WithCancel(ctx)
	defer cancel()

	group.Go(func() error { // runs for three TTLs
		return w[0].settle(ctx, rows(101, 112), slow)
	})
	group.Go(func() error { // is cancelled midway
		return expect(context.Canceled, w[1].settle(doomed, rows(117, 124), slow))
	})
	group.Go(func() error { // waits for the long batch
		books.await(ctx, 101, 117)
		return w[2].settle(ctx, rows(110, 118), brisk)
	})
	group.Go(func() error { // finishes what the cancelled worker leaves
		books.await(ctx, 118)
		return w[3].settle(ctx, rows(119, 130), brisk)
	})
	group.Go(func() error { // does not wait
		books.await(ctx, 103, 117)
		return expect(lease.ErrBusy, w[4].settle(ctx, rows(111, 113), brisk, lease.NoWait()))
	})
	books.await(ctx, 120)
	cancel()

	if err := group.Wait(); err != nil {
		return err
	}
	if err := books.audit(); err != nil {
		return fmt.Errorf("the audit failed:\n%w", err)
	}
	fmt.Fprintf(out, "\nAudit: all %d rows were settled exactly once.\n", len(books.entries))
	return nil
}

// expect drops an error that is part of the story.
func expect(planned, err error) error {
	if errors.Is(err, planned) {
		return nil
	}
	return err
}
