package redisstore

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/internal/transport"
)

// A oneNode is a Wire and its only Node. No replica ever confirms a write.
type oneNode struct {
	transport.Wire
	transport.Node
	clustered bool
	script    func(keys []any) (reply any, err error) // for a run of one operation
}

func (n *oneNode) Clustered() bool                        { return n.clustered }
func (*oneNode) LoadSlots(context.Context) error          { return nil }
func (*oneNode) RefreshSlots()                            {}
func (*oneNode) Close()                                   {}
func (*oneNode) ReadTimeout() time.Duration               { return 0 }
func (n *oneNode) NodeFor(string) (transport.Node, error) { return n, nil }

func (n *oneNode) RoundTrip(_ context.Context, commands []transport.Command) {
	for i, c := range commands {
		if commands[i].Reply = int64(0); c.Args[0] == "evalsha" {
			reply, err := n.script(c.Args[3:][:c.Args[2].(int64)])
			commands[i].Reply, commands[i].Err = []any{reply}, err
		}
	}
}

func (n *oneNode) result(t *testing.T, r store.Request) (result store.Result) {
	synctest.Test(t, func(*testing.T) {
		s := New(n, "{p}")
		defer s.Close()
		f := s.Send(store.Ops(r, s.Split([]string{"a", "b"})...))
		<-f.Landed()
		result = f.Ops[0].Result
	})
	return result
}

func TestShortfallSpoilsOnlyWhatWasWritten(t *testing.T) {
	for _, c := range []struct {
		verb    store.Verb
		reply   any
		spoiled bool
	}{
		{store.Take, int64(7), true},
		{store.TakeSome, list(7, list(), "", 0, 0, list(1)), true},
		{store.Renew, int64(0), true},
		{store.Take, list(0, list(list(1, 1, "string", "x"))), false},
		{store.Renew, list(1, list(), "", 0, 0, list(1)), true}, // the other key was renewed
		{store.Swap, int64(7), true},
	} {
		node := &oneNode{script: func([]any) (any, error) { return c.reply, nil }}
		r := node.result(t, store.Request{Verb: c.verb, Replicas: 1})
		if (r.Err != nil) != c.spoiled || c.spoiled && (r.Fence != 0 || !store.MayPass(r.Err) || !store.MayHaveRun(r.Err)) {
			t.Errorf("%+v ended as %+v", c, r)
		}
	}
}

func TestHalfMovedSlotKeepsAndFreesKeysOneByOne(t *testing.T) {
	node := &oneNode{clustered: true, script: func(keys []any) (any, error) {
		switch {
		case len(keys) > 1:
			return nil, serverError("TRYAGAIN Multiple keys request during rehashing of slot")
		case slices.Contains(keys, "{p}b"):
			return int64(1), nil
		}
		return int64(0), nil
	}}
	for _, verb := range []store.Verb{store.Renew, store.Release} {
		if r := node.result(t, store.Request{Verb: verb}); r.Err != nil || r.Gone != "b" {
			t.Errorf("verb %d ended as %+v", verb, r)
		}
	}
}

func TestPlainClientIsToldThatItMetACluster(t *testing.T) {
	node := &oneNode{script: func([]any) (any, error) { return nil, serverError("MOVED 1 127.0.0.1:7001") }}
	if r := node.result(t, store.Request{Verb: store.Take}); !errors.Is(r.Err, ErrClusterNode) {
		t.Errorf("the take ended with %v", r.Err)
	}
}
