package leasecron

import (
	"context"
	"sync"

	"github.com/leasehold/leasehold/lease"
)

// A hold is a call to Do whose work is to wait for release. A lease from Acquire
// would be freed when its context ends or its Client closes, while the job still runs.
type hold struct {
	lease   *lease.Lease
	release func() error // idempotent
}

func tryHold(ctx context.Context, c *lease.Client, key string, opts []lease.Option) (*hold, error) {
	granted, finished, result := make(chan *lease.Lease), make(chan struct{}), make(chan error, 1)
	go func() {
		result <- c.Do(ctx, []string{key}, func(_ context.Context, l *lease.Lease) error {
			granted <- l
			<-finished
			return nil
		}, opts...)
	}()
	select {
	case err := <-result:
		return nil, err
	case l := <-granted:
		return &hold{lease: l, release: sync.OnceValue(func() error {
			close(finished)
			return <-result
		})}, nil
	}
}
