// Package redisstore is the [store.Store] for Redis: what is stored, the script
// that reads and writes it, their encoding, and what Redis's errors mean.
package redisstore

import (
	"context"
	"crypto/rand"
	"iter"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/internal/transport"
)

const clientIDLength = 16

// A Store keeps locks in one Redis deployment, under one key prefix.
type Store struct {
	wire     transport.Wire
	conn     *transport.Conn
	prefix   string
	clientID string
	leadArgs [modeCount][len(verbNames)][]any

	layout   atomic.Pointer[layout]
	learning singleflight.Group
	noMSETEX atomic.Bool

	listen     sync.Once
	subscriber *subscriber
}

// New does no I/O. Closing the Store closes wire.
func New(wire transport.Wire, prefix string) *Store {
	s := &Store{wire: wire, conn: transport.New(wire, loadScript(), prefix), prefix: prefix, clientID: rand.Text()[:clientIDLength], leadArgs: leadArgs()}
	s.layout.Store(newLayout(prefix, s.clientID, wire.Clustered()))
	return s
}

// Split implements [store.Store].
func (s *Store) Split(keys []string) []store.Part { return s.layout.Load().split(keys) }

// Close implements [store.Store].
func (s *Store) Close() { s.conn.Close() }

// Send implements [store.Store].
func (s *Store) Send(ops []store.Op) *store.Flight { return s.send(ops, !bare) }

// bare is for operations on one key, to be sent without the helper keys.
const bare = true

func (s *Store) send(ops []store.Op, bare bool) *store.Flight {
	f, l := store.NewFlight(ops), s.layout.Load()
	tasks, owners := make([]transport.Task, 0, len(ops)), make([]pending, len(ops))
	for i := range ops {
		p := &owners[i]
		*p = pending{Op: &ops[i], store: s, layout: l, bare: bare}
		if bare || l.fits(p.Part) {
			tasks = append(tasks, s.encode(p))
		} else if p.Claim() {
			go func() { p.End(s.misfit(p.Op)) }()
		}
	}
	s.conn.Send(tasks)
	return f
}

// A pending operation is with the transport.
type pending struct {
	*store.Op
	store  *Store
	layout *layout
	bare   bool
	args   [7]any
}

// Done ends the operation, or starts the further steps that will.
func (p *pending) Done(reply any, err, shortfall error) {
	if err != nil {
		p.fail(err)
		return
	}
	r, noMSETEX := decode(p.Op, reply)
	if noMSETEX {
		p.store.noMSETEX.Store(true)
	}
	switch wrote := r.Fence > 0 || p.Verb == store.Renew && r.Err == nil; {
	case wrote && shortfall != nil:
		p.End(store.Result{Gone: r.Gone, Missing: r.Missing, Err: &store.Failure{Err: shortfall, Class: Classify(shortfall).Class, Effect: store.Partial}})
	case r.Fence > 0 && p.layout.learned && !p.bare:
		go func(r store.Result) { p.End(p.store.withFence(p.Op, r)) }(r) // a copy, so that r stays on the stack
	default:
		p.End(r)
	}
}

func (p *pending) fail(err error) {
	s, clustered := p.store, p.store.wire.Clustered()
	switch code := errorCode(err); {
	case !clustered && (code == "MOVED" || code == "ASK"):
		p.End(store.Result{Err: ErrClusterNode})
	case p.bare:
		p.End(store.Result{Err: Classify(err)})
	case code == "CROSSSLOT" && !p.layout.sharded && !clustered:
		go func() {
			if err := s.learnSlots(); err != nil {
				p.End(store.Result{Err: err})
			} else {
				p.End(s.misfit(p.Op))
			}
		}()
	case code == "ASK" || code == "TRYAGAIN" || code == "CROSSSLOT":
		go func() { p.End(s.piecemeal(p.Op)) }()
	default:
		p.End(store.Result{Err: Classify(err)})
	}
}

// learnSlots is for a single endpoint that keeps each script to one slot. One
// node of a larger cluster does that too, but does not serve every slot.
func (s *Store) learnSlots() error {
	const samples = 64
	_, err, _ := s.learning.Do("", func() (any, error) {
		if s.layout.Load().learned {
			return nil, nil
		}
		l := newLayout(s.prefix, s.clientID, true)
		var spread store.Part
		for i := range samples {
			spread.Keys = append(spread.Keys, l.counter(i * (transport.SlotCount - 1) / (samples - 1) % len(l.helpers)).Keys[0])
		}
		if err := s.keyByKey(store.Request{Verb: store.Look}, spread).Err; err != nil {
			return nil, err
		}
		l.learned = l.sharded
		s.layout.Store(l)
		return nil, nil
	})
	return err
}

// misfit serves an operation that was split before the slots were learned.
func (s *Store) misfit(op *store.Op) store.Result {
	if (op.Verb == store.Take || op.Verb == store.TakeSome || op.Verb == store.Wait) && s.layout.Load().learned {
		return store.Result{Err: store.ErrSplitAgain}
	}
	return s.piecemeal(op)
}

// Scan implements [store.Store].
func (s *Store) Scan(ctx context.Context) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		for keys, err := range s.wire.Scan(ctx, s.layout.Load().pattern()) {
			if err != nil {
				yield(nil, Classify(err))
				return
			}
			if !yield(s.layout.Load().callersNames(keys), nil) {
				return
			}
		}
	}
}
