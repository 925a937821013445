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

// Message takes one notice from each line: a token, and for a grant its fence, its
// stamp and the length of each key. Those keys follow, run together on a line of their own.
func (s *subscriber) Message(payload string) {
	for payload != "" {
		var line string
		line, payload, _ = strings.Cut(payload, "\n")
		token, rest, _ := strings.Cut(line, " ")
		var numbers []int64
		for field := range strings.FieldsSeq(rest) {
			number, err := strconv.ParseInt(field, 10, 64)
			if err != nil {
				return
			}
			numbers = append(numbers, number)
		}

		n := store.Notice{Token: token}
		if len(numbers) > 2 {
			for _, length := range numbers[2:] {
				if length < 1 || length > int64(len(payload)) {
					return
				}
				n.Keys, payload = append(n.Keys, strings.TrimPrefix(payload[:length], s.store.prefix)), payload[length:]
			}
			payload = strings.TrimPrefix(payload, "\n")
			// Under learned slots the fence comes from another counter, so the waiter must ask.
			if !s.store.layout.Load().learned {
				n.Fence, n.Stamp = numbers[0], time.Duration(numbers[1])
			}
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
