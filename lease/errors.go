package lease

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/leasehold/leasehold/internal/protocol"
)

// Test for these with [errors.Is]. An error that trying again cannot mend, such
// as a wrong password or an ACL denial, matches none of them.
var (
	// ErrBusy means that someone else has a key. [errors.As] gives a [*BusyError].
	ErrBusy = errors.New("lease: busy")
	// ErrLost means that exclusivity is gone or in doubt.
	ErrLost = errors.New("lease: lost")
	// ErrMaxHold means that the time given to [WithMaxHold] passed. It also matches ErrLost.
	ErrMaxHold = fmt.Errorf("%w: the maximum hold has passed", ErrLost)
	// ErrReleased is why a lease ended after a plain release.
	ErrReleased = errors.New("lease: released")
	// ErrUnavailable means that Redis cannot serve now, and that trying later
	// may work. It comes with the last error met.
	ErrUnavailable = errors.New("lease: Redis is unavailable")
	// ErrNested means that the context comes from a live lease on one of the
	// keys, so waiting could never succeed.
	ErrNested = errors.New("lease: the caller already holds the key")
	// ErrInvalid means a bad argument or policy, or a limit passed.
	ErrInvalid = errors.New("lease: invalid argument")
	// ErrClosed means that the Client was closed.
	ErrClosed = errors.New("lease: client is closed")
)

// A BusyError says who was in the way at the last attempt. It matches [ErrBusy].
type BusyError struct {
	Holders  []Holder // 1 to 100 of the keys in the way
	Attempts int      // the policy's attempts; wake-ups do not count
}

// Error names the first holder.
func (e *BusyError) Error() string {
	if len(e.Holders) == 0 {
		return ErrBusy.Error()
	}
	others := ""
	if n := len(e.Holders) - 1; n > 0 {
		others = ", with " + count(n, "more key") + " in the way"
	}
	return fmt.Sprintf("lease: %s%s (%s)", e.Holders[0].describe(), others, count(e.Attempts, "attempt"))
}

// Is reports whether target is [ErrBusy].
func (e *BusyError) Is(target error) bool { return target == ErrBusy }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

func unavailable(err error) error { return fmt.Errorf("%w: %w", ErrUnavailable, serverError{err}) }

// failure turns an operation's error into the caller's.
func failure(err error) error {
	switch {
	case errors.Is(err, protocol.ErrClosed):
		return ErrClosed
	case protocol.Transient(err):
		return unavailable(err)
	}
	return fmt.Errorf("lease: %w", serverError{err})
}

// interruption says why ctx ended, and matches both its error and its cause.
func interruption(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// A serverError keeps what Redis echoes, a key or a password, out of messages.
type serverError struct{ err error }

func (e serverError) Unwrap() error { return e.err }

func (e serverError) Error() string {
	text, _, _ := strings.Cut(e.err.Error(), ", with args beginning with")
	return printable(text)
}

// notCancelled matches all that its error does, except context.Canceled.
type notCancelled struct{ error }

func (e notCancelled) Is(target error) bool {
	return target != context.Canceled && errors.Is(e.error, target)
}

func (e notCancelled) As(target any) bool { return errors.As(e.error, target) }

// printable quotes s if a terminal could take any of it for a command.
func printable(s string) string {
	if !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
