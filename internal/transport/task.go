package transport

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Script takes some lead keys and arguments, and then those of any number of
// tasks. It returns a list with one reply for each task, or for a lone task perhaps just a number.
type Script struct {
	Source, SHA string
	Order       int  // of runs that share a round trip, the lower goes first
	Ahead       bool // where a round trip has no room for all, its tasks pass the others
	TakesPass   bool // [PassArgs] follow its lead arguments
}

// A Task is one piece of work for a script, on keys in one slot. An argument is
// a string or an int64.
type Task struct {
	// Tasks of one Script and Slot may share a run if their LeadArgs are equal.
	// They must then have the same LeadKeys.
	Script             *Script
	Slot               int
	LeadKeys, LeadArgs []any
	Keys               []string // at least one, without the Conn's prefix
	Args               []any

	Alone       bool             // it has one key and no lead keys, which a half-moved slot still serves
	Repeatable  bool             // a second run has the same reply, so a late one is sent again in place of being given up
	Urgency     time.Duration    // if set, it goes in a lane of its own, where earlier calls hold it up no longer than this
	Replicas    int              // how many must confirm it,
	ReplicaWait time.Duration    // and within what time
	Caller      *context.Context // if set, hooks see its values in place of those of Run's context
	Sent        func()           // if set, it is called as the task leaves, and must not block
}

// An Outcome is how a task ended.
type Outcome struct {
	Reply     any // a string, an int64 or a []any
	Err       error
	Shortfall error         // the script ran, and too few replicas have it
	Queued    time.Duration // how long it waited before it left
}

var (
	// ErrClosed ends a task that Close found unsent.
	ErrClosed = errors.New("closed before it was sent")
	// ErrWithdrawn ends a task whose caller stopped waiting before it left.
	ErrWithdrawn = errors.New("withdrawn before it was sent")
	// ErrLate ends a task whose connection seems dead.
	ErrLate = errors.New("no reply, though later requests were answered")

	errNoReply = errors.New("no reply")
)

// A NotSent error proves that the command never left.
type NotSent struct{ Err error }

func (e NotSent) Error() string { return e.Err.Error() }
func (e NotSent) Unwrap() error { return e.Err }

// An Unanswered error ends a task that is still on its way, so it may have run,
// or may yet.
type Unanswered struct {
	Err error // never a context's

	// Over is closed once the server has answered after all, the connection has
	// ended or timed out, or the Conn has closed.
	Over <-chan struct{}
}

func (e *Unanswered) Error() string { return e.Err.Error() }
func (e *Unanswered) Unwrap() error { return e.Err }

// ServerError returns the text of an error that a server sent.
func ServerError(err error) (text string, ok bool) {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		return reply.Error(), true
	}
	return "", false
}

func isReply(err error) bool {
	_, replied := ServerError(err)
	return replied
}
