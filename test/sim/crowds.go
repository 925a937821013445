package sim

import (
	"fmt"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

// The servers report changes to strings alone. So the scripts are made to copy a crowd's set
// into a string each time that they have saved it, and the tenures come from that copy.

const (
	usualRoom = 8
	standIn   = "00000000-0000-8000-8000-000000000000"

	copySuffix = "/copy"
	saveCrowd  = "crowds.saveJoiners(group.crowd, ms)"
	copyCrowd  = " call('SET', GATE .. '" + copySuffix + "', key .. table.concat(call('ZRANGE', group.crowd.set, '-', '(0', 'BYLEX')))" +
		" call('DEL', GATE .. '" + copySuffix + "')"
)

// withRoom leaves a key's text room for that many members, so that a few callers make a crowd.
func withRoom(script string, room int) string {
	if !strings.Contains(script, "function openShares") {
		return script
	}
	const declared = "local ROOM = "
	for old, patched := range map[string]string{
		fmt.Sprint(declared, usualRoom): fmt.Sprint(declared, room),
		saveCrowd:                       saveCrowd + copyCrowd,
	} {
		if strings.Count(script, old) != 1 {
			panic("make crowds.go fit the scripts again: " + old)
		}
		script = strings.Replace(script, old, patched, 1)
	}
	return script
}

// crowdCopies has the members that each stand-in has stood for.
type crowdCopies struct {
	members map[string][]member // by the key and the stand-in's label; early counts from the stand-in's end
	waiting simnet.Change       // of a key whose crowd is about to be copied
}

// standInOf returns the label of value's stand-in, if it has one.
func standInOf(value string) string {
	if strings.Contains(value, standIn) {
		for _, m := range membersOf(value) {
			if m.token == standIn {
				return m.owner
			}
		}
	}
	return ""
}

// complete returns a change once its members are known: c itself, or the one that waited for c.
func (s *crowdCopies) complete(c simnet.Change) (_ simnet.Change, known bool) {
	if strings.HasSuffix(c.Key, copySuffix) && !c.Gone {
		s.members[s.waiting.Key+standInOf(s.waiting.Value)] = membersOf(c.Value)
		return s.waiting, true
	}
	if label := standInOf(c.Value); label != "" && s.members[c.Key+label] == nil {
		s.waiting = c
		return c, false
	}
	return c, true
}

// holders returns the members of a changed key, with a crowd in the place of its stand-in.
func (s *crowdCopies) holders(c simnet.Change) (all []member) {
	for _, m := range membersOf(c.Value) {
		if m.token != standIn {
			all = append(all, m)
			continue
		}
		for _, one := range s.members[c.Key+m.owner] {
			one.early += m.early
			all = append(all, one)
		}
	}
	return all
}

// awaitsTheLedger reports whether name is the set of a crowd that was not released, and is
// kept by a ledger's copy of its key, or else runs out within a day of that.
func (w *world) awaitsTheLedger(name string) bool {
	gate, hash, isCrowd := strings.Cut(name, "*")
	if !isCrowd || !w.ledgered() {
		return false
	}
	millis := w.command("PTTL", name).(int64)
	if left := time.Duration(millis) * time.Millisecond; left > 0 {
		return left <= 24*time.Hour+w.setBack()
	}
	copies := w.command("ZRANGE", gate+"/ledger", "["+hash, "("+hash+":", "BYLEX")
	return strings.Contains(fmt.Sprint(copies), standIn)
}
