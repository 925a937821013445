package sim

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

const (
	prefix     = "lease:"
	helperMark = prefix + "~leasehold:"
	outsider   = -1 // in place of a call's id
)

// A tenure is a time for which a key in Redis held one token, alone or among others.
type tenure struct {
	key, token string
	call       int // whose label it bore
	from, to   moment
	ranOut     bool          // or else a command ended it
	ttl        time.Duration // that it began with
	verb       string        // of the script that began it
	revived    bool          // by a loss of the write that had ended it
	removed    bool          // by a deletion or a Break
	broken     bool          // by the latter
	evicted    moment        // since when only the ledger has had it; 0 if the key has it
	forgotten  moment        // when a loss of data or another's reclaim ended it, or undid its last renewal; 0 if none did
	due        moment        // when it would then have run out
	robbed     bool          // it was removed, or else forgotten under one of the named limits
}

func label(callID int) string { return "#" + strconv.Itoa(callID) }

// A lock is what a key in Redis was last seen to hold.
type lock struct {
	text    string
	until   moment
	tenures []*tenure
}

// A member is one holder in a key's value.
type member struct {
	token, owner string
	early        time.Duration // by how much it runs out before the key, on the server's clock
}

// isShared reports whether value has lines for members. A plain lock's second line is its stamp.
func isShared(value string) bool {
	_, rest, more := strings.Cut(value, "\n")
	return more && !strings.HasPrefix(rest, "@")
}

// membersOf reads a plain lock, or the lines of a shared key.
func membersOf(value string) (members []member) {
	first, rest, _ := strings.Cut(value, "\n")
	if !isShared(value) {
		token, owner, _ := strings.Cut(first, " ")
		return []member{{token: token, owner: owner}}
	}
	var expiries []int64
	for line := range strings.SplitSeq(rest, "\n") {
		if strings.HasPrefix(line, "+ ") { // a stamp
			continue
		}
		fields := strings.SplitN(line, " ", 4) // token, limit, expiry, owner
		expiry, err := strconv.ParseInt(fields[2], 10, 64)
		if err != nil {
			panic(err)
		}
		members, expiries = append(members, member{token: fields[0], owner: fields[3]}), append(expiries, expiry)
	}
	for i := range members {
		members[i].early = time.Duration(slices.Max(expiries)-expiries[i]) * time.Millisecond
	}
	return members
}

// noteChange keeps the tenures, from what the servers store.
func (w *world) noteChange(c simnet.Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c, known := w.crowds.complete(c)
	if !known {
		return
	}
	if strings.HasPrefix(c.Key, helperMark) {
		if strings.HasSuffix(c.Key, "/era") {
			w.noteEra(c)
		}
		return
	}
	key, now := strings.TrimPrefix(c.Key, prefix), w.now()
	before, after := w.locks[key], lock{text: c.Value, until: never}
	if !c.Expires.IsZero() {
		after.until = c.Expires.Sub(w.start)
	}
	if c.Cause == simnet.Eviction || c.Cause == simnet.Erasure && w.ledgered() { // the ledger cannot tell them apart
		for _, t := range before.tenures {
			t.evicted = now
		}
		return
	}
	if c.Cause == simnet.Command && before.until > now && before.text == c.Value && isShared(c.Value) {
		for _, t := range before.tenures {
			t.evicted = 0
		}
		return // a shared key's TTL is set just before its text
	}
	var members []member
	if !c.Gone {
		members = w.crowds.holders(c)
	}
	open := slices.DeleteFunc(before.tenures, func(t *tenure) bool { return t.to <= now })
	for _, m := range members {
		until, ttl := after.until, c.TTL-m.early
		if m.early > 0 {
			until = now + scale(until-now, float64(ttl)/float64(c.TTL))
		}
		if i := slices.IndexFunc(open, func(t *tenure) bool { return t.token == m.token }); i >= 0 {
			open[i].prolong(c.Cause, now, until)
			after.tenures, open = append(after.tenures, open[i]), slices.Delete(open, i, i+1)
		} else if until > now {
			t := &tenure{key: key, token: m.token, call: callOf(m.owner), from: now, to: until, ranOut: true, ttl: ttl}
			t.verb, t.revived = verbOf(c.Script), c.Cause == simnet.Loss
			after.tenures, w.tenures[key] = append(after.tenures, t), append(w.tenures[key], t)
		}
	}
	for _, t := range open {
		t.end(c, now)
	}
	w.locks[key] = after
}

// prolong moves the end of a tenure. A change for another member of a shared key only rounds it.
func (t *tenure) prolong(cause simnet.Cause, now, until moment) {
	switch {
	case cause == simnet.Loss && until < t.to-time.Microsecond:
		t.forgotten, t.due = now, max(t.due, t.to)
	case until > t.to+atMost(0):
		t.forgotten = 0
	}
	t.to, t.evicted = until, 0
}

func (t *tenure) end(c simnet.Change, now moment) {
	t.forgotten = 0
	switch verb := verbOf(c.Script); {
	case c.Cause == simnet.Erasure || verb == breakVerb:
		t.removed, t.robbed, t.broken = true, true, verb == breakVerb
	case c.Cause == simnet.Loss || verb == reclaimVerb:
		t.forgotten, t.due = now, max(t.due, t.to)
	}
	t.to, t.ranOut = now, false
}

// forgetEvicted ends the tenures that only a node's ledgers have. A loss of data may take those, and changes no key.
func (w *world) forgetEvicted(node int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for key, l := range w.locks {
		for _, t := range l.tenures {
			if t.evicted != 0 && t.to > w.now() && w.nodeOf(key) == node {
				t.end(simnet.Change{Cause: simnet.Loss}, w.now())
				delete(w.locks, key)
			}
		}
	}
}

// A recovery is a time for which a node's roll said that one was under way.
type recovery struct {
	period
	node int
	era  string
}

func (w *world) noteEra(c simnet.Change) {
	node, now := simnet.Shard(c.Key, len(w.clocks)), w.now()
	var era string
	var underWay bool
	if !c.Gone {
		era, underWay = recoveryIn(c.Value)
	}
	for _, r := range w.recoveries {
		switch {
		case r.node != node || r.to != never:
		case underWay && r.era == era:
			return
		default:
			r.to = now
		}
	}
	if underWay {
		w.recoveries = append(w.recoveries, &recovery{period{now, never}, node, era})
	}
}

func callOf(owner string) int {
	id, err := strconv.Atoi(strings.TrimPrefix(owner, "#"))
	if err != nil {
		return outsider
	}
	return id
}

var longNames = regexp.MustCompile(`(-[0-9a-f]{4}){3}-[0-9a-f]{12}|` + prefix)

// noteScript records a run of a script.
func (w *world) noteScript(client int, run simnet.Exchange) {
	if run.Script == "" {
		return
	}
	keys, args := tasksOf(run)
	text := fmt.Sprintf("    client %d runs %s %s -> %v", client, verbOf(run.Script), strings.Join(slices.Concat(keys, args), "|"), run.Reply)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.scripts = append(w.scripts, event{at: w.now(), text: longNames.ReplaceAllString(text, "")})
}
