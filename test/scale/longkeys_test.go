package scale_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/leasehold/leasehold/lease"
)

// filling returns keys of one length that, with their prefix, come to at most bytes.
func filling(bytes, length int) []string {
	keys := make([]string, min(bytes/(len("lease:")+length), 1_000_000))
	for i := range keys {
		keys[i] = fmt.Sprintf("row:%0*d", length-len("row:"), i)
	}
	return keys
}

// BenchmarkLargestBatch takes as many bytes as a lease may have. It reports what is still
// locked as the call returns, after a grant and after a refusal at the last key.
func BenchmarkLargestBatch(b *testing.B) {
	const leaseBytes = 128 << 20
	unhurried := lease.WithTTL(5 * time.Minute) // so that no key runs out in place of being freed
	eachSize(b, []int{1024, 128}, func(b *testing.B, length int) {
		s, keys := newServer(b), filling(leaseBytes, length)
		c, ctx := s.client(), b.Context()
		locked := func() float64 {
			stored := s.nodes[0].DBSize(ctx).Val()
			return float64(stored) - float64(len(s.nodes[0].Keys(ctx, "*~leasehold:*").Val()))
		}

		var granted time.Time
		began := time.Now()
		whole := s.measure(func() {
			must(b, c.Do(ctx, keys, func(context.Context, *lease.Lease) error {
				granted = time.Now()
				return nil
			}, unhurried))
			b.ReportMetric(time.Since(granted).Seconds(), "release-s")
			b.ReportMetric(locked(), "left-by-release")
		})
		b.ReportMetric(granted.Sub(began).Seconds(), "take-s")
		b.ReportMetric(whole.cpu.Seconds(), "server-s")
		reportStalls(b, whole)
		s.awaitRowsFreed()

		last := s.hold(keys[len(keys)-1])
		if err := c.Do(ctx, keys, nothing, unhurried, lease.NoWait()); !errors.Is(err, lease.ErrBusy) {
			b.Fatal(err)
		}
		must(b, last.Release())
		b.ReportMetric(locked(), "left-by-refusal")
		s.awaitRowsFreed()

		halfway, cancel := context.WithTimeout(ctx, granted.Sub(began)/2)
		defer cancel()
		_ = c.Do(halfway, keys, nothing, unhurried) // on a quieter machine it may be granted
		began = time.Now()
		must(b, c.Close())
		b.ReportMetric(time.Since(began).Seconds(), "close-after-cancel-s")
		s.wantNoLocks()
	})
}
