package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	heldKey, otherKey = "held", "other"

	trialLimit = time.Minute
	askEvery   = 10 * time.Millisecond
)

// An outcome is how one library fared under one fault.
type outcome struct {
	keptOut  bool          // the newcomer was refused for as long as the holder had not released
	kept     bool          // the holder still had its lock
	passedOn bool          // its release let the newcomer in
	pause    time.Duration // from when Redis was back until another key was granted
}

func (o outcome) String() string {
	var failures []string
	if !o.keptOut {
		failures = append(failures, "granted twice")
	}
	if !o.kept {
		failures = append(failures, "lock lost")
	}
	if o.keptOut && !o.passedOn {
		failures = append(failures, "not passed on")
	}
	return fmt.Sprintf("%s (%.1f s)", cmp.Or(strings.Join(failures, ", "), "**safe**"), o.pause.Seconds())
}

// A trial is one library under one fault.
type trial struct {
	library library
	site    *site
	clients []client
}

func runTrial(ctx context.Context, f fault, l library) (outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()
	s, err := startSite(f)
	if err != nil {
		return outcome{}, err
	}
	t := &trial{library: l, site: s}
	defer t.close()
	held, err := t.hold(ctx, f)
	if err != nil {
		return outcome{}, fmt.Errorf("the holder: %w", err)
	}
	if err := f.strike(ctx, s); err != nil {
		return outcome{}, err
	}
	return t.observe(ctx, held)
}

// newClient stands for a process that has just started.
func (t *trial) newClient() (client, error) {
	c, err := t.library.open(t.site)
	if err == nil {
		t.clients = append(t.clients, c)
	}
	return c, err
}

func (t *trial) close() {
	if !t.site.Primary.Running() {
		t.site.Primary.Kill() // a client might wait for a frozen one
	}
	for _, c := range t.clients {
		c.close()
	}
	t.site.Close()
}

// hold takes the key on a client that has been at work already, as a service's has.
func (t *trial) hold(ctx context.Context, f fault) (*lock, error) {
	holder, err := t.newClient()
	if err != nil {
		return nil, err
	}
	earlier, err := takeFree(ctx, holder, "earlier")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(earlier.release(ctx), f.before(ctx, t.site)); err != nil {
		return nil, err
	}
	return takeFree(ctx, holder, heldKey)
}

// observe begins as Redis is back. A newcomer that gets the key keeps it.
func (t *trial) observe(ctx context.Context, held *lock) (o outcome, err error) {
	back := time.Now()
	newcomer, err := t.newClient()
	if err != nil {
		return o, err
	}
	var rival *lock
	var requests errgroup.Group
	requests.Go(func() (err error) {
		rival, err = ask(ctx, newcomer, heldKey)
		return err
	})
	requests.Go(func() error {
		_, err := takeFree(ctx, newcomer, otherKey)
		o.pause = time.Since(back)
		return err
	})
	if err := requests.Wait(); err != nil {
		return o, fmt.Errorf("the newcomer: %w", err)
	}

	checkErr := held.check(ctx)
	if rival == nil { // other keys are being granted by now, so only the lock can keep it out
		if rival, err = ask(ctx, newcomer, heldKey); err != nil {
			return o, err
		}
	}
	o.keptOut = rival == nil
	o.kept = errors.Join(checkErr, held.release(ctx)) == nil
	if o.keptOut {
		rival, err = ask(ctx, newcomer, heldKey)
		o.passedOn = rival != nil
	}
	return o, err
}

// ask tries until it has an answer, since an error says nothing of the lock. It returns nil if the key is busy.
func ask(ctx context.Context, c client, key string) (*lock, error) {
	for {
		l, err := c.try(ctx, key)
		switch {
		case err == nil:
			return l, nil
		case errors.Is(err, errBusy):
			return nil, nil
		case ctx.Err() != nil:
			return nil, err
		}
		time.Sleep(askEvery)
	}
}

// takeFree takes a key that nobody else wants. A try that timed out may leave it busy for a while.
func takeFree(ctx context.Context, c client, key string) (*lock, error) {
	for {
		if l, err := ask(ctx, c, key); l != nil || err != nil {
			return l, err
		}
		time.Sleep(askEvery)
	}
}
