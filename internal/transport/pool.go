package transport

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxIdle = 4

	// A NAT or a firewall may have forgotten a connection that was idle this long.
	maxIdleTime = 30 * time.Second

	// dialTrips is how many round trips a new connection may take, TLS and all.
	dialTrips = 10
)

// A pool has our connections to one server, so that a lease does not depend on the
// application's pools. A socket that is in doubt is replaced, but it is kept until
// then: the server may be full, or no Sentinel may answer.
type pool struct {
	server *server
	watch  *watch
	freed  chan *socket // to a borrower whose dial is late or has failed

	mu      sync.Mutex
	idle    []*socket // the most recently used last
	lent    int
	retired bool // it keeps no idle socket

	doubtedAt atomic.Pointer[time.Time] // see doubtOlder
}

type dialResult struct {
	socket *socket
	err    error
}

// borrow returns a socket, for giveBack.
func (p *pool) borrow(ctx context.Context) (*socket, error) {
	p.closeIdle(p.expired)
	if s := p.takeIdle(p.trusted); s != nil {
		return s, nil
	}

	dialled, served := make(chan dialResult), make(chan struct{})
	defer close(served)
	go p.replenish(ctx, dialled, served)
	patience := time.NewTimer(dialTrips * p.watch.lateAfter())
	defer patience.Stop()
	select {
	case d := <-dialled:
		if d.err != nil {
			return p.makeDo(d.err, patience.C)
		}
		return d.socket, nil
	case <-patience.C:
	}

	if s := p.takeDoubted(); s != nil {
		return s, nil
	}
	select {
	case d := <-dialled:
		if d.err != nil {
			return p.lastResort(d.err)
		}
		return d.socket, nil
	case s := <-p.freed:
		return s, nil
	}
}

// replenish opens a socket for a borrower. If that has been served otherwise, the pool keeps it.
func (p *pool) replenish(ctx context.Context, dialled chan<- dialResult, served <-chan struct{}) {
	s, err := p.server.open(ctx)
	if err == nil {
		p.closeIdle(func(old *socket) bool { return !p.trusted(old) })
		p.mu.Lock()
		p.lent++
		p.mu.Unlock()
	}
	select {
	case dialled <- dialResult{s, err}:
	case <-served:
		if err == nil {
			p.giveBack(s)
		}
	}
}

// makeDo follows a failed dial. It returns a socket that is in doubt, or else one that
// is soon given back.
func (p *pool) makeDo(failure error, patience <-chan time.Time) (*socket, error) {
	if s := p.takeDoubted(); s != nil {
		return s, nil
	}
	p.mu.Lock()
	lent := p.lent
	p.mu.Unlock()
	if lent == 0 {
		return nil, failure
	}
	select {
	case s := <-p.freed:
		return s, nil
	case <-patience:
	case <-p.server.ctx.Done():
	}
	return p.lastResort(failure)
}

// lastResort finds a socket that was given back just before its borrower began to wait.
func (p *pool) lastResort(failure error) (*socket, error) {
	if s := p.takeDoubted(); s != nil {
		return s, nil
	}
	return nil, failure
}

// expired reports whether s must not be used again.
func (p *pool) expired(s *socket) bool {
	given := p.server.client.Options()
	return given.ConnMaxLifetime > 0 && time.Since(s.dialled) > given.ConnMaxLifetime ||
		given.ConnMaxIdleTime > 0 && time.Since(s.idleSince) > given.ConnMaxIdleTime
}

// trusted reports whether there is no doubt about s. One that has been idle since before a
// late trip may have died with that trip's own, and such sockets are not tried one by one.
func (p *pool) trusted(s *socket) bool {
	if doubtedAt := p.doubtedAt.Load(); doubtedAt != nil && s.dialled.Before(*doubtedAt) {
		return false
	}
	now := time.Now()
	return now.Sub(s.idleSince) < maxIdleTime && !p.watch.lateSince(s.idleSince, now) &&
		!p.server.superseded(s, now) && s.proof.holds(now)
}

// doubtOlder stops trusting the sockets that were dialled before then.
func (p *pool) doubtOlder(then time.Time) {
	if known := p.doubtedAt.Load(); known == nil || known.Before(then) {
		p.doubtedAt.Store(&then)
	}
}

// takeIdle lends the most recently used socket that suits, if there is one.
func (p *pool) takeIdle(suits func(*socket) bool) *socket {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, s := range slices.Backward(p.idle) {
		if suits(s) {
			p.idle = slices.Delete(p.idle, i, i+1)
			p.lent++
			return s
		}
	}
	return nil
}

func (p *pool) takeDoubted() *socket {
	s := p.takeIdle(func(s *socket) bool { return !p.expired(s) && !p.server.sentinel.mayHaveLeft(s.proof) })
	if s != nil {
		s.proof.extend()
	}
	return s
}

// giveBack keeps a sound socket. One that broke takes the idle ones with it.
func (p *pool) giveBack(s *socket) {
	s.idleSince = time.Now()
	broken := s.spoiled.Load()
	if !p.keep(s, !broken && !s.wire.interrupted() && !p.expired(s)) {
		s.close()
	}
	if broken {
		p.closeIdle(func(*socket) bool { return true })
	}
}

func (p *pool) keep(s *socket, sound bool) (kept bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if sound && !p.server.sentinel.mayHaveLeft(s.proof) {
		select {
		case p.freed <- s:
			return true
		default:
		}
	}
	p.lent--
	if !sound || p.retired || len(p.idle) == maxIdle {
		return false
	}
	p.idle = append(p.idle, s)
	return true
}

func (p *pool) closeIdle(unwanted func(*socket) bool) {
	var closing []*socket
	p.mu.Lock()
	p.idle = slices.DeleteFunc(p.idle, func(s *socket) bool {
		if !unwanted(s) {
			return false
		}
		closing = append(closing, s)
		return true
	})
	p.mu.Unlock()
	for _, s := range closing {
		s.close()
	}
}

// retire closes the idle sockets, and each that is given back from now on.
func (p *pool) retire() {
	p.mu.Lock()
	p.retired = true
	p.mu.Unlock()
	p.closeIdle(func(*socket) bool { return true })
}
