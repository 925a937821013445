package store

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

// surveyPatience bounds the wait for a slot map, for which go-redis may ask a frozen node.
const surveyPatience = 500 * time.Millisecond

// ErrNotHome ends a visit to a roll that its primary no longer uses, since slots have moved.
var ErrNotHome = errors.New("the roll has moved")

// A Home names one primary's roll. That is kept in the first of the primary's slots,
// in an order that is the same for all clients, and a Home is a place in that order.
// The order is scattered, so that moving a range of slots seldom changes a Home.
type Home int

func (l *layout) slotAt(h Home) int {
	if !l.sharded {
		return 0
	}
	const first, stride = 7919, 10125 // an odd stride reaches every slot
	return (first + int(h)*stride) % transport.SlotCount
}

// keyAt returns a key, without the prefix, in h's slot.
func (l *layout) keyAt(h Home) string { return l.counterPart(l.slotAt(h)).Keys[0] }

// HasSeveralRolls reports whether the keys can be on several primaries.
func (s *Store) HasSeveralRolls() bool { return s.conn.Clustered() && s.layout.Load().sharded }

// homes yields each place in the order from h on whose primary is wanted. It skips those whose shard is down.
func (s *Store) homes(ctx context.Context, h Home, wanted func(transport.Primary) bool) iter.Seq2[Home, transport.Primary] {
	return func(yield func(Home, transport.Primary) bool) {
		l, end := s.layout.Load(), Home(1)
		if s.HasSeveralRolls() {
			end = transport.SlotCount
		}
		for ; h < end && ctx.Err() == nil; h++ {
			key := l.keyAt(h)
			if route, err := s.conn.RouteOf(ctx, key); err != nil || !wanted(route) {
				continue
			}
			if primary, err := s.conn.PrimaryOf(ctx, key); err == nil && wanted(primary) && !yield(h, primary) {
				return
			}
		}
	}
}

// homeOn returns the first place from h on that is on primary.
func (s *Store) homeOn(ctx context.Context, primary transport.Primary, h Home) (Home, bool) {
	for home := range s.homes(ctx, h, func(other transport.Primary) bool { return other == primary }) {
		return home, true
	}
	return 0, false
}

// HomeOf returns the roll of the primary that has key.
func (s *Store) HomeOf(ctx context.Context, key string) (Home, error) {
	if !s.HasSeveralRolls() {
		return 0, nil
	}
	primary, err := s.conn.PrimaryOf(ctx, key)
	if err != nil {
		return 0, apartFromContexts(Classify(err))
	}
	home, found := s.homeOn(ctx, primary, 0)
	if !found { // the slot map has just changed
		return 0, errUnverified
	}
	return home, nil
}

// Homes fetches the slot map, and returns the roll of each primary that is up.
func (s *Store) Homes(ctx context.Context) (homes []Home, err error) {
	primaries, err := s.conn.Survey(ctx)
	if err != nil {
		return nil, apartFromContexts(Classify(err))
	}
	found := map[transport.Primary]bool{}
	for home, primary := range s.homes(ctx, 0, func(p transport.Primary) bool { return !found[p] }) {
		found[primary] = true
		homes = append(homes, home)
		if len(homes) == primaries {
			break
		}
	}
	return homes, nil
}

// CheckShards fails if the slot map has a shard that is down, whose roll Homes leaves out.
func (s *Store) CheckShards(ctx context.Context) error {
	for h := Home(0); h < transport.SlotCount && s.HasSeveralRolls(); h++ {
		if _, err := s.conn.PrimaryOf(ctx, s.layout.Load().keyAt(h)); err != nil {
			return apartFromContexts(Classify(err))
		}
	}
	return nil
}

// refreshMap fetches a cluster's slot map, if that is quick.
func (s *Store) refreshMap(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, surveyPatience)
	defer cancel()
	_, _ = s.conn.Survey(ctx) // the map at hand must do
}

// Doubt says that h's primary has gone silent, so that its connections are replaced.
func (s *Store) Doubt(h Home) { s.conn.Doubt(s.layout.Load().keyAt(h)) }
