package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A reporter takes a violation: when it showed, on which key if on one, and what it was.
type reporter func(at moment, key, format string, args ...any)

var rules = map[string]func(*history, reporter){
	"no more holders than allowed":          noMoreHoldersThanAllowed,
	"freed keys are let go":                 freedKeysAreLetGo,
	"hand-offs keep their keys":             handOffsKeepTheirKeys,
	"vouchers work once":                    vouchersWorkOnce,
	"no false deadlock":                     noFalseDeadlock,
	"one gives way":                         oneGivesWay,
	"the holder hears first":                holderHearsFirst,
	"tokens serve once":                     tokensServeOnce,
	"fences grow":                           fencesGrow,
	"holds are bounded":                     holdsAreBounded,
	"nothing left":                          nothingLeft,
	"a failed Resume keeps nothing":         failedResumesKeepNothing,
	"no loss is hidden":                     noLossIsHidden,
	"grants match requests":                 grantsMatchRequests,
	"renewed until done":                    renewedUntilDone,
	"every lease starts with its whole TTL": leasesStartWhole,
	"ErrNotGranted is exact":                notGrantedIsExact,
	"results tell the truth":                resultsTellTheTruth,
	"errors separate causes":                errorsSeparateCauses,
	"cancel is prompt":                      cancelIsPrompt,
	"Close ends all":                        closeEndsAll,
	"everyone finishes":                     everyoneFinishes,
	"somebody wins":                         somebodyWins,
	"arrival order":                         arrivalOrder,
	"keys are not idle":                     keysAreNotIdle,
	"waiting is cheap":                      waitingIsCheap,
	"no grant before the reclaims":          noGrantBeforeTheReclaims,
	"a reclaim hides no loss":               reclaimsHideNoLoss,
	"a Break is heard at once":              breaksAreHeardAtOnce,
	"recoveries have a cause":               recoveriesHaveACause,
	"grants resume":                         grantsResume,
	"records stay small":                    recordsStaySmall,
	"outsiders get a turn":                  outsidersGetATurn,
}

type violation struct {
	rule, key, text string
	at              moment
	calls           []*call // those that text names
}

// check returns every violation, the earliest first.
func (h *history) check() (found []violation) {
	for name, rule := range rules {
		rule(h, func(at moment, key, format string, args ...any) {
			v := violation{rule: name, key: key, text: fmt.Sprintf(format, args...), at: at}
			for _, arg := range args {
				if c, is := arg.(*call); is {
					v.calls = append(v.calls, c)
				}
			}
			found = append(found, v)
		})
	}
	slices.SortFunc(found, func(a, b violation) int {
		return cmp.Or(cmp.Compare(a.at, b.at), strings.Compare(a.rule, b.rule), strings.Compare(a.key, b.key))
	})
	return found
}

func (c *call) String() string { return label(c.id) }

type event struct {
	at   moment
	text string
	key  bool // it is always shown
}

// explain tells what led to a violation: the faults, all that its calls did, and the last events on its key.
func (h *history) explain(v violation, lines int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "seed %d broke %q: %s\n%s: %v\n", h.seed, v.rule, v.text, h.scenario, h.setup)
	events := append(h.events(v), event{v.at, "VIOLATION", true})
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	last := slices.IndexFunc(events, func(e event) bool { return e.at > v.at })
	if last < 0 {
		last = len(events)
	}
	for i, e := range events {
		if e.at != never && (e.key || i >= last-lines && i < last+lines/5) {
			fmt.Fprintf(&text, "%12.6f  %s\n", e.at.Seconds(), e.text)
		}
	}
	return text.String()
}

func (h *history) events(v violation) (events []event) {
	add := func(at moment, key bool, format string, args ...any) {
		if at != never {
			events = append(events, event{at, fmt.Sprintf(format, args...), key})
		}
	}
	for _, e := range h.scripts {
		if strings.Contains(e.text, v.key+"|") {
			events = append(events, e)
		}
	}
	for _, f := range h.faults {
		who := fmt.Sprintf("node %d: ", f.node)
		if f.client != nil {
			who = fmt.Sprintf("client %d: ", f.client.id)
		}
		add(f.from, f.from <= v.at, "FAULT %s%s, until %.6f", who, f.name, f.to.Seconds())
	}
	for _, r := range h.recoveries {
		add(r.from, r.from <= v.at, "    Redis: node %d begins a recovery", r.node)
		add(r.to, r.from <= v.at, "    Redis: node %d ends it", r.node)
	}
	for _, c := range h.calls {
		named := slices.Contains(v.calls, c)
		if !named && v.key != "" && !slices.Contains(c.keys, v.key) {
			continue
		}
		add(c.began, named, "%v client %d calls %s", c, c.client.id, c.describe())
		add(c.cancelled, named, "%v is cancelled", c)
		add(c.granted, named, "%v is granted %s, token %.8s, fence %d", c, brief(c.held), c.token, c.fence)
		for key, freed := range c.freed {
			if key == v.key || len(c.keys) < 9 {
				add(freed.from, named, "%v frees %s", c, key)
			}
		}
		add(c.handedOff, named, "%v has handed off", c)
		add(c.ended, named, "%v ends: %v", c, c.cause)
		if c.err != nil || named {
			add(c.returned, named, "%v returns %v", c, c.err)
		}
	}
	for key, tenures := range h.tenures {
		for _, t := range tenures {
			named := slices.ContainsFunc(v.calls, func(c *call) bool { return c.id == t.call && len(c.keys) < 9 })
			if named || key == v.key || v.key == "" {
				add(t.from, named, "    Redis: %s holds %.8s for %s, by %s", key, t.token, label(t.call), cmp.Or(t.verb, "no script"))
				if t.forgotten != 0 {
					add(t.forgotten, named, "    Redis: %s forgets %.8s", key, t.token)
				}
				add(t.to, named, "    Redis: %s drops %.8s%s", key, t.token, map[bool]string{true: ", which ran out"}[t.ranOut])
			}
		}
	}
	return events
}

func (c *call) describe() string {
	text := fmt.Sprintf("%s %s", c.verb, brief(c.keys))
	for _, option := range []struct {
		name string
		d    time.Duration
	}{{"TTL", c.ttl}, {"wait", c.wait}, {"min hold", c.minHold}, {"max hold", c.maxHold}, {"hand-off", c.within}} {
		if option.d > 0 {
			text += fmt.Sprintf(", %s %v", option.name, option.d.Round(time.Microsecond))
		}
	}
	if c.noWait {
		text += ", NoWait"
	}
	if c.permits == anyNumber {
		text += ", Shared"
	} else if c.permits > 0 {
		text += fmt.Sprintf(", %d permits", c.permits)
	}
	if c.resumes != nil {
		text += ", resuming " + c.resumes.String()
	}
	if c.outer != nil {
		text += ", inside " + c.outer.String()
	}
	return text
}

func brief(keys []string) string {
	if len(keys) > 8 {
		return fmt.Sprintf("%d keys", len(keys))
	}
	return fmt.Sprint(keys)
}
