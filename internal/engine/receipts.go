package engine

import (
	"sync"

	"github.com/leasehold/leasehold/internal/store"
)

// A receiptBook reuses boxes, so that a slot keeps only as many verdicts as there
// have been releases under way at once, however many end each second.
type receiptBook struct {
	mu    sync.Mutex
	boxes int64
	spent []store.Receipt
}

func (b *receiptBook) issue() store.Receipt {
	b.mu.Lock()
	defer b.mu.Unlock()
	last := len(b.spent) - 1
	if last < 0 {
		b.boxes++
		return store.Receipt{Box: b.boxes, Serial: 1}
	}
	r := b.spent[last]
	b.spent = b.spent[:last]
	r.Serial++
	return r
}

// recycle is for a receipt whose verdict nobody waits for any more.
func (b *receiptBook) recycle(r store.Receipt) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent = append(b.spent, r)
}
