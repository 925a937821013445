package sim

import (
	"time"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

// A blow does one fault, which lasts for about d, and returns when it is over.
type blow func(w *world, r dice, d time.Duration)

var (
	// outages only keep a client from Redis for a while.
	outages = []blow{cutOff, dropReplies, refuse, hangUp, pause, failOverCleanly}
	blows   = append([]blow{
		jumble, jumble, jumble, delayMessages, delayMessages, flushScripts, kill, closeClient,
		failOverBehind, loseData, loseData, loseData, attachReplica, evict, deleteKey, breakKey,
	}, outages...)
)

// storm strikes a number of times, with a few kinds of blow, so that rare pairs meet often.
func (w *world) storm(strikes int, gap time.Duration) {
	w.meanwhile(func(r dice) {
		kinds := make([]blow, r.between(1, 5))
		for i := range kinds {
			kinds[i] = pick(r, blows...)
		}
		for ; strikes > 0 && sleep(w.done, r.duration(0, 2*gap)); strikes-- {
			strike, own := pick(r, kinds...), r.split()
			d := r.duration(time.Millisecond, pick(r, 30*time.Millisecond, w.ttl/2, min(2*w.ttl, 12*time.Second), 2*presenceLife))
			w.chores.Go(func() { strike(w, own, d) })
		}
	})
}

func (w *world) anyStorm() {
	w.storm(w.dice.between(1, 12), pick(w.dice, 30*ms, 300*ms, w.ttl/2))
}

func (w *world) record(f fault, lasts time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f.from = w.now()
	f.to = f.from + lasts
	w.faults = append(w.faults, f)
}

func (w *world) anyProcess(r dice) *process { return pick(r, w.seats...).process.Load() }

func (w *world) anyNode(r dice) int { return r.IntN(len(w.clocks)) }

func (p *process) suffer(name string, f simnet.Faults, d time.Duration) {
	silences := f.DropRequests+f.DropReplies+f.DelayRequests+f.DelayReplies+f.Reset+f.Closed > 0
	p.world.record(fault{name: name, client: p.life, silences: silences, delays: f.DelayRequests > 0}, d+2*f.MaxDelay)
	defer p.link.Inject(f)()
	time.Sleep(d)
}

func cutOff(w *world, r dice, d time.Duration) { w.anyProcess(r).cutOff(d) }

func (p *process) cutOff(d time.Duration) {
	p.suffer("all traffic dropped", simnet.Faults{DropRequests: 1, DropReplies: 1, DropMessages: 1}, d)
}

func dropReplies(w *world, r dice, d time.Duration) {
	w.anyProcess(r).suffer("replies dropped", simnet.Faults{DropReplies: 1}, d)
}

func refuse(w *world, r dice, d time.Duration) {
	w.anyProcess(r).suffer("connections reset", simnet.Faults{Reset: 1}, d)
}

func hangUp(w *world, r dice, d time.Duration) {
	w.anyProcess(r).suffer("connections found closed", simnet.Faults{Closed: pick(r, 0.5, 1)}, d)
}

func jumble(w *world, r dice, d time.Duration) {
	some := func() float64 { return pick(r, 0, 0.05, 0.4) }
	w.anyProcess(r).suffer("traffic jumbled", simnet.Faults{
		DropRequests: some(), DropReplies: some(), DropMessages: some(), Reset: some(), Closed: some(),
		DelayRequests: some(), DelayReplies: some(), DelayMessages: some(),
		MaxDelay: pick(r, 20*time.Millisecond, min(w.ttl, presenceLife), 8*time.Second),
	}, d)
}

func delayMessages(w *world, r dice, d time.Duration) {
	w.anyProcess(r).suffer("wake-ups delayed", simnet.Faults{DelayMessages: 1, MaxDelay: r.duration(time.Millisecond, presenceLife)}, d)
}

func pause(w *world, r dice, d time.Duration) { w.anyProcess(r).pause(d) }

func (p *process) pause(d time.Duration) {
	p.world.record(fault{name: "paused", client: p.life, silences: true}, d)
	p.link.Pause(d)
	time.Sleep(d)
}

func kill(w *world, r dice, _ time.Duration) { pick(r, w.seats...).kill() }

// kill cuts the client off for good. Closing it then only ends its goroutines.
func (s *seat) kill() {
	p := s.process.Swap(s.world.newProcess())
	s.world.record(fault{name: "killed", client: p.life, silences: true}, 2*readTimeout)
	p.link.Kill()
	p.close()
}

func closeClient(w *world, r dice, _ time.Duration) {
	p := pick(r, w.seats...).process.Swap(w.newProcess())
	w.record(fault{name: "closed", client: p.life, harmless: true}, 0)
	p.close()
}

func flushScripts(w *world, r dice, _ time.Duration) { w.flushScripts(w.anyNode(r)) }

func (w *world) flushScripts(node int) {
	w.record(fault{name: "flushed its scripts", node: node, harmless: true, sign: w.denyInfo}, 0)
	w.net.Node(node).FlushScripts()
}

func failOverCleanly(w *world, r dice, d time.Duration) {
	node := w.anyNode(r)
	w.record(fault{name: "failed over, losing nothing", node: node, silences: true, sign: true}, d)
	w.net.Node(node).SwitchOver(d)
	time.Sleep(d)
}

func deleteKey(w *world, r dice, _ time.Duration) { w.erase(pick(r, w.keys(4)...)) }

func (w *world) erase(key string) {
	w.record(fault{name: "key " + key + " deleted", node: w.nodeOf(key), harmless: true}, 0)
	w.net.Erase(prefix + key)
}

func breakKey(w *world, r dice, _ time.Duration) { w.breakKey(r, pick(r, w.keys(4)...)) }

// breakKey has an operator break one of key's holders.
func (w *world) breakKey(r dice, key string) {
	operator := w.newProcess()
	defer operator.close()
	if holders, _ := operator.client.Inspect(w.ctx, []string{key}); len(holders) > 0 { // under faults it may see none
		w.record(fault{name: "key " + key + " broken", node: w.nodeOf(key), harmless: true}, 0)
		_, _ = operator.client.Break(w.ctx, pick(r, holders...)) // the tenures show whether it did
	}
}
