package deadlock

import (
	"maps"
	"slices"

	"github.com/leasehold/leasehold/internal/store"
)

// A Call is one of the searching client's own waits.
type Call struct {
	Wait
	Holds  []string // its leases' keys, or more than MaxIndexed of them
	OnRing bool     // at the last search
}

// topics are where the waits for c's leases are listed. With none, c is a suspect in any case.
func (c Call) topics() []string {
	if c.OnRing || len(c.Holds) > MaxIndexed {
		return nil
	}
	topics := []string{topicOf(everyKey)}
	for _, key := range c.Holds {
		topics = append(topics, topicOf(key))
	}
	return topics
}

// WhoWants returns the request for the oldest wait for each key that calls hold.
func WhoWants(calls []Call) store.ReadBoardRequest {
	topics := map[string]bool{}
	for _, c := range calls {
		for _, topic := range c.topics() {
			topics[topic] = true
		}
	}
	return store.ReadBoardRequest{Topics: slices.Sorted(maps.Keys(topics)), FirstOnly: true}
}

// Suspects returns the calls that are worth a search, given the answer to [WhoWants]. A call can
// be the youngest of a ring only if an older one waits for it. One that shares its keys may have
// to pass others in line, whatever its age.
func Suspects(calls []Call, wanted []store.PostedNote) (suspects []Call) {
	oldest := map[string]string{}
	for _, n := range wanted {
		oldest[n.Topic] = n.Name
	}
	for _, c := range calls {
		awaited := func(topic string) bool {
			id, found := oldest[topic]
			return found && (id < c.ID || c.Permits > 1)
		}
		if topics := c.topics(); topics == nil || slices.ContainsFunc(topics, awaited) {
			suspects = append(suspects, c)
		}
	}
	return suspects
}
