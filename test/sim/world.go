package sim

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/newserver"
	"github.com/leasehold/leasehold/internal/testkit/memredis"
	"github.com/leasehold/leasehold/internal/testkit/simnet"
	"github.com/leasehold/leasehold/lease"
)

// timeLimit is far more than any scenario needs, unless a caller is stuck.
const timeLimit = 30 * time.Minute

// A world plays one history.
type world struct {
	*history
	net   *simnet.Network
	dice  dice // the scenario's own
	start time.Time
	ctx   context.Context // ends at the time limit

	seats   []*seat
	callers sync.WaitGroup
	chores  sync.WaitGroup  // faults under way
	done    context.Context // ends when the callers have finished

	mu     sync.Mutex // guards the history's slices and maps, locks and crowds
	locks  map[string]lock
	crowds crowdCopies
}

// A seat is a place for one client at a time. When that is killed or closed, another takes over.
type seat struct {
	world   *world
	process atomic.Pointer[process]
}

type process struct {
	world  *world
	life   *clientLife
	link   *simnet.Link
	rdb    redis.UniversalClient
	client *lease.Client
}

// A player plays one history at a time.
type player struct {
	scenarios []scenario
	rewrite   func(source string) string // if set, edits the Lua
	trace     bool                       // record each run of a script
}

func (p player) edited(script string) string {
	if p.rewrite == nil {
		return script
	}
	return p.rewrite(script)
}

// play runs the history that a seed stands for.
func (p player) play(t *testing.T, seed uint64) (h *history) {
	r := newDice(seed, 0)
	h = &history{setup: newSetup(seed, r), tenures: map[string][]*tenure{}, answers: map[string][]answer{}, gaveUp: never}
	chosen := chooseScenario(r, p.scenarios)
	if h.scenario = chosen.name; strings.HasPrefix(chosen.name, "slow") {
		h.slowDown(r)
	}
	if strings.HasPrefix(chosen.name, "evict") {
		h.eviction = volatileLRU
	}
	h.newServer = h.newServer && slices.Contains(untimed, chosen.name)
	defer func() {
		if leak := recover(); leak != nil { // synctest panics if a goroutine outlives the history
			h.crash = fmt.Sprint(leak)
		}
		h.index()
	}()
	synctest.Test(t, func(*testing.T) {
		w := &world{history: h, dice: r, start: time.Now(), locks: map[string]lock{}, crowds: crowdCopies{members: map[string][]member{}}}
		config := simnet.Config{
			Seed: seed, Cluster: h.cluster, Clocks: h.clocks, Latency: h.latency, Jitter: h.jitter(),
			ReplicaLatency: h.replicaLatency(), MSetEx: h.msetex, Rewrite: func(script string) string { return withRoom(p.edited(script), h.room) },
			DenyInfo: h.denyInfo, Eviction: h.eviction, OnChange: w.noteChange, OnAnswer: w.noteAnswers,
		}
		if p.trace {
			config.OnCommand = w.noteScript
		}
		w.net = simnet.New(config)
		w.run(chosen)
	})
	return h
}

func (w *world) run(s scenario) {
	var giveUp, finish context.CancelFunc
	w.ctx, giveUp = context.WithCancel(context.Background())
	w.done, finish = context.WithCancel(w.ctx)
	defer giveUp()
	limit := time.AfterFunc(timeLimit, giveUp)
	w.prepare()
	if w.fenceAhead {
		w.advanceFences()
	}

	s.begin(w)
	w.callers.Wait()
	if w.ctx.Err() != nil {
		w.gaveUp = timeLimit
	}
	finish()
	w.chores.Wait()
	w.awaitLateRequests()

	if slices.ContainsFunc(w.faults, func(f fault) bool { return f.sign }) {
		w.seats[0].probe()
	}
	limit.Stop()

	// The clients stay open, so that whatever they wrongly keep alive shows.
	time.Sleep(aftermath + 2*atMost(w.longestTTL()+presenceLife) + atMost(w.setBack()))
	w.leftBehind = slices.DeleteFunc(slices.DeleteFunc(w.net.Keys(), staysForGood), w.awaitsTheLedger)
	for _, s := range w.seats {
		s.call(request{verb: do, keys: w.keys(4), noWait: true, due: never - 1})
		s.process.Load().close()
	}
	time.Sleep(readTimeout)
	synctest.Wait()
	w.requests = w.net.Requests()
	w.countRecords()
}

