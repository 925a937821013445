package recipes

import (
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

// The old code takes row 7 with: SET L_7 <token> NX PX 30000
func besideOldLocks(rdb redis.UniversalClient) (*lease.Client, error) {
	return lease.New(rdb,
		lease.WithPrefix("L_"), // so the key "7" is L_7
		// The old code's releases wake nobody, so look often.
		lease.WithRetry(retry.Exponential(10*time.Millisecond, 100*time.Millisecond)))
}
