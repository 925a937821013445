package engine

import (
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// Over a round trip of more than 2 s, each request is sent again before its reply comes.
func TestALateReplyConfirmsARelease(t *testing.T) {
	withRig(t, func(r *rig) {
		l, released := r.hold("k"), make(chan error)
		go func() { released <- l.Release() }()
		first := r.next(store.Release)
		time.Sleep(2500 * time.Millisecond)
		r.next(store.Release)
		first.End(store.Result{})
		if err := <-released; err != nil {
			r.Errorf("Release returned %v", err)
		}
		r.expect()
	})
}
