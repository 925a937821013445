package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/leasehold/leasehold/lease"
)

type keyState string

const (
	held    keyState = "held"
	free    keyState = "free"
	foreign keyState = "foreign" // in use, but Leasehold did not write it
)

// A lock is what is known of one key. A free one has only Key set.
type lock struct {
	lease.Holder
	state keyState
}

func newStatusCommand(srv *server) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [flags] [KEY...]",
		Short: "Show who holds the keys, or list every lock under the prefix",
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	srv.addTimeoutFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		keys, err := checkKeyArgs(args)
		if err != nil {
			return err
		}
		var locks []lock
		err = srv.query(cmd.Context(), func(ctx context.Context, client *lease.Client) (err error) {
			if len(keys) == 0 {
				locks, err = listLocks(ctx, client)
			} else {
				locks, err = inspectLocks(ctx, client, keys)
			}
			return err
		})
		switch {
		case err != nil:
			return err
		case *asJSON:
			return emit(formatJSON(locks))
		case len(locks) == 0:
			say("no locks under the prefix %q", srv.prefix)
			return nil
		}
		return emit(formatTable(locks))
	}
	return cmd
}

// inspectLocks returns one lock for each key, in order.
func inspectLocks(ctx context.Context, client *lease.Client, keys []string) ([]lock, error) {
	holders, err := client.Inspect(ctx, keys)
	if err != nil {
		return nil, err
	}
	locks := make([]lock, len(keys))
	for i, key := range keys {
		locks[i] = lock{lease.Holder{Key: key}, free}
		if len(holders) > 0 && holders[0].Key == key {
			locks[i], holders = lock{holders[0], held}, holders[1:]
			if locks[i].Owner == "" {
				locks[i].state = foreign
			}
		}
	}
	return locks, nil
}

func listLocks(ctx context.Context, client *lease.Client) ([]lock, error) {
	var locks []lock
	for h, err := range client.List(ctx) {
		if err != nil {
			return nil, err
		}
		locks = append(locks, lock{h, held})
	}
	slices.SortFunc(locks, func(a, b lock) int { return strings.Compare(a.Key, b.Key) })
	return locks, nil
}

func ownerOf(h lease.Holder) string {
	if h.Owner == "" {
		return "another program"
	}
	return cell(h.Owner)
}

func formatTable(locks []lock) string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KEY\tOWNER\tTIME LEFT")
	for _, l := range locks {
		owner, left := cell(l.Owner), timeLeft(l.TTL)
		switch l.state {
		case free:
			owner, left = "(free)", "-"
		case foreign:
			owner = "(not Leasehold's)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", cell(l.Key), owner, left)
	}
	_ = table.Flush() // a Builder cannot fail
	return out.String()
}

func formatJSON(locks []lock) string {
	type record struct {
		Key       string   `json:"key"`
		KeyBase64 []byte   `json:"key_base64,omitempty"`
		State     keyState `json:"state"`
		Owner     string   `json:"owner,omitempty"`
		TTL       *int64   `json:"ttl_ms,omitempty"`
	}
	records := make([]record, len(locks))
	for i, l := range locks {
		records[i] = record{Key: l.Key, State: l.state, Owner: l.Owner}
		if !utf8.ValidString(l.Key) {
			records[i].KeyBase64 = []byte(l.Key)
		}
		if l.state != free && l.TTL >= 0 {
			records[i].TTL = new(l.TTL.Milliseconds())
		}
	}
	text, _ := json.MarshalIndent(records, "", "  ") // these types cannot fail

	// encoding/json leaves DEL, the C1 controls and direction marks raw.
	var out strings.Builder
	for _, r := range string(text) {
		if r == '\n' || strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String() + "\n"
}