// prepare writes the rolls, as an earlier client would have. The history begins after that.
func (w *world) prepare() {
	if w.newServer {
		for node := range w.clocks {
			w.record(fault{name: "it is new", node: node, sign: true}, 0)
		}
		return
	}
	rdb := redis.NewUniversalClient(w.net.Link().Options())
	defer rdb.Close()
	if err := newserver.Prepare(w.ctx, rdb, prefix); err != nil {
		panic(err)
	}
	w.start, w.recoveries = time.Now(), nil
}

// countRecords notes the size of the ledgers, and of the rolls on which the last calls were made.
func (w *world) countRecords() {
	for _, name := range w.net.Keys() {
		used := slices.ContainsFunc(w.keys(4), func(key string) bool { return w.net.NodeFor(prefix+key) == w.net.NodeFor(name) })
		switch {
		case strings.HasSuffix(name, "/ledger"):
			w.inLedgers += int(w.command("ZCARD", name).(int64))
		case used && (strings.HasSuffix(name, "/roll") || strings.HasSuffix(name, "/terms") || strings.HasSuffix(name, "/awaited")):
			w.onRolls = append(w.onRolls, w.command("ZRANGE", name, "0", "-1").([]any)...)
		}
	}
}

// staysForGood reports whether a key is one of those that have no TTL.
func staysForGood(key string) bool {
	return strings.HasPrefix(key, fenceKey) || strings.HasPrefix(key, helperMark) &&
		slices.Contains([]string{"era", "roll", "terms", "awaited", "seal", "reclaims", "ledger"}, path.Base(key))
}

func (w *world) now() moment { return time.Since(w.start) }

// awaitLateRequests returns once no fault holds up a request, which could still write a key.
func (w *world) awaitLateRequests() {
	for _, f := range w.faults {
		if f.delays {
			time.Sleep(f.to - w.now())
		}
	}
}

const fenceKey = helperMark + "fence"

var fenceKeys sync.Map // by slot, since finding one takes a millisecond

// fenceKeyFor returns the name of the counter in the slot of key.
func (s setup) fenceKeyFor(key string) string {
	if !s.cluster {
		return fenceKey
	}
	slot := memredis.Slot(key)
	if name, known := fenceKeys.Load(slot); known {
		return name.(string)
	}
	for n := 0; ; n++ {
		if name := fenceKey + ":" + strconv.Itoa(n); memredis.Slot(name) == slot {
			fenceKeys.Store(slot, name)
			return name
		}
	}
}

// advanceFences puts some counters years ahead of the clock and of each other, where the clock cannot hide a mistake.
func (w *world) advanceFences() {
	for _, key := range w.dice.some(w.keys(w.slots), w.dice.between(1, w.slots)) {
		w.command("SET", w.fenceKeyFor(key), strconv.FormatInt(2e15+w.dice.Int64N(1e15), 10))
	}
}

// command is for a command that cannot fail, sent by someone other than a client.
func (w *world) command(args ...string) any {
	reply, err := w.net.Do(args...)
	if err != nil {
		panic(err)
	}
	return reply
}

// addSeats is for a scenario's own goroutine.
func (w *world) addSeats(n int) []*seat {
	for range n {
		s := &seat{world: w}
		s.process.Store(w.newProcess())
		w.seats = append(w.seats, s)
	}
	return w.seats[len(w.seats)-n:]
}

func (w *world) newProcess() *process {
	p := &process{world: w, link: w.net.Link()}
	p.life = &clientLife{id: p.link.Number(), closing: never, closed: never}
	p.rdb = redis.NewUniversalClient(p.link.Options())
	var err error
	if p.client, err = lease.New(p.rdb, lease.WithOwner(fmt.Sprint("client ", p.life.id)), lease.WithRestartGrace(w.grace)); err != nil {
		panic(err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.clients = append(w.clients, p.life)
	return p
}

func (p *process) close() {
	p.life.closing = p.world.now()
	_ = p.client.Close() // under faults it may have keys to report
	p.life.closed = p.world.now()
	_ = p.rdb.Close() // fails only if it is closed already
}

// spawn starts a caller after a delay. The history goes on until all have returned.
func (w *world) spawn(after time.Duration, caller func(dice)) {
	r := w.dice.split()
	w.callers.Go(func() {
		time.Sleep(after)
		caller(r)
	})
}

// meanwhile starts something that must return soon after w.done ends.
func (w *world) meanwhile(chore func(dice)) {
	r := w.dice.split()
	w.chores.Go(func() { chore(r) })
}
