package engine

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/leasehold/leasehold/internal/store"
)

// Package lease exports these, and says what each means.
var (
	ErrBusy        = errors.New("lease: busy")
	ErrDeadlock    = fmt.Errorf("%w: deadlock", ErrBusy)
	ErrLost        = errors.New("lease: lost")
	ErrMaxHold     = fmt.Errorf("%w: the maximum hold has passed", ErrLost)
	ErrReleased    = errors.New("lease: released")
	ErrUnavailable = errors.New("lease: Redis is unavailable")
	ErrNested      = errors.New("lease: the caller already holds the key")
	ErrInvalid     = errors.New("lease: invalid argument")
	ErrClosed      = errors.New("lease: client is closed")
	ErrNotGranted  = errors.New("lease: not granted")
)

var errPanicked = errors.New("lease: the call panicked")

// Invalid returns an ErrInvalid that names its cause.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

func unavailable(err error) error { return fmt.Errorf("%w: %w", ErrUnavailable, err) }

// failure turns an operation's error into the caller's.
func failure(err error) error {
	switch {
	case errors.Is(err, store.ErrClosed):
		return ErrClosed
	case errors.Is(err, ErrLost):
		return err
	case store.MayPass(err):
		return unavailable(err)
	}
	return fmt.Errorf("lease: %w", err)
}

// interruption says why ctx ended, and matches both its error and its cause.
func interruption(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// notGranted reads as its cause, and also matches ErrNotGranted.
type notGranted struct{ error }

func (e notGranted) Is(target error) bool { return target == ErrNotGranted }
func (e notGranted) Unwrap() error        { return e.error }

// without returns an error that matches all that err does, except hidden.
func without(hidden, err error) error {
	if !errors.Is(err, hidden) {
		return err
	}
	return hiding{err, hidden}
}

type hiding struct {
	error
	hidden error
}

func (e hiding) Is(target error) bool { return target != e.hidden && errors.Is(e.error, target) }
func (e hiding) As(target any) bool   { return errors.As(e.error, target) }

// Count returns "1 key" or "2 keys".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
