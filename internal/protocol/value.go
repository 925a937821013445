package protocol

import (
	"strings"
	"time"

	"github.com/google/uuid"
)

const (
	tokenLength = 36

	// MaxOwner is the longest owner label, in bytes.
	MaxOwner = 256
)

// A Value is what a lock key holds: a token, a space and an owner label.
type Value string

// NewValue draws a fresh token.
func NewValue(owner string) Value { return ValueOf(uuid.NewString(), owner) }

// ValueOf returns the value for a known token. Only the token is ever compared.
func ValueOf(token, owner string) Value { return Value(token + " " + owner) }

// Token returns the value's token.
func (v Value) Token() string { return string(v[:tokenLength]) }

// A Holder is whatever stands in the way on one key.
type Holder struct {
	Key string
	TTL time.Duration // negative if the key never expires

	Token, Owner string // both empty unless Leasehold wrote the key
	Type         string // Redis's name for the key's type, unless it is a string
	ReservedBy   Ticket // set if the key is free, but promised to this waiter
}

// newHolder reads what the script says of a key.
func newHolder(key string, ms int64, kind, text string) Holder {
	h := Holder{Key: key, TTL: time.Duration(min(ms, int64(maxDuration/time.Millisecond))) * time.Millisecond}
	switch kind {
	case "reserved":
		h.ReservedBy = Ticket(text)
	case "string":
		line, _, _ := strings.Cut(text, "\n")
		token, owner, spaced := strings.Cut(line, " ")
		// A value with no expiry is someone's data, however it begins.
		if spaced && ms >= 0 && isToken(token) && len(owner) <= MaxOwner {
			h.Token, h.Owner = token, owner
		}
	default:
		h.Type = kind
	}
	return h
}

const maxDuration = time.Duration(1<<63 - 1)

func isToken(s string) bool {
	return len(s) == tokenLength && uuid.Validate(s) == nil && s == strings.ToLower(s)
}
