package transport

import (
	"context"
	"sync/atomic"
	"time"
)

// PassArgs follow the lead arguments of a script that takes a pass. Where passes are
// not required, both are empty.
type PassArgs [2]any

// A Pass is arguments that a script gets only over a connection that has been shown
// to lead to one life of one primary.
type Pass struct {
	Identity
	Args  PassArgs
	Until time.Time
	Key   string // a proxy sends it to that primary; empty on a cluster
}

func (p *Pass) probeKeys() []any {
	if p.Key == "" {
		return nil
	}
	return []any{p.Key}
}

// RequirePasses makes none the arguments of a connection that has no pass. It must
// come before any other use of the Conn.
func (c *Conn) RequirePasses(none PassArgs) { *c.noPass = none }

// A Primary is a server that has keys. Two are equal if they are the same one.
type Primary struct{ node *node }

// SetPass replaces the primary's pass, which must never be changed.
func (p Primary) SetPass(pass *Pass) { p.node.server.passes.current.Store(pass) }

// passes are what one server's connections give to scripts.
type passes struct {
	none    *PassArgs // the Conn's
	current atomic.Pointer[Pass]
}

func (p *passes) required() bool { return *p.none != PassArgs{"", ""} }

// greeting is what a new connection is asked.
func (p *passes) greeting(s *socket) examination {
	switch pass := p.current.Load(); {
	case !p.required():
		return examination{}
	case pass == nil:
		return s.evidence.examine("", nil)
	default:
		return s.evidence.examine(pass.Marker, pass.probeKeys())
	}
}

// admit reports whether s leads to the server of the pass, if there is one.
func (p *passes) admit(s *socket) bool {
	pass := p.current.Load()
	return pass == nil || s.evidence.proves(pass.Identity)
}

// argsFor reports false if s must be examined first.
func (p *passes) argsFor(s *socket) (args PassArgs, known bool) {
	switch pass := p.current.Load(); {
	case pass == nil || !time.Now().Before(pass.Until):
		return *p.none, true
	case s.evidence.proves(pass.Identity):
		return pass.Args, true
	default:
		return *p.none, s.evidence.sought == pass.Marker
	}
}

// passFor examines s if the pass is newer than what s has shown. That costs a round
// trip, once. If s leads elsewhere, the older connections are probably outdated.
func (n *node) passFor(ctx context.Context, s *socket) (PassArgs, error) {
	passes := &n.server.passes
	args, known := passes.argsFor(s)
	if !known {
		x := passes.greeting(s)
		if err := s.send(ctx, x.commands()); err != nil && !isReply(err) {
			return args, err
		}
		_ = s.evidence.learn(x) // the script will meet the same error
		args, _ = passes.argsFor(s)
	}
	if !passes.admit(s) {
		n.pool.doubtOlder(s.dialled)
	}
	return args, nil
}
