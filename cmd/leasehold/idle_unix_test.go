//go:build unix

package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

func TestALossIsNotHiddenByAConnectionThatTheServerClosed(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t, "--timeout", "1")
	p := script(t, s.URL(), "k", "echo ready; read x")
	p.ready()
	must(t, s.Client(t).Del(t.Context(), "lease:k").Err())
	hold(t, s, "rival", "k")
	time.Sleep(3 * time.Second) // the server closes idle connections, and no renewal is due yet
	fmt.Fprintln(p.input)
	if p.expect(76, "lease lost"); !exists(t, s)("k") {
		t.Error("the rival's key was released")
	}
}
