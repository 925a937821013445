package sim

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/internal/testkit/memredis"
)

var rebuild = flag.Bool("sim.rebuild", false, "also try the broken variants that need the Go compiler")

// A variant breaks the product in one way. Within its scenarios, some history must then break its rule.
type variant struct {
	name, scenarios, rule string

	needs    func(setup) bool // if set, other seeds are skipped, to save time
	wrap     func(store.Store) store.Store
	old, new string // an edit to the Lua, or to file
	file     string // in internal/engine
}

var variants = append([]variant{
	// The rules that keep a grant on release safe.
	{
		name: "the deadline counts from when the notice came", scenarios: "late", rule: "the holder hears first",
		wrap: func(s store.Store) store.Store { return &restamping{Store: s, epoch: time.Now()} },
	},
	{
		name: "a handed key has no fresh fence", scenarios: "line", rule: "fences grow",
		old: `' ' .. digits(fence()) .. ' '`, new: `' ' .. call('GET', FENCE) .. ' '`,
	},
	{
		name: "a token is handed its key twice", scenarios: "quiet", rule: "tokens serve once",
		old: "hand({key}, entry, presence, text)", // once only, or the key would go to and fro for the rest of the history
		new: "hand({key}, entry, presence, text) if call('SET', GATE .. 'once', '', 'NX') then return end",
	},
	{
		name: "a handed key gets its whole TTL", scenarios: "dead", rule: "keys are not idle",
		old: "math.min(tonumber(ms), call('PTTL', presence))", new: "tonumber(ms)",
	},
	{
		name: "a handed key is left to its usual renewal", scenarios: "line", rule: "ValidUntil is whole",
		wrap: func(s store.Store) store.Store { return &skippingFirstRenewal{Store: s} },
	},
	{
		name: "ValidUntil does not wait for the first renewal", scenarios: "line", rule: "ValidUntil is whole",
		file: "lease.go", old: "case <-l.firm:", new: "default:",
	},
	{
		name: "a check-in does not recover a grant", scenarios: "deaf", rule: "keys are not idle",
		old: "own(first, last, value) == 0", new: "false",
	},
	{
		name: "leaving the line keeps a grant that raced with it", scenarios: "line", rule: "nothing left",
		old: "if from <= to then", new: "if from <= to and placeText == '' then",
	},
	{
		name: "a handed key is not confirmed by replicas", scenarios: "failover", rule: "the holder hears first", needs: replicas,
		wrap: editing(func(r *store.Request) {
			if r.Verb == store.Take && r.Place.Ticket != 0 {
				r.Replicas = 0
			}
		}),
	},
	{
		name: "a notice is trusted in spite of WithReplicas", scenarios: "failover", rule: "the holder hears first", needs: replicas,
		file: "attempt.go", old: "|| a.Replicas > 0", new: "",
	},
	{
		name: "those who cannot be handed their keys are not woken", scenarios: "line", rule: "keys are not idle",
		old: "local function wake(entry)", new: "local function wake(entry) do return end",
	},
	{
		name: "the last release's waiters are not woken", scenarios: "format1", rule: "outsiders get a turn",
		old: "if older and not quiet then", new: "if false then",
	},
	{
		name: "every turn goes from hand to hand", scenarios: "outsider", rule: "outsiders get a turn",
		wrap: editing(func(r *store.Request) { r.Gap = 0 }),
	},

	// Other promises.
	{
		name: "keys last for half their TTL", scenarios: "late", rule: "no more holders than allowed",
		wrap: editing(func(r *store.Request) { r.TTL /= 2 }),
	},
	{
		name: "the deadline counts from the reply", scenarios: "late", rule: "the holder hears first",
		file: "lease.go", old: "g.life, g.sent)", new: "g.life, now)",
	},
	{
		name: "a release ignores the token", scenarios: "calm", rule: "the holder hears first",
		old: "call('DEL', unpack(mine, from, to))\n    end", new: "end call('DEL', unpack(KEYS, first, last))",
	},
	{
		name: "a lease over several slots leaves their counters", scenarios: "calm", rule: "fences grow",
		needs: func(s setup) bool { return s.fenceAhead && s.slots > 1 },
		wrap:  editing(func(r *store.Request) { r.Floor = min(r.Floor, 1) }),
	},
	{
		name: "several grants advance the counter by one", scenarios: "calm", rule: "fences grow",
		needs: func(s setup) bool { return s.fenceAhead },
		old:   "if lastFence ~= savedFence then", new: "if false then",
	},
	{
		name: "a minimum hold is ignored", scenarios: "race", rule: "holds are bounded",
		old: "if ms ~= '0' then", new: "if false then",
	},
	{
		name: "rivals over several slots all roll back", scenarios: "race", rule: "somebody wins",
		wrap: editing(func(r *store.Request) { r.Unfinished = 0 }),
	},
	{
		name: "the last to come is served first", scenarios: "line", rule: "arrival order",
		old: "key, digits(ticket), entry)", new: "key, digits(2^52 - ticket), entry)",
	},
	{
		name: "a batch never runs out of patience", scenarios: "stuck", rule: "keys are not idle",
		file: "place.go", old: "firstPatience = time.Second", new: "firstPatience = time.Hour",
	},
}, sharingVariants...)

