package line_test

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/line"
	"github.com/leasehold/leasehold/internal/store"
)

// Each file in testdata is a script, named for the property that it guards. A line is an
// event, and what follows "=>" is the output that it must have. Without that, it must have none.
//
//	a wants k1 k2 [any] [minhold] [nested] [replicas=N] [ttl=D] [of=N] [wait=D] [like=N]
//	a asks [counted] [jump]
//	a refused KEY [by=TOKEN] [left=D] [ticket=N] [moves=N] [first] [unstamped] [presence=N]
//	a waits KEY..., which is wants, asks and refused, and for any the check-in too
//	a sits-out [counted]
//	a checked-in KEY... [free=KEY], and the rest as for refused
//	a check-in-failed | paused | failed | rolled-back | granted | gives-up | urged
//	heartbeats
//	answered KEY [failed] [presence=N] [noticed=TOKEN] [vanished=KEY] [reserved=KEY] [reserver=TOKEN]
//	deafened
//	notice TOKEN [fence=N] [stamp=D]
//	released TOKEN
//	subscribed KEY
//	after D
//	due
//
// Waiter a's tokens are a1, a2 and so on. A key's first letter is its slot.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			p := newPlayer(t)
			for i, row := range strings.Split(string(text), "\n") {
				row, _, _ = strings.Cut(row, "#")
				event, want, _ := strings.Cut(row, "=>")
				if words := strings.Fields(event); len(words) > 0 {
					if got := p.play(words); got != strings.TrimSpace(want) {
						t.Fatalf("%s:%d: %s\n got: %s\nwant:%s", path, i+1, event, got, want)
					}
				}
			}
		})
	}
}

// args are an event's words. A word without "=" is a key, unless it is one of the flags.
type args struct {
	t      *testing.T
	keys   []string
	values map[string]string
}

func parse(t *testing.T, words []string) args {
	a := args{t: t, values: map[string]string{}}
	for _, word := range words {
		name, value, hasValue := strings.Cut(word, "=")
		if hasValue || slices.Contains(strings.Fields("any minhold nested counted jump first unstamped failed"), word) {
			a.values[name] = cmp.Or(value, "yes")
		} else {
			a.keys = append(a.keys, word)
		}
	}
	return a
}

func (a args) has(flag string) bool { return a.values[flag] != "" }

func (a args) number(name string, otherwise int) int {
	n, err := strconv.Atoi(cmp.Or(a.values[name], strconv.Itoa(otherwise)))
	if err != nil {
		a.t.Fatal(err)
	}
	return n
}

func (a args) duration(text, otherwise string) time.Duration {
	d, err := time.ParseDuration(cmp.Or(text, otherwise))
	if err != nil {
		a.t.Fatal(err)
	}
	return d
}

func (a args) holder(key string) []store.Holder {
	h := store.Holder{Key: key, Slot: int(key[0]), Token: cmp.Or(a.values["by"], "rival"), TTL: a.duration(a.values["left"], "1m")}
	if !a.has("unstamped") {
		h.Stamp.TTL = time.Minute
	}
	return []store.Holder{h}
}

func outcomeAt(key string) store.Outcome {
	return store.Outcome{Part: store.Part{Keys: []string{key}, Slot: int(key[0])}}
}

func (a args) heartbeatResult() store.HeartbeatResult {
	list := func(name string) []string { return strings.Fields(a.values[name]) }
	result := store.HeartbeatResult{
		Outcome: outcomeAt(a.keys[0]), Presence: store.Presence(a.number("presence", 1)),
		Noticed: list("noticed"), Vanished: list("vanished"), Reserved: list("reserved"), Reservers: list("reserver"),
	}
	if a.has("failed") {
		result.Err = io.EOF
	}
	return result
}

func (a args) standing() store.Standing {
	s := store.Standing{Ticket: store.Ticket(a.number("ticket", 0)), Moves: a.number("moves", 8), First: a.has("first")}
	if s.Ticket != 0 {
		s.Presence = store.Presence(a.number("presence", 1))
	}
	return s
}

