//go:build unix

package faultsuite

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/steps"
)

const startPatience = 30 * time.Second

// A host is where one worker runs, with a network of its own. The proxy is in
// our process, so what a worker has sent still arrives after it is killed.
type host struct {
	spec     workerSpec
	dir      string
	proxy    *faultproxy.Proxy
	servers  []string
	process  *process // nil between two lives
	journals []string
	crashes  []string
	lastUsed map[string]*atomic.Int64 // by server: the instant of the last request there for a lease
}

// boot gives the worker a route to each of addrs, and starts it.
func (h *host) boot(addrs []string) (err error) {
	h.lastUsed = map[string]*atomic.Int64{}
	forLease := steps.Verb(steps.LeaseVerbs...)
	for _, server := range h.servers {
		last := new(atomic.Int64)
		h.lastUsed[server] = last
		h.proxy.Only(server).Count(func(request []byte) bool {
			if forLease(request) {
				last.Store(int64(now()))
			}
			return false
		})
	}
	h.spec.Routes = map[string]string{}
	for _, addr := range addrs {
		if h.spec.Routes[addr], err = h.proxy.Listen(addr); err != nil {
			return err
		}
	}
	return h.start()
}

func (h *host) start() (err error) {
	spec := h.spec
	spec.Seed += uint64(len(h.journals))
	spec.Journal = filepath.Join(h.dir, fmt.Sprintf("worker-%d-life-%d.jsonl", spec.Number, len(h.journals)))
	if err := os.WriteFile(spec.Journal, nil, 0o600); err != nil {
		return err
	}
	h.journals = append(h.journals, spec.Journal)
	if h.process, err = startProcess(spec); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startPatience)
	defer cancel()
	if !h.process.await(ctx, underFaults) {
		return errors.Join(errors.New("a worker did not start"), h.process.kill())
	}
	return nil
}

func (h *host) stop() {
	if h.process == nil {
		return
	}
	if err := h.process.kill(); err != nil {
		h.crashes = append(h.crashes, fmt.Sprintf("worker %d: %v", h.spec.Number, err))
	}
	h.process = nil
}

// faults lists what can befall a worker or its network.
func (h *host) faults() []injector {
	return []injector{
		{"kill worker", h.kill},
		{"pause worker", h.pause},
		{"blocked pool", h.bySignal(blockPoolsSignal)},
		{"proxy errors", h.bySignal(proxyErrorsSignal)},
		{"dead pool", h.onNetwork(func(c *faultproxy.Controls, _ step) { c.Forget() })},
		{"reset connections", h.onNetwork(func(c *faultproxy.Controls, _ step) { c.Reset() })},
		{"cut network", h.cutOff((*faultproxy.Controls).Cut)},
		{"swallow traffic", h.cutOff((*faultproxy.Controls).Swallow)},
		{"delay traffic", h.onNetwork(func(c *faultproxy.Controls, s step) {
			c.Delay(between(s.rng, 0, s.length/2), between(s.rng, 0, s.length/2))
			time.Sleep(s.length)
			c.Heal()
		})},
		{"drop reply", h.onRequests(func(step) faultproxy.Fault { return faultproxy.DropReply() })},
		{"drop request", h.onRequests(func(step) faultproxy.Fault { return faultproxy.DropRequest() })},
		{"hang connection", h.onRequests(func(step) faultproxy.Fault { return faultproxy.Hang() })},
		{"late reply", h.onRequests(func(s step) faultproxy.Fault { return faultproxy.DelayReply(s.length) })},
		{"late request", h.onRequests(func(s step) faultproxy.Fault { return faultproxy.DelayRequest(s.length) })},
	}
}

func (h *host) hit() fault { return fault{target: fmt.Sprint("worker ", h.spec.Number)} }

func (h *host) kill(step) (fault, error) {
	h.stop()
	return h.hit(), h.start()
}

func (h *host) pause(s step) (fault, error) {
	h.process.signal(syscall.SIGSTOP)
	time.Sleep(s.length)
	h.process.signal(syscall.SIGCONT)
	f := h.hit()
	f.absence = &absence{worker: h.spec.Number}
	return f, nil
}

// bySignal has the worker cause a fault itself.
func (h *host) bySignal(s syscall.Signal) injection {
	return func(step) (fault, error) {
		h.process.signal(s)
		time.Sleep(signalledFor)
		return h.hit(), nil
	}
}

// someRoutes chooses all of the worker's routes or, now and then, the one to one server.
func (h *host) someRoutes(s step) (f fault, controls *faultproxy.Controls, server string) {
	f, controls = h.hit(), h.proxy.Controls
	if len(h.servers) > 0 && percent(s.rng, 33) {
		server = h.servers[s.rng.IntN(len(h.servers))]
		f.target, controls = f.target+" to "+server, h.proxy.Only(server)
	}
	return f, controls, server
}

func (h *host) onNetwork(strike func(*faultproxy.Controls, step)) injection {
	return func(s step) (fault, error) {
		f, controls, _ := h.someRoutes(s)
		strike(controls, s)
		return f, nil
	}
}

func (h *host) cutOff(cut func(*faultproxy.Controls)) injection {
	return func(s step) (fault, error) {
		f, controls, server := h.someRoutes(s)
		f.absence = &absence{worker: h.spec.Number, server: server}
		cut(controls)
		time.Sleep(s.length)
		controls.Heal()
		return f, nil
	}
}

// onRequests strikes the next script with a given verb, which makes even
// renewals, a small part of the traffic, a likely target.
func (h *host) onRequests(choose func(step) faultproxy.Fault) injection {
	return func(s step) (fault, error) {
		verbs := []string{"take", "takesome", "checkin", "release", "renew", "swap", "confirm", "visit"}
		verb := verbs[s.rng.IntN(len(verbs))]
		hasVerb := steps.Verb(verb)

		// A trigger cannot be withdrawn, so one that comes too late must never match.
		var spent atomic.Bool
		fired := h.proxy.Once(func(request []byte) bool {
			return !spent.Load() && hasVerb(request) && !spent.Swap(true)
		}, choose(s))
		select {
		case <-fired:
		case <-time.After(shortTTL):
			if !spent.Swap(true) {
				return fault{}, errMissed
			}
		}
		f := h.hit()
		f.target += ", " + verb
		return f, nil
	}
}
