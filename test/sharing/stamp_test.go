package sharing_test

import (
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/store"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// stamps returns the holders of "k" by token.
func stamps(t *testing.T, s *Server) map[string]store.Holder {
	t.Helper()
	reader, err := store.New(s.Client(t), Prefix)
	Must(t, err)
	defer reader.Close()
	seen := reader.Look(t.Context(), time.Time{}, store.LookRequest{}, reader.Split(Keys("k")))[0]
	Must(t, seen.Err)
	holders := map[string]store.Holder{}
	for _, h := range seen.Holders {
		holders[h.Token] = h
	}
	return holders
}

// wantStamp checks that l was granted for ttl since a time, and returns its holder.
func wantStamp(t *testing.T, s *Server, l *lease.Lease, since time.Time, ttl time.Duration) store.Holder {
	t.Helper()
	const rounding = 5 * time.Millisecond
	h := stamps(t, s)[l.Token()]
	if at := h.Stamp.Granted; at.Before(since.Add(-rounding)) || time.Until(at) > rounding || h.Stamp.TTL != ttl || h.SinceRenewal() > time.Since(since)+rounding {
		t.Errorf("%+v, want it granted since %v, for %v", h, since, ttl)
	}
	return h
}

func TestStampTellsWhenAKeyWasGrantedAndRenewed(t *testing.T) {
	const ttl, pause = 2 * time.Second, 50 * time.Millisecond
	for name, permits := range map[string]int{"plain": 1, "shared": 2, "in a crowd": many} {
		t.Run(name, func(t *testing.T) {
			testredis.EachTimedSingle(t, func(t *testing.T, s *Server) {
				c, limit := NewClient(t, s), lease.WithPermits(permits)
				gather(t, c, permits-1, limit)
				since := time.Now()
				first := Hold(t, c, Keys("k"), limit, lease.WithTTL(time.Hour))
				wantStamp(t, s, first, since, time.Hour)

				next := acquireLater(t, c, Keys("k"), limit, lease.WithTTL(ttl))
				WaitForQueue(t, s, 1)
				time.Sleep(pause)
				if age := stamps(t, s)[first.Token()].SinceRenewal(); age < pause/2 {
					t.Errorf("it was renewed %v ago", age)
				}
				since = time.Now()
				Must(t, first.Release())
				l := Receive(t, next, Soon)
				handed := wantStamp(t, s, l, since, ttl)

				time.Sleep(pause)
				since = time.Now()
				WantRenewal(t, l, ttl)
				if h := stamps(t, s)[l.Token()]; h.Stamp != handed.Stamp || h.SinceRenewal() > time.Since(since) {
					t.Errorf("%+v has become %+v", handed, h)
				}

				voucher := handOff(t, l)
				time.Sleep(pause)
				since = time.Now()
				wantStamp(t, s, Hold(t, c, Keys("k"), lease.Resume(voucher), lease.WithTTL(time.Hour)), since, time.Hour)
			})
		})
	}
}

func TestPlainLeaseKeepsItsStampThroughARestart(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t)
	l := Hold(t, NewClient(t, s), Keys("k"))
	was := stamps(t, s)[l.Token()].Stamp
	s.Node.Kill()
	Must(t, s.Node.Restart())
	testredis.Eventually(t, 5*Soon, "the key is reclaimed", func() bool { return len(Locks(t, s)) == 1 })
	if got := stamps(t, s)[l.Token()].Stamp; got != was || was.TTL == 0 {
		t.Errorf("%+v has become %+v", was, got)
	}
}

func TestOlderFormatsHaveNoStamp(t *testing.T) {
	const token = "22222222-2222-4222-8222-222222222222"
	testredis.EachSingle(t, func(t *testing.T, s *Server) {
		for _, text := range Keys(token+" older", "22222222-2222-8222-8222-222222222222 shared\n"+token+" 2 60000 older") {
			Must(t, s.Client(t).Set(t.Context(), Prefix+"k", text, time.Minute).Err())
			if h := stamps(t, s)[token]; h.Owner != "older" || h.Stamp != (store.Stamp{}) || h.SinceRenewal() != 0 {
				t.Errorf("%q is read as %+v", text, h)
			}
		}
	})
}