type player struct {
	t          *testing.T
	start, now time.Time
	room       *line.Room
	names      []string // of those who wait, in order of arrival
	waiters    map[string]*line.Waiter
	due        map[string]time.Time // as a sleeping caller would know it
}

func newPlayer(t *testing.T) *player {
	start := time.Unix(1e9, 0)
	return &player{t: t, start: start, now: start, room: line.NewRoom(start), waiters: map[string]*line.Waiter{}, due: map[string]time.Time{}}
}

// play also updates each waiter's next turn, but only where its caller would be told to.
func (p *player) play(words []string) string {
	output := p.event(words)
	changed := p.room.Changed()
	for _, name := range p.names {
		if w := p.waiters[name]; name == words[0] || slices.Contains(changed, w) {
			p.due[name] = p.room.Due(w, p.never())
		}
	}
	return output
}

func (p *player) never() time.Time { return p.start.Add(time.Hour) }

func (p *player) event(words []string) string {
	a := parse(p.t, words[1:])
	switch words[0] {
	case "after":
		p.now = p.now.Add(a.duration(a.keys[0], ""))
	case "due":
		return p.describeDue()
	case "subscribed":
		p.room.Subscribed(int(a.keys[0][0]))
	case "deafened":
		p.room.Deafened()
	case "heartbeats":
		return describeHeartbeats(p.room.Heartbeats(p.now))
	case "answered":
		p.room.Answered([]store.HeartbeatResult{a.heartbeatResult()})
	case "released":
		p.room.Released(a.keys[0])
	case "notice":
		n := store.Notice{Token: a.keys[0], Fence: int64(a.number("fence", 0)), Stamp: a.duration(a.values["stamp"], "0s")}
		if n.Fence > 0 {
			n.Keys = []string{"k"}
		}
		if p.room.Heard(n) {
			return "give back"
		}
	default:
		return p.waiterEvent(words[0], words[1], parse(p.t, words[2:]))
	}
	return ""
}

func (p *player) waiterEvent(name, event string, a args) string {
	w := p.waiters[name]
	switch event {
	case "wants":
		p.enter(name, a)
	case "waits":
		p.wait(name, a)
	case "sits-out":
		return strconv.FormatBool(p.room.Covered(w, p.now, a.has("counted")))
	case "urged":
		p.room.Urge(w)
	case "asks":
		return p.describe(p.room.Next(w, p.now, line.Turn{Counted: a.has("counted"), Jump: a.has("jump")}))
	case "refused":
		p.room.Refused(w, p.now, a.holder(a.keys[0]), a.standing())
	case "checked-in":
		var results []store.CheckInResult
		for _, key := range a.keys {
			results = append(results, store.CheckInResult{Outcome: outcomeAt(key), Holders: a.holder(key), Standing: a.standing()})
		}
		if a.has("free") {
			results = append(results, store.CheckInResult{Outcome: outcomeAt(a.values["free"]), Standing: a.standing()})
		}
		return p.describe(p.room.CheckedIn(w, p.now, results))
	case "check-in-failed":
		return describeExit(p.room.CheckInFailed(w))
	case "paused":
		return describeExit(p.room.Paused(w))
	case "failed":
		p.room.Failed(w, p.now)
	case "rolled-back":
		p.room.RolledBack(w)
	case "granted":
		p.forget(name)
		return describeExit(p.room.Granted(w, p.now))
	case "gives-up":
		p.forget(name)
		return describeExit(p.room.GaveUp(w, p.now))
	default:
		p.t.Fatalf("unknown event %q", event)
	}
	return ""
}

