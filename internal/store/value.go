package store

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

const (
	tokenLength = 36

	// MaxOwner is the longest owner label, in bytes.
	MaxOwner = 256

	// AnyNumber is the permits of a holder that sets no limit.
	AnyNumber = math.MaxInt32
)

// A Value is what a lock key holds: a token, a space and an owner label. That of
// a caller who allows other holders goes on with a newline, and how many in all.
type Value string

// NewValue draws a fresh token.
func NewValue(owner string) Value {
	token, _ := uuid.New().MarshalText() // it never fails, and unlike String allocates nothing
	return Value(string(token) + " " + owner)
}

// ValueOf returns the value for a known token. Only the token is ever compared.
func ValueOf(token, owner string) Value { return Value(token + " " + owner) }

// Allowing returns v for a caller that allows so many holders of each key.
func (v Value) Allowing(permits int) Value {
	if permits <= 1 {
		return v
	}
	return v + Value("\n"+strconv.Itoa(permits))
}

// ParseValue reports whether text begins as Leasehold writes it. A newline,
// and all that follows it, is ignored.
func ParseValue(text string) (Value, bool) {
	line, _, _ := strings.Cut(text, "\n")
	token, owner, spaced := strings.Cut(line, " ")
	isToken := len(token) == tokenLength && uuid.Validate(token) == nil && token == strings.ToLower(token)
	return Value(line), spaced && isToken && len(owner) <= MaxOwner
}

// Token returns the value's token.
func (v Value) Token() string { return string(v[:min(len(v), tokenLength)]) }

// Owner returns the label of a value from ParseValue.
func (v Value) Owner() string { return string(v[tokenLength+1:]) }

// A Claim is what a write puts on keys.
type Claim struct {
	Value    Value
	TTL      time.Duration
	Replicas int // how many must have it; a shortfall is an error with the Effect Partial
}

// A Stamp is what the server adds to a value as it grants a key.
type Stamp struct {
	Granted time.Time // by the server's clock
	TTL     time.Duration
}

// stampIn reads the line that lua/stamp.lua adds to a value, or lua/members.lua to a member, if text has one.
func stampIn(text string) Stamp {
	_, line, _ := strings.Cut(text, "\n")
	line, plain := strings.CutPrefix(line, "@")
	if !plain {
		line, _ = strings.CutPrefix(line, "+ 0 0 ")
	}
	grantedText, ttlText, _ := strings.Cut(line, " ")
	micros, grantedErr := strconv.ParseInt(grantedText, 10, 64)
	ms, ttlErr := strconv.ParseInt(ttlText, 10, 32)
	if grantedErr != nil || ttlErr != nil {
		return Stamp{}
	}
	return Stamp{Granted: time.UnixMicro(micros), TTL: time.Duration(ms) * time.Millisecond}
}
