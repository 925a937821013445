package store

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

const (
	// PresenceLife is how long a check-in or a heartbeat keeps a client's waiters in line.
	PresenceLife = 2 * time.Second

	// ReceiptLife is how long the server remembers a release.
	ReceiptLife = 6 * time.Second

	// longestReplicaWait bounds how long a request waits for its replicas.
	longestReplicaWait = time.Second

	// receiptStep leaves room after a box for each part of a batch in one slot, and
	// after a serial for each position in a part.
	receiptStep = 1024
)

// A stage orders the scripts that share a round trip. Under overload, those before taking
// also pass the others in the queue.
type stage int

const (
	freeing stage = iota // gives keys up, so that the takes beside it find them free
	keeping              // extends keys that are ours
	taking               // asks for keys, or a place in line
	reading              // writes nothing
)

//go:embed lua
var luaFiles embed.FS

func newScript(verb string, when stage) *transport.Script {
	return &transport.Script{Source: Source(verb), SHA: SHA(verb), Order: int(when), Ahead: when < taking, TakesPass: true}
}

// SHA returns the digest by which a verb's script is called.
func SHA(verb string) string { return digest(Source(verb)) }

func digest(source string) string {
	sum := sha1.Sum([]byte(source))
	return hex.EncodeToString(sum[:])
}

// Source returns a verb's script, whose first line is "-- " and the verb. The first line
// of the verb's own file names the files that go between the prelude and it.
func Source(verb string) string {
	own := luaFile("verbs/" + verb)
	needs, _, _ := strings.Cut(strings.TrimPrefix(own, "-- Needs:"), "\n")

	var text strings.Builder
	fmt.Fprintf(&text, "-- %s\n", verb)
	fmt.Fprintf(&text, "local PRESENCE_LIFE, RECEIPT_LIFE, RECEIPT_STEP = '%d', '%d', %d\n",
		millis(PresenceLife), millis(ReceiptLife), receiptStep)
	for name := range strings.FieldsSeq("prelude" + needs) {
		text.WriteString(luaFile(name))
	}
	text.WriteString(own)
	return text.String()
}

func luaFile(name string) string {
	text, err := luaFiles.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err) // a misspelled name, which stops every test
	}
	return string(text)
}

// newTask returns a task of script on p's keys, with the verb's own arguments.
func newTask(script *transport.Script, p Part, args ...any) transport.Task {
	counted := make([]any, 0, 1+len(args))
	counted = append(counted, int64(len(p.Keys)))
	return transport.Task{Script: script, Slot: p.Slot, Keys: p.Keys, Args: append(counted, args...)}
}

// replicated makes t wait for the claim's replicas.
func (c Claim) replicated(t transport.Task) transport.Task {
	t.Replicas, t.ReplicaWait = c.Replicas, min(c.TTL/3, longestReplicaWait)
	return t
}

// millis rounds up, so that no key runs out before its holder expects.
func millis(d time.Duration) int64 {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}
