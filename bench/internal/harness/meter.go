package harness

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"syscall"

	"github.com/leasehold/leasehold/internal/redisurl"
)

// keyMark is in the name of every key that a workload locks.
const keyMark = "row:"

// A meter counts traffic on the connections themselves, so it costs every
// library the same few atomic operations.
type meter struct {
	roundTrips atomic.Int64 // writes that follow a read, summed over connections
	keysSent   atomic.Int64
	countKeys  atomic.Bool // searching the bytes takes time, so only hold asks for it
}

func (m *meter) wrap(dial redisurl.Dialer) redisurl.Dialer {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		metered := &meteredConn{Conn: conn, meter: m}
		// go-redis checks a pooled connection with a system call. Hiding the
		// socket would spare it that, and flatter whoever makes most round trips.
		if socket, ok := conn.(syscall.Conn); ok {
			return meteredSocket{metered, socket}, nil
		}
		return metered, nil
	}
}

type meteredConn struct {
	net.Conn
	meter   *meter
	waiting atomic.Bool // has written, and read nothing since
}

type meteredSocket struct {
	*meteredConn
	syscall.Conn
}

func (c *meteredConn) Write(p []byte) (int, error) {
	if !c.waiting.Swap(true) {
		c.meter.roundTrips.Add(1)
	}
	if c.meter.countKeys.Load() {
		c.meter.keysSent.Add(int64(bytes.Count(p, []byte(keyMark))))
	}
	return c.Conn.Write(p)
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.waiting.Store(false)
	}
	return n, err
}
