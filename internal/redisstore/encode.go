package redisstore

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"strconv"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/internal/transport"
)

//go:embed lua/*.lua
var luaFiles embed.FS

func loadScript() transport.Script {
	var source strings.Builder
	for _, name := range []string{"prelude", "quick", "shares", "keys", "lines", "verbs"} {
		text, _ := luaFiles.ReadFile("lua/" + name + ".lua") // embedded, so it cannot fail
		source.Write(text)
	}
	sum := sha1.Sum([]byte(source.String()))
	return transport.Script{Source: source.String(), SHA: hex.EncodeToString(sum[:])}
}

const (
	modeMSETEX = iota
	modeSet
	modeBare
	modeCount
)

// receiptStep leaves room after a box for each part of a batch in one slot, and
// after a serial for each position in a part.
const receiptStep = 1024

// These verbs are the Store's own: see drawFence and judge.
const (
	drawVerb = store.Look + 1 + iota
	judgeVerb
)

var verbNames = [...]string{
	store.Release: "release", store.Renew: "renew", store.Swap: "swap", store.Take: "take", store.TakeSome: "some",
	store.Wait: "wait", store.Wants: "wants", store.Line: "line", store.Look: "look", drawVerb: "draw", judgeVerb: "judge",
}

func leadArgs() (args [modeCount][len(verbNames)][]any) {
	for mode, modeName := range [...]string{modeMSETEX: "msetex", modeSet: "set", modeBare: "bare"} {
		for verb, name := range verbNames {
			args[mode][verb] = []any{name, modeName}
		}
	}
	return args
}

// encode returns the task for p, in the form that lua/prelude.lua describes.
func (s *Store) encode(p *pending) transport.Task {
	mode := modeMSETEX
	switch {
	case p.bare:
		mode = modeBare
	case s.noMSETEX.Load():
		mode = modeSet
	}
	p.args = [...]any{int64(len(p.Keys)), string(p.Value), int64(0), "0", "", int64(0), int64(0)} // constants cost no allocation
	if p.TTL > 0 {
		p.args[2] = millis(p.TTL)
	}
	if text := detail(&p.Request); text != "0" {
		p.args[3] = text
	}
	if p.Place != (store.Place{}) {
		p.args[4] = s.place(p.Place)
	}
	if p.Receipt != (store.Receipt{}) {
		p.args[5], p.args[6] = p.Receipt.Box*receiptStep+int64(p.Nth), p.Receipt.Serial*receiptStep
	}
	fields := 5
	if p.Verb == store.Release || p.Verb == judgeVerb {
		fields = len(p.args)
	}
	t := transport.Task{
		Owner: p, Slot: p.Slot, Kind: int(p.Verb), LeadArgs: s.leadArgs[mode][p.Verb], Keys: p.Keys, Alone: p.bare,
		Args:     p.args[:fields],
		Replicas: p.Replicas, ReplicaWait: min(p.TTL/3, store.LongestReplicaWait), Inline: p.Inline, Caller: p.Caller,
	}
	if !p.bare {
		t.LeadKeys = p.layout.helperKeys(p.Slot)
	}
	if p.Verb == store.Renew && p.Floor == 0 { // so that it never queues behind acquisitions
		t.Urgency = min(p.TTL/50, time.Second)
	}
	return t
}

// detail is the one field whose meaning depends on the verb.
func detail(r *store.Request) string {
	var number int64
	switch r.Verb {
	case store.Take:
		number = millis(r.Unfinished)
	case store.TakeSome, store.Look, judgeVerb:
		number = int64(r.Limit)
	case store.Renew, drawVerb:
		number = r.Floor
	case store.Release:
		if r.TTL > 0 {
			return string(r.Retired)
		}
		number = millis(r.Gap)
	case store.Swap:
		return string(r.Former)
	case store.Wants:
		return string(r.Rival)
	}
	return strconv.FormatInt(number, 10)
}

// place writes "<ticket> <stamp> <moves><flags> <entry>", where the entry is
// "<service><client> <key count> <ms>". lua/lines.lua reads it.
func (s *Store) place(p store.Place) string {
	text := make([]byte, 0, 96)
	text = append(strconv.AppendInt(text, int64(p.Ticket), 10), ' ')
	text = append(strconv.AppendInt(text, int64(p.Stamp), 10), ' ')
	text = strconv.AppendInt(text, int64(p.Moves), 10)
	if p.Rest {
		text = append(text, 'r')
	}
	if p.Jump {
		text = append(text, 'j')
	}
	text = append(text, ' ')
	if p.Service != 0 {
		text = append(append(append(text, byte(p.Service)), s.clientID...), ' ')
		text = append(strconv.AppendInt(text, int64(p.KeyCount), 10), ' ')
		text = strconv.AppendInt(text, millis(p.TTL), 10)
	}
	return string(text)
}

// millis rounds up, so that no key runs out before its holder expects.
func millis(d time.Duration) int64 {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}
