package lease

import (
	"cmp"
	"fmt"
	"time"

	"github.com/leasehold/leasehold/internal/protocol"
)

// A Holder describes who has one key.
type Holder struct {
	Key      string        // as the caller named it
	Owner    string        // empty for a lock that another library wrote
	TTL      time.Duration // negative if the key never expires
	Reserved bool          // free, but promised to an earlier waiter

	token     string // empty unless Leasehold wrote the key
	redisType string // empty for a string
}

func holderFrom(h protocol.Holder) Holder {
	return Holder{Key: h.Key, Owner: h.Owner, TTL: h.TTL, Reserved: h.ReservedBy != "", token: h.Token, redisType: h.Type}
}

func (h Holder) describe() string {
	if h.Reserved {
		return fmt.Sprintf("%q is free, but reserved for an earlier waiter", h.Key)
	}
	state := "held by " + printable(cmp.Or(h.Owner, "another program"))
	if h.redisType != "" {
		state = "in use as a Redis " + printable(h.redisType)
	}
	switch {
	case h.TTL < 0:
		return fmt.Sprintf("%q is %s and never expires", h.Key, state)
	case h.TTL < time.Second:
		return fmt.Sprintf("%q is %s for another %v", h.Key, state, h.TTL)
	}
	return fmt.Sprintf("%q is %s for another %v", h.Key, state, h.TTL.Round(time.Second))
}
