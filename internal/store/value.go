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
func NewValue(owner string) Value { return ValueOf(uuid.NewString(), owner) }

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

// A Holder is whatever stands in the way on one key.
type Holder struct {
	Key string
	TTL time.Duration // negative if the key never expires

	Token, Owner string // both empty unless Leasehold wrote the key
	Permits      int    // how many holders it allows; 0 unless it shares the key
	Unfinished   bool   // the token's attempt may yet be rolled back; known only to another such attempt
	Foreign      string // the start of a string that another program wrote
	Type         string // Redis's name for the key's type, unless it is a string
	ReservedBy   Entry  // set if the key is free, but promised to this waiter
}

// KeysHeld counts the keys of holders, some of whom may share one.
func KeysHeld(holders []Holder) int {
	keys := map[string]bool{}
	for _, h := range holders {
		keys[h.Key] = true
	}
	return len(keys)
}

// Same reports whether h and other are one tenure of one key, as far as can be
// told. Those who share a key count as one.
func (h Holder) Same(other Holder) bool {
	if h.Permits > 0 && other.Permits > 0 {
		return h.Key == other.Key
	}
	h.TTL, h.Unfinished = other.TTL, other.Unfinished
	return h == other
}

// A Waiter stands in a key's line.
type Waiter struct {
	Owner    string
	Waited   time.Duration
	KeyCount int
}