func (p *player) enter(name string, a args) {
	var parts []store.Part
	for _, key := range a.keys {
		if n := len(parts); n == 0 || parts[n-1].Slot != int(key[0]) {
			parts = append(parts, store.Part{Slot: int(key[0])})
		}
		parts[len(parts)-1].Keys = append(parts[len(parts)-1].Keys, key)
	}
	tokens := 0
	p.names = append(p.names, name)
	want := line.Want{
		Parts: parts, KeyCount: a.number("of", len(a.keys)), Any: a.has("any"), MinHold: a.has("minhold"), Nested: a.has("nested"),
		TTL: a.duration(a.values["ttl"], "30s"), Replicas: a.number("replicas", 0),
		Likeness: uint64(a.number("like", 0)),
		NewValue: func() store.Value {
			tokens++
			return store.Value(name + strconv.Itoa(tokens))
		},
	}
	if a.has("wait") {
		want.GivesUp = p.now.Add(a.duration(a.values["wait"], ""))
	}
	p.waiters[name] = p.room.Enter(want, p.now)
}

func (p *player) wait(name string, a args) {
	p.enter(name, a)
	p.waiterEvent(name, "asks", a)
	if !a.has("any") {
		p.waiterEvent(name, "refused", a)
		return
	}
	p.waiterEvent(name, "refused", parse(p.t, a.keys))
	p.waiterEvent(name, "asks", a)
	p.waiterEvent(name, "checked-in", a)
}

func (p *player) forget(name string) {
	p.names = slices.DeleteFunc(p.names, func(other string) bool { return other == name })
}

func (p *player) describeDue() string {
	var all []string
	for _, name := range p.names {
		switch due := p.due[name]; {
		case due.Equal(p.never()):
			all = append(all, name+" sleeps")
		case !due.After(p.now):
			all = append(all, name+" now")
		default:
			all = append(all, fmt.Sprint(name, " in ", due.Sub(p.now)))
		}
	}
	return strings.Join(all, ", ")
}

func (p *player) describe(step line.Step) string {
	switch s := step.(type) {
	case line.Take:
		text := "take as " + string(s.Value) + describePlace(s.Place)
		if s.InLine {
			text += ", in line"
		}
		return text
	case line.CheckIn:
		text := "check in at " + keysOf(s.Parts) + " as " + string(s.Request.Value) + describePlace(s.Request.Place)
		if former := describeExit(s.Former); former != "" {
			text += ", then " + former
		}
		return text
	case line.Start:
		return fmt.Sprintf("start as %s, fence %d, since %v", s.Value, s.Fence, s.Since.Sub(p.start))
	case line.Stay:
		return "stay behind " + s.Holders[0].Key
	}
	return fmt.Sprint(step)
}

func describePlace(p store.Place) (text string) {
	if p.Ticket != 0 {
		text += fmt.Sprint(", ticket ", p.Ticket)
	}
	if p.Service != 0 && p.KeyCount > 1 && p.Moves == 0 {
		text += ", reserving"
	}
	if p.LateAfter != 0 {
		text += fmt.Sprint(", late after ", p.LateAfter)
	}
	if p.Rest {
		text += ", resting"
	}
	if p.Jump {
		text += ", jumping"
	}
	return text
}

func describeHeartbeats(beats []store.Heartbeat) string {
	var all []string
	for _, beat := range beats {
		text := "beat at " + beat.Keys[0]
		if beat.Gone != nil {
			text += " without " + strings.Join(beat.Gone, " ")
		}
		all = append(all, text)
	}
	return strings.Join(all, ", ")
}

func describeExit(exit line.Exit) string {
	switch {
	case exit.Parts == nil:
		return ""
	case exit.MayHold:
		return "release " + keysOf(exit.Parts) + " as " + string(exit.Request.Value)
	}
	return "leave " + keysOf(exit.Parts) + " as " + string(exit.Request.Value)
}

func keysOf(parts []store.Part) string {
	var keys []string
	for _, part := range parts {
		keys = append(keys, part.Keys...)
	}
	return strings.Join(keys, " ")
}
