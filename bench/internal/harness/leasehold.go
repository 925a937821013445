package harness

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/retry"
)

// leaseholdContenders returns one contender for each policy.
func leaseholdContenders(policies []retry.Policy) []Contender {
	var contenders []Contender
	for _, policy := range policies {
		name := policy.String()
		switch {
		case len(policies) == 1 && policy == retry.Policy{}:
			name = "leasehold"
		case policy == retry.Policy{}:
			name = fmt.Sprintf("default (%v)", policy)
		}
		open := func(env Env) (Locker, error) { return openLeasehold(env, lease.WithRetry(policy)) }
		contenders = append(contenders, Contender{Name: name, AddsPrefix: true, Open: open})
	}
	return contenders
}

type leasehold struct {
	rdb    redis.UniversalClient
	client *lease.Client
}

func openLeasehold(env Env, option lease.ClientOption) (Locker, error) {
	rdb := env.Client()
	client, err := lease.New(rdb, lease.WithPrefix(env.Prefix), lease.WithTTL(env.TTL), option)
	if err != nil {
		return nil, errors.Join(err, rdb.Close())
	}
	return leasehold{rdb, client}, nil
}

func (l leasehold) Do(ctx context.Context, keys []string, work func()) error {
	return l.do(ctx, keys, work)
}

func (l leasehold) do(ctx context.Context, keys []string, work func(), opts ...lease.Option) error {
	return busyIsGivingUp(l.client.Do(ctx, keys, func(context.Context, *lease.Lease) error {
		work()
		return nil
	}, opts...))
}

// leaseholdWith gives every call an option.
type leaseholdWith struct {
	leasehold
	option lease.Option
}

func (l leaseholdWith) Do(ctx context.Context, keys []string, work func()) error {
	return l.do(ctx, keys, work, l.option)
}

func (l leasehold) doSome(ctx context.Context, candidates []string, limit int, work func(keys []string), opts ...lease.Option) error {
	return busyIsGivingUp(l.client.DoSome(ctx, candidates, limit, func(_ context.Context, held *lease.Lease) error {
		work(held.Keys())
		return nil
	}, opts...))
}

func (l leasehold) Keep(ctx context.Context, key string) (Kept, error) {
	return l.client.Acquire(ctx, []string{key})
}

func (l leasehold) Close() error { return errors.Join(l.client.Close(), l.rdb.Close()) }

// busyIsGivingUp leaves a deadlock an error, since no workload can have one.
func busyIsGivingUp(err error) error {
	if errors.Is(err, lease.ErrBusy) && !errors.Is(err, lease.ErrDeadlock) {
		return ErrGaveUp
	}
	return err
}