func replicas(s setup) bool { return s.withReplicas }

// tries is several times what the most elusive variant needs.
const tries = 1500

func TestEveryBrokenVariantIsCaught(t *testing.T) {
	for _, v := range variants {
		t.Run(v.name, func(t *testing.T) {
			t.Parallel()
			if v.file != "" {
				v.rebuildAndHunt(t)
				return
			}
			p := player{scenarios: named(t, v.scenarios), wrap: v.wrap, lua: memredis.NewInterpreter()}
			edits := 1
			if v.old != "" {
				p.lua.Rewrite = func(source string) string {
					edits = strings.Count(source, v.old)
					return strings.Replace(source, v.old, v.new, 1)
				}
			}
			v.hunt(t, p, func() {
				if edits != 1 {
					t.Fatalf("the script has %q %d times: make this variant fit it again", v.old, edits)
				}
			})
		})
	}
}

func (v variant) hunt(t *testing.T, p player, afterEach func()) {
	for seed := range uint64(tries) {
		if v.needs != nil && !v.needs(newSetup(seed, newDice(seed, 0))) {
			continue
		}
		found := p.play(t, seed).check()
		afterEach()
		if i := slices.IndexFunc(found, func(broken violation) bool { return broken.rule == v.rule }); i >= 0 {
			t.Logf("caught in seed %d: %s", seed, found[i].text)
			return
		}
	}
	t.Errorf("no history broke %q", v.rule)
}

// variantVariable tells a rebuilt test binary which variant it is.
const variantVariable = "LEASEHOLD_SIM_VARIANT"

func (v variant) rebuildAndHunt(t *testing.T) {
	if os.Getenv(variantVariable) == v.name {
		v.hunt(t, player{scenarios: named(t, v.scenarios), lua: memredis.NewInterpreter()}, func() {})
		return
	}
	if !*rebuild {
		t.Skip("needs -sim.rebuild")
	}
	path, err := filepath.Abs(filepath.Join("..", "..", "internal", "engine", v.file))
	source, readErr := os.ReadFile(path)
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	if n := strings.Count(string(source), v.old); n != 1 {
		t.Fatalf("%s has %q %d times: make this variant fit it again", v.file, v.old, n)
	}
	edited, overlay := filepath.Join(t.TempDir(), v.file), filepath.Join(t.TempDir(), "overlay.json")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {path: edited}})
	if err := errors.Join(err,
		os.WriteFile(edited, []byte(strings.Replace(string(source), v.old, v.new, 1)), 0o600),
		os.WriteFile(overlay, replacements, 0o600),
	); err != nil {
		t.Fatal(err)
	}

	command := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-v", "-vet=off", "-overlay", overlay, "-run", "^"+t.Name()+"$")
	command.Env = append(os.Environ(), variantVariable+"="+v.name)
	output, err := command.CombinedOutput()
	_, caught, found := strings.Cut(string(output), "caught in ")
	if err != nil || !found {
		t.Fatalf("%v\n%s", err, output)
	}
	caught, _, _ = strings.Cut(caught, "\n")
	t.Log("caught in " + caught)
}

// editing changes each request on its way to the store.
func editing(edit func(*store.Request)) func(store.Store) store.Store {
	return func(s store.Store) store.Store { return edited{s, edit} }
}

type edited struct {
	store.Store
	edit func(*store.Request)
}

func (s edited) Send(ops []store.Op) *store.Flight {
	for i := range ops {
		s.edit(&ops[i].Request)
	}
	return s.Store.Send(ops)
}

// overhearing shows each notice to a function first.
type overhearing struct {
	store.Listener
	hear func(*store.Notice)
}

func (l overhearing) Notice(n store.Notice) {
	l.hear(&n)
	l.Listener.Notice(n)
}

// restamping makes each notice seem to answer a check-in that has only just been sent.
type restamping struct {
	store.Store
	epoch time.Time
}

func (s *restamping) Listen(key string, l store.Listener) {
	s.Store.Listen(key, overhearing{l, func(n *store.Notice) { n.Stamp = time.Since(s.epoch) }})
}

// skippingFirstRenewal fails the renewal that follows a notice, which leaves the lease to its usual schedule.
type skippingFirstRenewal struct {
	store.Store
	handed sync.Map // by token
}

func (s *skippingFirstRenewal) Listen(key string, l store.Listener) {
	s.Store.Listen(key, overhearing{l, func(n *store.Notice) { s.handed.Store(n.Token, true) }})
}

func (s *skippingFirstRenewal) Send(ops []store.Op) *store.Flight {
	if len(ops) == 1 && ops[0].Verb == store.Renew {
		if _, first := s.handed.LoadAndDelete(ops[0].Value.Token()); first {
			f := store.NewFlight(ops)
			f.Withdraw()
			return f
		}
	}
	return s.Store.Send(ops)
}
