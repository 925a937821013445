package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/lease"
)

func newStatusCommand(srv *server) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [flags] [KEY...]",
		Short: "Show who holds the keys and who waits, or list every lock under the prefix",
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	roll := cmd.Flags().Bool("roll", false, "show the clients that may hold leases, and whom a recovery waits for")
	srv.addTimeoutFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		keys, err := checkKeyArgs(args)
		if err != nil {
			return err
		}
		if *roll {
			return showRolls(cmd.Context(), srv, keys, *asJSON)
		}
		return showLocks(cmd.Context(), srv, keys, *asJSON)
	}
	return cmd
}

func showLocks(ctx context.Context, srv *server, keys []string, asJSON bool) error {
	var locks []lock
	var rolls []store.Report
	err := srv.query(ctx, func(ctx context.Context, rdb redis.UniversalClient, client *lease.Client) (err error) {
		if len(keys) == 0 {
			locks, err = listLocks(ctx, client)
		} else if locks, err = inspectLocks(ctx, client, keys); err == nil {
			err = readLines(ctx, client, locks)
		}
		if err == nil {
			rolls = glanceAtRolls(ctx, rdb, srv.prefix, keys)
		}
		return err
	})
	if err != nil {
		return err
	}
	noteRecoveries(rolls)
	if asJSON {
		return emit(formatJSON(locks, recordOf))
	}

	var tables []string
	if len(locks) == 0 {
		say("no locks under the prefix %q", srv.prefix)
	} else {
		tables = append(tables, formatTable(locks))
	}
	if len(keys) == 0 && anyMembers(rolls) && isTerminal(os.Stdout) { // a program would take its rows for locks
		tables = append(tables, formatRolls(rolls))
	}
	if tables == nil {
		return nil
	}
	return emit(strings.Join(tables, "\n"))
}

func formatTable(locks []lock) string {
	var holders, lines []string
	for _, l := range locks {
		key := cell(l.key)
		switch {
		case l.reserved():
			holders = append(holders, fmt.Sprintf("%s\t(reserved for %s)\t-", key, cell(l.line[0].Owner)))
		case l.state() == free:
			holders = append(holders, key+"\t(free)\t-")
		}
		for _, h := range l.holders {
			owner := cmp.Or(cell(h.Owner), "(not Leasehold's)")
			if h.Shared {
				owner += " (shared)"
			}
			holders = append(holders, fmt.Sprintf("%s\t%s\t%s", key, owner, timeLeft(h.TTL)))
		}
		for _, w := range l.line {
			lines = append(lines, fmt.Sprintf("%s\t%s\t%s\t%d", key, cell(w.Owner), rounded(max(w.Waited, 0)), w.KeyCount))
		}
	}
	text := align("KEY\tOWNER\tTIME LEFT", holders)
	if len(lines) > 0 {
		text += "\n" + align("KEY\tIN LINE\tWAITED\tKEYS", lines)
	}
	return text
}

func align(heading string, rows []string) string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\n%s\n", heading, strings.Join(rows, "\n"))
	_ = table.Flush() // a Builder cannot fail
	return out.String()
}

type keyRecord struct {
	Key       string         `json:"key"`
	KeyBase64 []byte         `json:"key_base64,omitempty"`
	State     keyState       `json:"state"`
	Owner     string         `json:"owner,omitempty"`
	TTL       *int64         `json:"ttl_ms,omitempty"`
	Reserved  bool           `json:"reserved,omitempty"`
	Holders   []holderRecord `json:"holders,omitempty"`
	Waiters   []waiterRecord `json:"waiters,omitzero"`
}

type holderRecord struct {
	Owner  string `json:"owner"`
	TTL    *int64 `json:"ttl_ms,omitempty"`
	Shared bool   `json:"shared"`
}

type waiterRecord struct {
	Owner    string `json:"owner"`
	Waited   int64  `json:"waited_ms"`
	KeyCount int    `json:"key_count"`
}

func recordOf(l lock) keyRecord {
	r := keyRecord{Key: l.key, State: l.state(), Reserved: l.reserved()}
	if !utf8.ValidString(l.key) {
		r.KeyBase64 = []byte(l.key)
	}
	if r.State != free {
		last := slices.MaxFunc(l.holders, func(a, b lease.Holder) int { return cmp.Compare(a.TTL, b.TTL) })
		r.Owner, r.TTL = last.Owner, millisecondsLeft(last)
	}
	if r.State == held {
		for _, h := range l.holders {
			r.Holders = append(r.Holders, holderRecord{h.Owner, millisecondsLeft(h), h.Shared})
		}
	}
	if l.line != nil {
		r.Waiters = make([]waiterRecord, len(l.line))
	}
	for i, w := range l.line {
		r.Waiters[i] = waiterRecord{w.Owner, max(w.Waited, 0).Milliseconds(), w.KeyCount}
	}
	return r
}

func millisecondsLeft(h lease.Holder) *int64 {
	if h.TTL < 0 {
		return nil
	}
	return new(h.TTL.Milliseconds())
}

func formatJSON[T, Record any](items []T, record func(T) Record) string {
	records := make([]Record, len(items))
	for i, item := range items {
		records[i] = record(item)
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
