package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/leasehold/leasehold/internal/store"
)

// readRolls returns the roll of each primary that has one of keys, or with no keys of
// every primary. It joins none, and neither opens a recovery nor waits for one.
func readRolls(ctx context.Context, rdb redis.UniversalClient, prefix string, keys []string) ([]store.Report, error) {
	s, err := store.New(rdb, prefix)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	homes, err := homesOf(ctx, s, keys)
	if err != nil {
		return nil, err
	}
	rolls := make([]store.Report, len(homes))
	reads, ctx := errgroup.WithContext(ctx)
	for i, home := range homes {
		reads.Go(func() (err error) {
			rolls[i], err = s.ReadRoll(ctx, home)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(rolls, func(a, b store.Report) int { return strings.Compare(a.Addr, b.Addr) })
	return rolls, nil
}

func homesOf(ctx context.Context, s *store.Store, keys []string) ([]store.Home, error) {
	if len(keys) == 0 {
		homes, err := s.Homes(ctx)
		if err != nil {
			return nil, err
		}
		return homes, s.CheckShards(ctx)
	}
	homes := map[store.Home]bool{}
	for _, part := range s.Split(keys) {
		home, err := s.HomeOf(ctx, part.Keys[0])
		if err != nil {
			return nil, err
		}
		homes[home] = true
	}
	return slices.Collect(maps.Keys(homes)), nil
}

// A member is a client on one roll.
type member struct {
	owner   string
	left    time.Duration // until its leases have surely run out
	awaited time.Duration // how much longer a recovery may wait for it; 0 if none does
}

// membersOf sorts them by owner. A recovery can wait for a member whose own time has passed.
func membersOf(roll store.Report) []member {
	byName := map[string]member{}
	for _, m := range roll.Members {
		byName[m.Name] = member{owner: m.Owner(), left: max(m.Left, 0)}
	}
	for _, m := range roll.Awaited {
		byName[m.Name] = member{owner: m.Owner(), left: byName[m.Name].left, awaited: m.Left}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b member) int {
		return cmp.Or(strings.Compare(a.owner, b.owner), cmp.Compare(a.left, b.left))
	})
}

// describeRecovery is for a roll that has one under way.
func describeRecovery(roll store.Report) string {
	text := fmt.Sprintf("a recovery began %v ago, and grants wait", rounded(max(roll.Since, 0)))
	var owners []string
	var longest time.Duration
	for _, m := range membersOf(roll) {
		if m.awaited > 0 {
			owners, longest = append(owners, cell(m.owner)), max(longest, m.awaited)
		}
	}
	if owners == nil {
		return text + " a moment for holders to reclaim their keys"
	}
	return fmt.Sprintf("%s up to %v more for %s", text, rounded(longest), firstFew(owners))
}
