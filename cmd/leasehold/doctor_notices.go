package main

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// noticePatience is how long the doctor waits for a notice, once the release that sent it is answered.
const noticePatience = 2 * time.Second

const pubSubMend = "let SUBSCRIBE, and PUBLISH from a script, through any proxy"

var (
	errNoLine   = errors.New("nobody can stand in line here, so waiters poll")
	errNoNotice = errors.New("a release's notice did not arrive")
)

// An ear is a store.Listener that keeps the first of each thing that it hears.
type ear struct {
	subscription chan error
	notices      chan store.Notice
}

func (e ear) Notice(n store.Notice) { offer(e.notices, n) }
func (e ear) Subscribed(int)        { offer(e.subscription, nil) }
func (e ear) Deaf(why error)        { offer(e.subscription, why) }

func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

// checkPubSub waits as a waiter does, since a script's PUBLISH may not reach as far as a client's.
func (e *exam) checkPubSub(ctx context.Context) finding {
	if e.key == "" {
		return noKeyHere()
	}
	// A script hides why its PUBLISH failed, and needs more of the ACL than this does.
	if err := e.node.Publish(ctx, store.WakeChannel(e.prefix, rand.Text()), "").Err(); isDenied(err) {
		return e.noWakeUps(err)
	}
	if err := e.look(ctx).Err; err != nil {
		return finding{verdict: skipped, detail: "cannot run a script: " + describe(err)}
	}
	heard := ear{subscription: make(chan error, 1), notices: make(chan store.Notice, 1)}
	if err := e.subscribe(ctx, heard); err != nil {
		return e.noWakeUps(err)
	}
	if err := e.releaseToWaiter(ctx); err != nil {
		return finding{verdict: skipped, detail: describe(err)}
	}
	select {
	case <-heard.notices:
		return finding{verdict: passed, detail: "a release's notice arrives"}
	case <-time.After(noticePatience):
	case <-ctx.Done():
	}
	return e.noWakeUps(errNoNotice)
}

func (e *exam) subscribe(ctx context.Context, heard ear) error {
	e.store.Listen(e.trialKey, heard)
	select {
	case err := <-heard.subscription:
		return err
	case <-ctx.Done():
		return errors.New("SUBSCRIBE was not confirmed in time")
	}
}

// releaseToWaiter has a release send a notice, and leaves the key free.
func (e *exam) releaseToWaiter(ctx context.Context) error {
	holder, waiter := newClaim(0), newClaim(0)
	defer e.release(ctx, waiter, waitersPlace())
	defer e.release(ctx, holder, store.Place{})
	if err := e.take(ctx, holder, store.Place{}).Err; err != nil {
		return err
	}
	refused := e.take(ctx, waiter, waitersPlace())
	if refused.Err == nil && refused.Standing.Ticket == 0 {
		return errNoLine
	}
	return refused.Err
}

func (e *exam) noWakeUps(why error) finding {
	f := finding{verdict: warned, detail: "waiters get no wake-ups, so they poll: " + describe(why)}
	if isDenied(why) {
		f.mend = e.grant("+subscribe", "+publish", e.channelRule())
	} else {
		f.mend = pubSubMend
	}
	return f
}
