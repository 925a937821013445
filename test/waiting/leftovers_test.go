package waiting_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

// These tests write by hand what others leave in the lines.

func onOneVirtualServer(t *testing.T, f func(*testing.T, *Server)) {
	testredis.EachOf(t, []testredis.Kind{testredis.Virtual}, f)
}

// Entries whose removal failed live on, since their client's other waiters keep the shared presence alive.
func TestGrantThatNobodyClaimsIsGivenBack(t *testing.T) {
	onOneVirtualServer(t, func(t *testing.T, s *Server) {
		c, _ := listeningClient(t, s)
		rdb, l := s.Client(t), Hold(t, NewClient(t, s), Keys("k"))
		waiter := queueFor(t.Context(), t, s, c)

		line := Prefix + "~leasehold:turn:" + Prefix + "k"
		entry := rdb.ZRange(t.Context(), line, 0, 0).Val()[0]
		for i := range 5 {
			ghost := strings.Replace(entry, strings.Fields(entry)[3], uuid.NewString(), 1)
			Must(t, rdb.ZAdd(t.Context(), line, redis.Z{Member: ghost, Score: float64(i + 1)}).Err())
		}

		Must(t, l.Release())
		got := Receive(t, waiter, 200*time.Millisecond)
		Must(t, got.err)
		Must(t, got.Release())
	})
}
