package harness

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/leasehold/leasehold/lease"
)

// outerSlots bounds the slots of the outer leases, since a slot's first use costs more than a steady one.
const outerSlots = 16

// A call makes one request of a load, and runs work on the keys that it was granted.
type call func(ctx context.Context, locker Locker, r request, work func(keys []int)) error

func (t *trial) newCall() call {
	limit := lease.WithWait(t.Wait)
	switch t.kind {
	case reading:
		return t.readOrWrite(limit)
	case limiting:
		return t.callWith(limit, lease.WithPermits(t.Permits))
	case sharing:
		return t.callForSome(limit)
	case nesting:
		return insideOwnLease(t.callWith(limit), limit)
	}
	return t.callWith(limit)
}

func (t *trial) callWith(opts ...lease.Option) call {
	return func(ctx context.Context, locker Locker, r request, work func([]int)) error {
		return locker.(leasehold).do(ctx, t.namesOf(r.keys), func() { work(r.keys) }, opts...)
	}
}

// readOrWrite has writers that never give up. Otherwise they all would in
// overload, and then nothing would limit the readers.
func (t *trial) readOrWrite(limit lease.Option) call {
	read, write := t.callWith(limit, lease.Shared()), t.callWith()
	return func(ctx context.Context, locker Locker, r request, work func([]int)) error {
		if r.writes {
			return write(ctx, locker, r, work)
		}
		return read(ctx, locker, r, work)
	}
}

// callForSome offers every key as a candidate, in the same order each time.
func (t *trial) callForSome(limit lease.Option) call {
	return func(ctx context.Context, locker Locker, _ request, work func([]int)) error {
		return locker.(leasehold).doSome(ctx, t.names, t.Batch, func(held []string) { work(keysOf(held)) }, limit)
	}
}

// insideOwnLease makes each call while it holds a key that nobody else asks for.
func insideOwnLease(inner call, limit lease.Option) call {
	var calls atomic.Int64
	return func(ctx context.Context, locker Locker, r request, work func([]int)) error {
		n := calls.Add(1)
		own := fmt.Sprintf("outer:{%d}:%d", n%outerSlots, n)
		return busyIsGivingUp(locker.(leasehold).client.Do(ctx, []string{own}, func(ctx context.Context, _ *lease.Lease) error {
			return inner(ctx, locker, r, work)
		}, limit))
	}
}
