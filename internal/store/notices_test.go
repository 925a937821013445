package store

import (
	"io"
	"reflect"
	"testing"

	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

type recorder struct {
	notices             []Notice
	subscriptions, deaf int
}

func (r *recorder) Notice(n Notice) { r.notices = append(r.notices, n) }
func (r *recorder) Subscribed(int)  { r.subscriptions++ }
func (r *recorder) Deaf(error)      { r.deaf++ }

func TestOnlyAWholeNoticeGrants(t *testing.T) {
	var heard recorder
	s := &Store{}
	s.layout.Store(newLayout("p:", someClient, false))
	for _, message := range []string{
		"single 6 1 5\np:a\nb\nwoken\nbatch 7 1500 3 4\np:ap:bc", "",
		"no-keys 7 1500", "bad-fence x 1 3\np:a", "huge 99999999999999999999 1 3\np:a", "cut-short 7 1 4\np:a", "negative 7 1 -1\np:a",
	} {
		(&subscriber{layout: &s.layout}).notify(&heard, message)
	}
	want := []Notice{
		{Token: "single", Fence: 6, Stamp: 1, Keys: []string{"a\nb"}}, {Token: "woken"},
		{Token: "batch", Fence: 7, Stamp: 1500, Keys: []string{"a", "bc"}}, {Token: "no-keys"},
	}
	if !reflect.DeepEqual(heard.notices, want) {
		t.Errorf("heard %+v, want %+v", heard.notices, want)
	}
}

func TestDeniedSubscriptionIsReportedOnceUntilItWorksAgain(t *testing.T) {
	var heard recorder
	store := &Store{}
	store.layout.Store(newLayout("", someClient, false))
	s, denial := &subscriber{layout: &store.layout}, serverError("NOPERM No permissions to access a channel")
	s.attach(&heard)
	if s.Refused(io.EOF) || heard.deaf != 0 {
		t.Error("a broken connection passed for a denial")
	}
	for round := 1; round <= 2; round++ {
		first, second := s.Refused(denial), s.Refused(denial)
		if s.Live("channel"); !first || !second || heard.deaf != round || heard.subscriptions != round {
			t.Errorf("round %d: lasting %v and %v, heard %+v", round, first, second, heard)
		}
	}
}

type slotBox chan int

func (slotBox) Notice(Notice)         {}
func (b slotBox) Subscribed(slot int) { b <- slot }
func (slotBox) Deaf(error)            {}

func TestListenerIsToldWhichSlotItNowHears(t *testing.T) {
	withServer(t, simnet.Config{Cluster: true, Clocks: make([]simnet.Clock, 3)}, func(server *rig) {
		r, heard := server.connect("p:"), make(slotBox, 10)
		r.look("a") // Listen needs the slot map
		for _, part := range r.parts("abcdef") {
			r.store.Listen(part.Keys[0], heard)
			if slot := <-heard; slot != part.Slot {
				r.Errorf("for %+v it hears slot %d", part, slot)
			}
		}
	})
}
