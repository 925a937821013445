// Faults makes Redis lose a held lock in six ways, and prints in Markdown how Leasehold
// and other lock libraries fare. It starts its own servers, so it needs redis-server.
//
//	go run ./faults
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/sync/errgroup"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) > 1 {
		log.Fatal("usage: faults")
	}
	logging.Disable() // go-redis would print every failed dial
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := printTable(ctx, os.Stdout, append(losses, control), libraries); err != nil {
		log.Fatal("faults: ", err)
	}
}

// printTable runs the trials of a row at once, each on servers of its own.
func printTable(ctx context.Context, out io.Writer, faults []fault, libraries []library) error {
	heading := []string{"Fault"}
	for _, l := range libraries {
		heading = append(heading, l.name)
	}
	printRow(out, heading)
	fmt.Fprintln(out, strings.Repeat("|---", len(heading))+"|")
	for _, f := range faults {
		cells := make([]string, len(libraries))
		var trials errgroup.Group
		for i, l := range libraries {
			trials.Go(func() error {
				o, err := runTrial(ctx, f, l)
				if err != nil {
					return fmt.Errorf("%s: %s: %w", f.name, l.name, err)
				}
				cells[i] = o.String()
				return ctx.Err() // an interrupted check would pass for a lost lock
			})
		}
		if err := trials.Wait(); err != nil {
			return err
		}
		printRow(out, append([]string{f.name}, cells...))
	}
	return nil
}

func printRow(out io.Writer, cells []string) {
	fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | "))
}
