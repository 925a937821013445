package main

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/leasehold/leasehold/lease"
)

// A library opens clients with its default options.
type library struct {
	name string
	open func(*site) (client, error)
}

var (
	leasehold = library{"Leasehold", openLeasehold}
	libraries = []library{leasehold, {"redsync", openRedsync}, {"redislock", openRedislock}, {"rueidislock", openRueidislock}}
)

var errBusy = errors.New("the key is busy")

type client struct {
	try   func(ctx context.Context, key string) (*lock, error) // asks once, and may return errBusy
	close func()
}

type lock struct {
	check   func(context.Context) error // nil if the library finds that it is still held
	release func(context.Context) error
}

func (s *site) goRedis() *redis.Client {
	return redis.NewClient(&redis.Options{Addr: s.Primary.Addr(), Dialer: s.dial})
}

func openLeasehold(s *site) (client, error) {
	rdb := s.goRedis()
	leases, err := lease.New(rdb)
	if err != nil {
		return client{}, errors.Join(err, rdb.Close())
	}
	try := func(ctx context.Context, key string) (*lock, error) {
		held, err := leases.Acquire(ctx, []string{key}, lease.NoWait())
		if errors.Is(err, lease.ErrBusy) {
			return nil, errBusy
		}
		return &lock{
			check:   func(context.Context) error { return held.Err() },
			release: func(context.Context) error { return held.Release() },
		}, err
	}
	return client{try, func() { leases.Close(); rdb.Close() }}, nil
}

// redsync has no keep-alive, so its check is the call that one would make.
func openRedsync(s *site) (client, error) {
	rdb := s.goRedis()
	mutexes := redsync.New(goredis.NewPool(rdb))
	try := func(ctx context.Context, key string) (*lock, error) {
		mutex := mutexes.NewMutex(key)
		err := mutex.TryLockContext(ctx)
		if _, taken := errors.AsType[*redsync.ErrTaken](err); taken {
			return nil, errBusy
		}
		return &lock{
			check:   func(ctx context.Context) error { return confirmed(mutex.ExtendContext(ctx)) },
			release: func(ctx context.Context) error { return confirmed(mutex.UnlockContext(ctx)) },
		}, err
	}
	return client{try, func() { rdb.Close() }}, nil
}

func confirmed(ok bool, err error) error {
	if !ok && err == nil {
		return errors.New("refused")
	}
	return err
}

// redislock has no keep-alive either, and no default TTL. This one is from its README.
func openRedislock(s *site) (client, error) {
	const ttl = 30 * time.Second
	rdb := s.goRedis()
	try := func(ctx context.Context, key string) (*lock, error) {
		held, err := redislock.Obtain(ctx, rdb, key, ttl, nil)
		if errors.Is(err, redislock.ErrNotObtained) {
			return nil, errBusy
		}
		return &lock{check: func(ctx context.Context) error { return held.Refresh(ctx, ttl, nil) }, release: held.Release}, err
	}
	return client{try, func() { rdb.Close() }}, nil
}

// rueidislock renews by itself, and tells of a loss only by ending the lock's context.
func openRueidislock(s *site) (client, error) {
	const verdictWithin = 9 * time.Second // a renewal is due in 2.5 s, and may hang for 5
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{ClientOption: rueidis.ClientOption{
		InitAddress: []string{s.Primary.Addr()},
		DialCtxFn: func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return s.dial(ctx, "tcp", addr)
		},
	}})
	if err != nil {
		return client{}, err
	}
	try := func(ctx context.Context, key string) (*lock, error) {
		held, release, err := locker.TryWithContext(ctx, key)
		if errors.Is(err, rueidislock.ErrNotLocked) {
			return nil, errBusy
		}
		check := func(context.Context) error {
			select {
			case <-held.Done():
			case <-time.After(verdictWithin):
			}
			return held.Err()
		}
		return &lock{check: check, release: func(context.Context) error { release(); return nil }}, err
	}
	return client{try, locker.Close}, nil
}
