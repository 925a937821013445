package redisstore

import (
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// Listen implements [store.Store].
func (s *Store) Listen(key string, l store.Listener) {
	s.listen.Do(func() { s.subscriber = &subscriber{store: s, channel: WakeChannel(s.prefix, s.clientID), listener: l} })
	s.conn.Subscribe(key, s.subscriber.channel, s.subscriber)
}

type subscriber struct {
	store    *Store
	channel  string
	listener store.Listener
	deaf     atomic.Bool // and the listener has been told
}

func (s *subscriber) Live() {
	s.deaf.Store(false)
	s.listener.Reconnected()
}

// Message takes one notice from each line: a token, and for a grant its fence
// and stamp. A single key's grant adds the length of the key, which follows.
func (s *subscriber) Message(payload string) {
	for payload != "" {
		var line string
		line, payload, _ = strings.Cut(payload, "\n")
		var numbers [3]int64
		token, rest, _ := strings.Cut(line, " ")
		count := 0
		for ; rest != "" && count < len(numbers); count++ {
			var field string
			var err error
			field, rest, _ = strings.Cut(rest, " ")
			if numbers[count], err = strconv.ParseInt(field, 10, 64); err != nil {
				break
			}
		}

		n := store.Notice{Token: token}
		// Under learned slots the fence comes from another counter, so the waiter must ask.
		if count >= 2 && !s.store.layout.Load().learned {
			n.Fence, n.Stamp = numbers[0], time.Duration(numbers[1])
		}
		if length := numbers[2]; length > 0 && length <= int64(len(payload)) {
			n.Key, payload = strings.TrimPrefix(payload[:length], s.store.prefix), strings.TrimPrefix(payload[length:], "\n")
		}
		s.listener.Notice(n)
	}
}

func (s *subscriber) Refused(err error) bool {
	failure := Classify(err)
	lasting := failure.Class != store.Passing
	if lasting && !s.deaf.Swap(true) {
		s.listener.Deaf(failure)
	}
	return lasting
}
