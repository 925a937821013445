package main

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

// eachLoss runs all its subtests at once, since they mostly wait.
func eachLoss(t *testing.T, test func(*testing.T, fault)) {
	testredis.Need(t)
	var subtests sync.WaitGroup
	for _, f := range losses {
		subtests.Go(func() { t.Run(f.name, func(t *testing.T) { test(t, f) }) })
	}
	subtests.Wait()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachFaultLosesAKey(t *testing.T) {
	eachLoss(t, func(t *testing.T, f fault) {
		s, err := startSite(f)
		must(t, err)
		defer s.Close()
		before, after := s.goRedis(), s.goRedis()
		defer before.Close()
		defer after.Close()

		must(t, f.before(t.Context(), s))
		must(t, before.Set(t.Context(), heldKey, "holder", time.Hour).Err())
		must(t, f.strike(t.Context(), s))
		if free, err := after.SetNX(t.Context(), heldKey, "newcomer", time.Hour).Result(); !free {
			t.Errorf("the key is not free: %v", err)
		}
	})
}

func TestLeaseholdIsSafeUnderEachFault(t *testing.T) {
	t.Parallel()
	eachLoss(t, func(t *testing.T, f fault) {
		o, err := runTrial(t.Context(), f, leasehold)
		must(t, err)
		if !o.keptOut || !o.kept || !o.passedOn {
			t.Error(o)
		}
	})
}

func TestEveryLibraryIsSafeWithNoFault(t *testing.T) {
	t.Parallel()
	testredis.Need(t)
	var table strings.Builder
	must(t, printTable(t.Context(), &table, []fault{control}, libraries))
	if !regexp.MustCompile(`\n\| None \|( \*\*safe\*\* \([0-9.]+ s\) \|){4}\n$`).MatchString(table.String()) {
		t.Errorf("got:\n%s", &table)
	}
}

// brokenLibrary takes a key with SETNX, and has one flaw.
func brokenLibrary(flaw string) library {
	return library{flaw, func(s *site) (client, error) {
		rdb := s.goRedis()
		try := func(ctx context.Context, key string) (*lock, error) {
			free, err := rdb.SetNX(ctx, key, "", 0).Result()
			if !free && err == nil && flaw != "granted twice" {
				return nil, errBusy
			}
			l := &lock{
				check:   func(context.Context) error { return nil },
				release: func(ctx context.Context) error { return rdb.Del(ctx, key).Err() },
			}
			switch flaw {
			case "lock lost":
				l.check = func(context.Context) error { return errors.New("lost") }
			case "not passed on":
				l.release = l.check
			}
			return l, err
		}
		return client{try, func() { rdb.Close() }}, nil
	}}
}

func TestEachFlawIsReportedByItsName(t *testing.T) {
	testredis.Need(t)
	for _, flaw := range []string{"granted twice", "lock lost", "not passed on"} {
		o, err := runTrial(t.Context(), control, brokenLibrary(flaw))
		must(t, err)
		if !strings.HasPrefix(o.String(), flaw+" (") {
			t.Errorf("%q is reported as %q", flaw, o)
		}
	}
}
