package recovery

import (
	"context"

	"github.com/leasehold/leasehold/internal/store"
)

// A visit is one request to the roll, and how it ended.
type visit struct {
	store.VisitRequest
	serial int
	cancel context.CancelFunc

	found store.Roll
	err   error
}
