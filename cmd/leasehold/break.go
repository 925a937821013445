package main

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/leasehold/leasehold/lease"
)

// A breaker is the flags that say whose locks to break.
type breaker struct {
	owner string // empty for anyone's
	all   bool
}

func newBreakCommand(srv *server) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "break [flags] KEY...",
		Short: "Delete the locks of a holder that is dead",
		Long: `Delete each KEY's lock, if Leasehold wrote it. A live holder is told at once, but has no
time to stop before the key's next holder starts. A key with several holders is left
alone, unless --owner or --all says which to break.

The exit status is 1 if a key was left in use. With --owner, its other holders may stay.`,
	}
	var b breaker
	cmd.Flags().StringVar(&b.owner, "owner", "", "break only the holders with this `label`")
	cmd.Flags().BoolVar(&b.all, "all", false, "break every holder of a shared key")
	srv.addTimeoutFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		keys, err := checkKeyArgs(args)
		switch {
		case err != nil:
			return err
		case len(keys) == 0:
			return usageError("no keys: write leasehold break KEY...")
		case b.owner == "" && cmd.Flags().Changed("owner"): // a script's unset variable must not mean anyone
			return usageError("--owner is empty")
		case b.owner != "" && b.all:
			return usageError("--all contradicts --owner")
		}
		if err := refuseURL("--owner", b.owner); err != nil {
			return err
		}
		return srv.query(cmd.Context(), func(ctx context.Context, _ redis.UniversalClient, client *lease.Client) error {
			return b.breakLocks(ctx, client, keys)
		})
	}
	return cmd
}

// breakLocks reports as it goes, so that an error hides nothing that was done.
func (b breaker) breakLocks(ctx context.Context, client *lease.Client, keys []string) error {
	locks, err := inspectLocks(ctx, client, keys)
	if err != nil {
		return err
	}
	var result error
	for _, l := range locks {
		done, err := b.breakLock(ctx, client, l)
		if err != nil {
			return err
		}
		if !done {
			result = &exit{code: exitFailure}
		}
	}
	return result
}

func (b breaker) breakLock(ctx context.Context, client *lease.Client, l lock) (done bool, err error) {
	chosen := b.choose(l.holders)
	switch {
	case l.state() == free:
		return true, emitLine("%q is already free", l.key)
	case l.state() == foreign:
		return false, emitLine("%q is not Leasehold's: left alone", l.key)
	case len(chosen) == 0:
		return false, emitLine("%q is held by %s, not by %s: left alone", l.key, ownersOf(l.holders), cell(b.owner))
	case len(chosen) > 1 && b.owner == "" && !b.all: // that one is dead says nothing of the others
		return false, emitLine("%q is shared by %s: left alone; choose with --owner or --all", l.key, ownersOf(l.holders))
	}
	missed := false
	for _, h := range chosen {
		broke, err := client.Break(ctx, h)
		if err == nil && broke {
			err = emitLine("broke %q, %s by %s with %s left", l.key, heldOrShared(h), ownerOf(h), timeLeft(h.TTL))
		}
		if err != nil {
			return false, err
		}
		missed = missed || !broke
	}
	if missed {
		return b.reportChange(ctx, client, l.key)
	}
	return true, nil
}

// reportChange is for a key that a holder left before it could be broken.
func (b breaker) reportChange(ctx context.Context, client *lease.Client, key string) (done bool, err error) {
	holders, err := client.Inspect(ctx, []string{key})
	switch {
	case err != nil:
		return false, err
	case len(holders) == 0:
		return true, emitLine("%q has just become free", key)
	}
	return len(b.choose(holders)) == 0, emitLine("%q has just passed to %s: left alone", key, ownersOf(holders))
}

func (b breaker) choose(holders []lease.Holder) []lease.Holder {
	return slices.DeleteFunc(slices.Clone(holders), func(h lease.Holder) bool { return b.owner != "" && h.Owner != b.owner })
}
