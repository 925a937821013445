package store

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/leasehold/leasehold/internal/excerpt"
	"github.com/leasehold/leasehold/internal/transport"
)

var (
	// ErrWithdrawn ends a request that its caller no longer wanted sent.
	ErrWithdrawn error = &Failure{Err: errors.New("withdrawn before it was sent"), Effect: NotRun}
	// ErrSplitAgain ends a request whose Part the Store no longer stands by,
	// having learned more of the server. That happens once at most.
	ErrSplitAgain error = &Failure{Err: errors.New("the keys must be split again"), Class: Permanent, Effect: NotRun}
	// ErrClosed ends a request that Close found unsent.
	ErrClosed error = &Failure{Err: errors.New("closed before it was sent"), Class: Permanent, Effect: NotRun}
	// ErrLate is in the error of a request that was given up because later ones were answered.
	ErrLate = transport.ErrLate
)

// A Class says whether trying again can help.
type Class uint8

// An error of unknown kind is Passing.
const (
	Passing Class = iota
	Permanent
	Denied // permanent too: a wrong password, or an ACL
)

// An Effect says what a failed request did.
type Effect uint8

// An error of unknown kind is Unanswered.
const (
	Unanswered Effect = iota // it may have run, and the server has not said
	Partial                  // the server says that it ran, in part or without its replicas
	NotRun
)

// A Failure is an error that has been classified.
type Failure struct {
	Err    error
	Class  Class
	Effect Effect
}

func (f *Failure) Unwrap() error { return f.Err }

// Error leaves out what Redis echoes, which may be a key or a password.
func (f *Failure) Error() string {
	text, _, _ := strings.Cut(f.Err.Error(), ", with args beginning with")
	return Printable(text)
}

func failure(err error) Failure {
	if f, ok := errors.AsType[*Failure](err); ok {
		return *f
	}
	return Failure{}
}

// MayPass reports whether trying later may work.
func MayPass(err error) bool { return failure(err).Class == Passing }

// MayHaveRun is false only for errors that prove that nothing was written.
func MayHaveRun(err error) bool { return failure(err).Effect != NotRun }

// WorthRepeating reports whether the same request might succeed at once.
func WorthRepeating(err error) bool { return MayPass(err) && failure(err).Effect == Unanswered }

// OnItsWay returns nil unless the request that failed with err may yet run. The
// channel is closed once it no longer can.
func OnItsWay(err error) <-chan struct{} {
	if unanswered, ok := errors.AsType[*transport.Unanswered](err); ok {
		return unanswered.Over
	}
	return nil
}

// afterWriting is for a request of several steps that failed once it had written something.
func afterWriting(err error) error {
	f := failure(err)
	if f.Effect == NotRun {
		f.Effect = Partial
	}
	return &f
}

// apartFromContexts keeps the timeout of a dial or a hook from passing for the end
// of the caller's own context.
func apartFromContexts(f *Failure) *Failure {
	if !errors.Is(f, context.Canceled) && !errors.Is(f, context.DeadlineExceeded) {
		return f
	}
	return &Failure{Err: noContextError{f.Err}, Class: f.Class, Effect: f.Effect}
}

// A noContextError matches all that its error does, except a context's errors.
type noContextError struct{ error }

func (e noContextError) As(target any) bool { return errors.As(e.error, target) }

func (e noContextError) Is(target error) bool {
	return target != context.Canceled && target != context.DeadlineExceeded && errors.Is(e.error, target)
}

// Printable shortens s if it is long, and quotes it if a terminal could take any of it for a command.
func Printable(s string) string {
	s = excerpt.Of(s)
	if !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}
