// Package newserver spares the first call on a new server its wait. A client cannot tell
// such a server from one that has lost its data, but whoever has just started it can.
package newserver

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/store"
)

// Prepare writes an empty roll for prefix on each primary. Nobody may hold a lease under that prefix.
func Prepare(ctx context.Context, rdb redis.UniversalClient, prefix string) error {
	s, err := store.New(rdb, prefix)
	if err != nil {
		return err
	}
	defer s.Close()
	homes, err := s.Homes(ctx)
	if err != nil {
		return err
	}
	for _, h := range homes {
		withNoGrace := store.VisitRequest{Name: store.NewMemberName(""), Thorough: true}
		if _, err := s.Visit(ctx, h, withNoGrace); err != nil {
			return err
		}
	}
	return nil
}
