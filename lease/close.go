package lease

import (
	"context"
	"fmt"
	"time"
)

const closeGrace = 5 * time.Second

// Close cancels every waiting call and every lease with [ErrClosed]. It then
// waits up to 5 s for work to return and for keys to be released, and longer
// only while Redis is still confirming many thousands of releases.
//
// Work that is still running by then loses its lease, and Close's error matches
// [ErrLost]. Otherwise, if Redis did not confirm a release, it matches
// [ErrUnavailable]. Either way those keys run out within their TTL. Close is
// idempotent, and does not close the Redis client.
//
// Close also takes the Client off the list of those for whom grants wait after
// Redis has lost data: see [WithRestartGrace]. So call it before the program exits.
func (c *Client) Close() error {
	if err := c.validate(); err != nil {
		return err
	}
	if c.core.pending.stopAdmitting() {
		c.closeErr = c.shutDown()
		close(c.closed)
	}
	<-c.closed
	return c.closeErr
}

func (c *Client) shutDown() error {
	grace, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	for _, l := range c.calls.all() {
		l.clientClosing()
	}

	err := c.core.drain(grace)
	c.core.pending.endClose()
	abandoned := 0
	for _, l := range c.calls.all() {
		if l.abandon() {
			abandoned++
		}
	}
	if abandoned > 0 {
		err = fmt.Errorf("%w: closed with work still running under %s; those keys will run out", ErrLost, count(abandoned, "lease"))
	}

	if err == nil { // otherwise a recovery must wait for its keys to run out
		c.core.member.Leave(grace)
	}
	c.core.member.Close()
	c.watchdog.Close()
	c.core.server.Close()
	c.core.report.close(grace.Done())
	return err
}

// drain waits out the grace, and longer for as long as a backlog of releases
// keeps being confirmed.
func (c *core) drain(grace context.Context) error {
	drained := false
	select {
	case <-c.pending.drained:
		drained = true
	case <-grace.Done():
	}
	for progress := true; !drained && progress && c.releases.Backlog() > 0; {
		before, _ := c.pending.left()
		drained = await(context.Background(), time.Now().Add(time.Second), c.pending.drained)
		after, _ := c.pending.left()
		progress = after < before // it stays the same when a failed release moves to the background
	}
	left, unreleased := c.pending.left()
	if !drained && left > 0 {
		return fmt.Errorf("%w: closed with releases unconfirmed after %v; those keys will run out", ErrUnavailable, closeGrace)
	}
	return unreleased
}
