package lease_test

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/redisserver"
	"github.com/leasehold/leasehold/internal/testredis"
	"github.com/leasehold/leasehold/lease"
)

// benchClient uses a real server if there is one. On miniredis the figures
// include the server's own time and allocations.
func benchClient(b *testing.B) (*lease.Client, *testredis.Server) {
	b.Helper()
	var s *testredis.Server
	if _, err := redisserver.Binary(); err == nil {
		s = testredis.Real(b, "--slowlog-log-slower-than", "1000", "--slowlog-max-len", "100000")
	} else {
		s = testredis.Mini(b)
	}
	c, err := lease.New(s.Client(b))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = c.Close() })
	b.ReportAllocs()
	return c, s
}

func cycle(b *testing.B, c *lease.Client, keys []string) {
	if err := c.Do(b.Context(), keys, func(context.Context, *lease.Lease) error { return nil }); err != nil {
		b.Error(err)
	}
}

func BenchmarkSolo(b *testing.B) {
	c, _ := benchClient(b)
	for b.Loop() {
		cycle(b, c, []string{"row"})
	}
}

func BenchmarkParallel(b *testing.B) {
	c, _ := benchClient(b)
	var workers atomic.Int64
	b.SetParallelism(128)
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		keys := []string{fmt.Sprint("row:", workers.Add(1))}
		for pb.Next() {
			cycle(b, c, keys)
		}
	})
}

// BenchmarkBatch shows that time and memory for each key stay level, and for
// how long the slowest script blocked the server (0 if under a millisecond).
func BenchmarkBatch(b *testing.B) {
	for _, size := range []int{10, 1000, 200_000, 1_000_000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			c, s := benchClient(b)
			if s.Node == nil && size > 1000 {
				b.Skip("too slow on miniredis")
			}
			keys := make([]string, size)
			for i := range keys {
				keys[i] = "row:" + strconv.Itoa(i)
			}
			for b.Loop() {
				cycle(b, c, keys)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*size), "ns/key")
			if s.Node != nil {
				var slowest time.Duration
				for _, entry := range s.Node.Admin().SlowLogGet(b.Context(), 100_000).Val() {
					slowest = max(slowest, entry.Duration)
				}
				b.ReportMetric(slowest.Seconds()*1000, "slowest-script-ms")
			}
		})
	}
}

func BenchmarkErr(b *testing.B) {
	c, _ := benchClient(b)
	l, err := c.Acquire(b.Context(), []string{"row"})
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if err := l.Err(); err != nil {
			b.Fatal(err)
		}
	}
}
