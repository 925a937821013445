package steps

import (
	"bytes"
	"slices"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
)

// Word matches a request that has this command, or this argument.
func Word(text string) func([]byte) bool { return faultproxy.Contains("\r\n" + text + "\r\n") }

// Verb matches a request that runs the script of any of these verbs, by its digest or its text.
func Verb(verbs ...string) func([]byte) bool {
	var marks [][]byte
	for _, verb := range verbs {
		marks = append(marks, []byte(store.SHA(verb)), []byte("\r\n-- "+verb+"\n"))
	}
	return func(request []byte) bool {
		return slices.ContainsFunc(marks, func(mark []byte) bool { return bytes.Contains(request, mark) })
	}
}

// LeaseVerbs are the verbs that take keys, keep them and give them up.
var LeaseVerbs = []string{"take", "takesome", "confirm", "checkin", "renew", "release", "retire", "handoff", "swap", "reclaim", "break"}

var leaseScripts = sync.OnceValue(func() (sources []string) {
	for _, verb := range LeaseVerbs {
		sources = append(sources, store.Source(verb))
	}
	return sources
})

// LoadScripts loads those of LeaseVerbs on every primary, so that a fault hits
// a request that runs, and not one that gets NOSCRIPT.
func LoadScripts(t testing.TB, s *Server) {
	t.Helper()
	s.EachNode(t, func(node *redis.Client) {
		for _, source := range leaseScripts() {
			Must(t, node.ScriptLoad(t.Context(), source).Err())
		}
	})
}
