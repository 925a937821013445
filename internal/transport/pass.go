package transport

import (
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

// passes are what one server's connections give to scripts.
type passes struct {
	none    *PassArgs // the Conn's
	current atomic.Pointer[Pass]
}

func (p *passes) required() bool { return *p.none != PassArgs{"", ""} }

// greeting is what a new connection is asked.
func (p *passes) greeting(e *evidence) examination {
	switch pass := p.current.Load(); {
	case !p.required():
		return examination{}
	case pass == nil:
		return e.examine("", nil)
	default:
		return e.examine(pass.Marker, pass.probeKeys())
	}
}

// admit reports whether a connection leads to the server of the pass, if there is one.
func (p *passes) admit(e *evidence) bool {
	pass := p.current.Load()
	return pass == nil || e.proves(pass.Identity)
}

// argsFor reports false if the connection must be examined first.
func (p *passes) argsFor(e *evidence) (args PassArgs, known bool) {
	switch pass := p.current.Load(); {
	case pass == nil || !time.Now().Before(pass.Until):
		return *p.none, true
	case e.proves(pass.Identity):
		return pass.Args, true
	default:
		return *p.none, e.sought == pass.Marker
	}
}
