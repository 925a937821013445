package transport

import (
	"context"
	"strings"
	"sync"
	"time"
)

const maxRedirects = 3

// A courier takes runs to their servers, and follows where those send it.
type courier struct {
	ctx      context.Context // ends at Close
	prefix   string
	topology topology
}

// A route is where runs go: their lane's own node, or one that a redirection named.
type route struct {
	node   *node
	asking bool
}

// exchange ends every task of runs.
func (c *courier) exchange(to route, runs []*run) {
	to.node.supplyScripts(runs)
	to.node.roundTrip(newTrip(runs, c.prefix, to.asking, to.node.readTimeout()))
	c.pursue(to, runs)
}

// pursue follows a trip. It ends the tasks that have an outcome, and sends the rest again.
func (c *courier) pursue(from route, runs []*run) {
	unsettled := c.settle(from, runs)
	if unsettled == nil {
		return
	}
	var routes sync.WaitGroup
	for to, again := range unsettled {
		routes.Go(func() { c.exchange(to, again) })
	}
	routes.Wait()
}

// settle returns the runs that a server has refused, and that may yet succeed.
func (c *courier) settle(from route, runs []*run) map[route][]*run {
	var again map[route][]*run
	resend := func(to route, r *run) {
		if again == nil {
			again = map[route][]*run{}
		}
		again[to] = append(again[to], r)
	}
	var loading *Script
	for _, r := range runs {
		if r.err == nil {
			from.node.served.Store(true)
		}
		if r.err == nil || c.ctx.Err() != nil {
			r.deliver()
			continue
		}
		text, _ := ServerError(r.err)
		switch words := strings.Fields(text); {
		case len(words) == 0 || !r.awaited():
		case words[0] == "NOSCRIPT" && !r.withSource:
			from.node.scripts.Clear()            // it has probably lost the others too
			r.withSource = r.script() != loading // one copy loads it for the rest
			loading = r.script()
			resend(from, r)
			continue
		case words[0] == "NOPERM" && len(r.tasks) > 1: // perhaps for one task's key
			for i := range r.tasks {
				resend(from, &run{tasks: r.tasks[i : i+1]})
			}
			continue
		case len(words) == 3 && (words[0] == "MOVED" || words[0] == "ASK" && r.tasks[0].Alone):
			if to, ok := c.redirect(r, from, words[2], words[0] == "ASK"); ok {
				resend(to, r)
				continue
			}
		}
		c.topology.refresh()
		r.deliver()
	}
	return again
}

func (c *courier) redirect(r *run, from route, addr string, asking bool) (to route, ok bool) {
	if r.redirects == maxRedirects {
		return route{}, false
	}
	r.redirects++
	if !asking {
		c.topology.refresh()
	}
	n := c.topology.nodeAt(addr, from.node)
	return route{n, asking}, n != nil
}

// probe reports whether the primary that now has key runs a script. It waits in no lane.
func (c *courier) probe(key string) (answer bool) {
	n, err := c.topology.nodeFor(c.prefix, key)
	if err != nil {
		return false
	}
	j := newJob(c.ctx, c.ctx, time.Time{}, []Task{{Script: &Script{Source: probeSource}, Keys: []string{key}, Alone: true}})
	e := &j.entries[0]
	e.depart(e.queuedAt)
	c.exchange(route{node: n}, []*run{{tasks: []*entry{e}, withSource: true}})
	return e.outcome.Err == nil
}
