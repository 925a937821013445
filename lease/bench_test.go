package lease_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/leasehold/leasehold/internal/testkit/redisserver"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// benchClient uses a real server if there is one. On miniredis the figures
// include the server's own time and allocations.
func benchClient(b *testing.B) *lease.Client {
	b.Helper()
	var s *testredis.Server
	if _, err := redisserver.Binary(); err == nil {
		s = testredis.Real(b)
	} else {
		s = testredis.Mini(b)
	}
	c, err := lease.New(s.Client(b))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = c.Close() })
	cycle(b, c, []string{"row"}) // it connects, joins the roll and loads the scripts
	b.ReportAllocs()
	return c
}

func cycle(b *testing.B, c *lease.Client, keys []string) {
	if err := c.Do(b.Context(), keys, func(context.Context, *lease.Lease) error { return nil }); err != nil {
		b.Error(err)
	}
}

func BenchmarkSolo(b *testing.B) {
	c := benchClient(b)
	for b.Loop() {
		cycle(b, c, []string{"row"})
	}
}

func BenchmarkParallel(b *testing.B) {
	c := benchClient(b)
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

func BenchmarkErr(b *testing.B) {
	c := benchClient(b)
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
