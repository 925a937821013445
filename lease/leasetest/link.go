package leasetest

import (
	"errors"
	"net"
	"sync/atomic"
)

// A link is a redis.Limiter that refuses every request while it is down.
//
// Closing the server's port would be worse. A parallel test could take the
// port, and go-redis prints each failed dial, and after several stops dialling
// for a second.
type link struct{ down atomic.Bool }

func (l *link) Allow() error {
	if l.down.Load() {
		// As a failed dial, the request is known not to have run, and needs no rollback.
		return &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("leasetest: the server is down")}
	}
	return nil
}

func (*link) ReportResult(error) {}
