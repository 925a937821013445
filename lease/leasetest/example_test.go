package leasetest_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/lease/leasetest"
)

func Example() {
	t := new(fakeT) // in a test, use its own t
	defer t.end()

	leases := leasetest.New(t)
	ship := func(meanwhile func()) error { // the code under test
		return leases.Do(context.Background(), []string{"order:7"}, func(ctx context.Context, _ *lease.Lease) error {
			meanwhile()
			return ctx.Err()
		}, lease.NoWait())
	}

	release := leases.Hold("order:7")
	fmt.Println("busy:", errors.Is(ship(func() {}), lease.ErrBusy))
	release()

	fmt.Println("lost:", errors.Is(ship(func() { leases.Lose("order:7") }), lease.ErrLost))

	leases.Down()
	fmt.Println("unavailable:", errors.Is(ship(func() {}), lease.ErrUnavailable))
	leases.Up()
	fmt.Println("error:", ship(func() {}))

	fmt.Println("error after a restart:", ship(leases.Restart))
	// Output:
	// busy: true
	// lost: true
	// unavailable: true
	// error: <nil>
	// error after a restart: <nil>
}
