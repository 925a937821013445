package protocol

import (
	"cmp"
	"embed"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

type program struct{ source, sha string }

func loadProgram() program {
	var source strings.Builder
	for _, name := range []string{"prelude", "shortcut", "keys", "queue", "verbs", "main"} {
		text, _ := luaFiles.ReadFile("lua/" + name + ".lua") // embedded, so it cannot fail
		source.Write(text)
	}
	return program{source: source.String(), sha: redis.NewScript(source.String()).Hash()}
}

// A script is one run of the program, for operations in one slot.
type script struct {
	ops        []*Op
	keys       int
	bare       bool // one key and no helper keys, which a half-moved slot still serves
	withSource bool
	route      route
	redirects  int

	cmd       *redis.Cmd
	shortfall error // of replicas
}

// pack groups operations into as few scripts as it can, in order within a slot.
func pack(ops []*Op) []*script {
	slices.SortStableFunc(ops, func(a, b *Op) int { return cmp.Compare(a.Slot, b.Slot) })
	var scripts []*script
	for len(ops) > 0 {
		n, keys := 1, len(ops[0].Keys)
		for ; n < len(ops) && ops[n].Slot == ops[0].Slot && keys+len(ops[n].Keys) <= PartKeys; n++ {
			keys += len(ops[n].Keys)
		}
		scripts, ops = append(scripts, &script{ops: ops[:n], keys: keys}), ops[n:]
	}
	return scripts
}

// encode builds the command in the form that lua/prelude.lua describes.
func (c *Conn) encode(s *script) *redis.Cmd {
	const head, helpers, fields = 3, 3, 7
	args := make([]any, head, head+helpers+s.keys+1+fields*len(s.ops))
	if s.withSource {
		args[0], args[1] = "eval", c.program.source
	} else {
		args[0], args[1] = "evalsha", c.program.sha
	}
	if !s.bare {
		for _, key := range c.layout.helperKeys(s.ops[0].Slot) {
			args = append(args, key)
		}
	}
	for _, op := range s.ops {
		args = appendPrefixed(args, c.layout.prefix, op.Keys)
	}
	args[2] = len(args) - head

	switch {
	case s.bare:
		args = append(args, "bare")
	case c.noMSETEX.Load():
		args = append(args, "set")
	default:
		args = append(args, "msetex")
	}
	for _, op := range s.ops {
		verb, detail, number := op.fields()
		args = append(args, verb, len(op.Keys), string(op.Value), millis(op.TTL), string(op.Place.Ticket), detail, number)
	}
	cmd := redis.NewCmd(c.ctx, args...)
	cmd.SetFirstKeyPos(head)
	return cmd
}

// appendPrefixed cuts all the names from one allocation.
func appendPrefixed(args []any, prefix string, keys []string) []any {
	size := len(keys) * len(prefix)
	for _, key := range keys {
		size += len(key)
	}
	var names strings.Builder
	names.Grow(size)
	for _, key := range keys {
		start := names.Len()
		names.WriteString(prefix)
		names.WriteString(key)
		args = append(args, names.String()[start:])
	}
	return args
}

// millis rounds up, so that no key runs out before its holder expects.
func millis(d time.Duration) int64 {
	ms := d.Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}

func (r *Request) fields() (verb, detail string, number int64) {
	if r.Place.Barge {
		detail = "b"
	}
	switch r.Verb {
	case Take:
		if r.Place.Join {
			detail += "j"
		}
		return "take", detail, int64(r.Place.At)
	case TakeSome:
		return "some", detail, int64(r.Limit)
	case Renew:
		return "renew", "", r.RaiseFence
	case Release:
		return "release", string(r.Retired), 0
	case Wait:
		return "wait", detail, 0
	case Leave:
		return "leave", "", 0
	default:
		return "look", "", 0
	}
}

// deliver ends each of a script's operations with its share of the reply.
func (c *Conn) deliver(s *script) {
	replies, _ := s.cmd.Val().([]any)
	if len(replies) > len(s.ops) {
		c.noMSETEX.Store(true)
	}
	for i, op := range s.ops {
		r := op.decode(element[any](replies, i))
		wrote := r.Fence > 0 || op.Verb == Renew && r.Err == nil && r.Gone == ""
		if wrote && s.shortfall != nil {
			r = Result{Err: s.shortfall}
		}
		op.end(r)
	}
}

func (op *Op) decode(reply any) Result {
	var r Result
	var number int64
	valid := true
	keyAt := func(position int64) string {
		if position < 1 || position > int64(len(op.Keys)) {
			valid = false
			return ""
		}
		return op.Keys[position-1]
	}

	switch reply := reply.(type) {
	case string:
		return Result{Err: scriptError(reply)}
	case int64:
		number = reply
	case []any:
		number, r.Ticket = element[int64](reply, 0), Ticket(element[string](reply, 1))
		for _, entry := range element[[]any](reply, 2) {
			h, _ := entry.([]any)
			r.Holders = append(r.Holders, newHolder(keyAt(element[int64](h, 0)), element[int64](h, 1), element[string](h, 2), element[string](h, 3)))
		}
		taken := element[[]any](reply, 3)
		for i := range taken {
			r.Taken = append(r.Taken, keyAt(element[int64](taken, i)))
		}
	default:
		valid = false
	}

	switch op.Verb {
	case Take, TakeSome:
		r.Fence = number
		valid = valid && (number > 0) != (len(r.Holders) > 0)
	case Renew, Release:
		if number != 0 {
			r.Gone = keyAt(number)
		}
	case Wait:
		r.Lapsed = number != 0
	}
	if !valid {
		return Result{Err: errors.New("the script's reply is malformed")}
	}
	return r
}

// element returns values[i] if it is there and is a T, and else the zero T.
func element[T any](values []any, i int) (value T) {
	if i < len(values) {
		value, _ = values[i].(T)
	}
	return value
}
