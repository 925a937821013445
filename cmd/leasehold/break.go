package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/leasehold/leasehold/lease"
)

func newBreakCommand(srv *server) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "break [flags] KEY...",
		Short: "Delete the locks of a holder that is dead",
		Long: `Delete each KEY's lock, if Leasehold wrote it. A live holder finds out only at its next
renewal, and until then shares the key with whoever takes it next.

The exit status is 1 if a key was left in use.`,
	}
	srv.addTimeoutFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		keys, err := checkKeyArgs(args)
		if err != nil {
			return err
		}
		if len(keys) == 0 {
			return usageError("no keys: write leasehold break KEY...")
		}
		return srv.query(cmd.Context(), func(ctx context.Context, client *lease.Client) error {
			return breakLocks(ctx, client, keys)
		})
	}
	return cmd
}

// breakLocks reports as it goes, so that an error hides nothing that was done.
func breakLocks(ctx context.Context, client *lease.Client, keys []string) error {
	locks, err := inspectLocks(ctx, client, keys)
	if err != nil {
		return err
	}
	var result error
	for _, l := range locks {
		line, freed, err := breakLock(ctx, client, l)
		if err != nil {
			return err
		}
		if err := emit(line + "\n"); err != nil {
			return err
		}
		if !freed {
			result = &exit{code: exitFailure}
		}
	}
	return result
}

func breakLock(ctx context.Context, client *lease.Client, l lock) (line string, freed bool, err error) {
	switch l.state {
	case free:
		return fmt.Sprintf("%q is already free", l.Key), true, nil
	case foreign:
		return fmt.Sprintf("%q is not Leasehold's: left alone", l.Key), false, nil
	}
	if broke, err := client.Break(ctx, l.Holder); broke || err != nil {
		return fmt.Sprintf("broke %q, held by %s with %s left", l.Key, ownerOf(l.Holder), timeLeft(l.TTL)), broke, err
	}
	successors, err := client.Inspect(ctx, []string{l.Key})
	if len(successors) == 0 {
		return fmt.Sprintf("%q has just become free", l.Key), true, err
	}
	return fmt.Sprintf("%q has just passed to %s: left alone", l.Key, ownerOf(successors[0])), false, nil
}
