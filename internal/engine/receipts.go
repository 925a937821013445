package engine

import (
	"sync"
	"sync/atomic"

	"github.com/leasehold/leasehold/internal/store"
)

// A receiptBook reuses boxes, so that a slot keeps about as many receipts
// as there are releases under way, however many end each second.
type receiptBook struct {
	boxes atomic.Int64
	spent sync.Pool // of *store.Receipt
}

func (b *receiptBook) issue() *store.Receipt {
	r, reused := b.spent.Get().(*store.Receipt)
	if !reused {
		r = &store.Receipt{Box: b.boxes.Add(1)}
	}
	r.Serial++
	return r
}

// recycle is only for a receipt that no request still carries, since a late one
// would overwrite the box.
func (b *receiptBook) recycle(r *store.Receipt) { b.spent.Put(r) }
