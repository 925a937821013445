package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// Announce makes token one of the holders of each key in labels, for PresenceLife, with
// that key's label as its owner. The keys allow any number. It returns the first failure.
func (s *Store) Announce(ctx context.Context, by time.Time, token string, labels map[string]string) error {
	c := s.grantingCall(ctx, by)
	err := c.announce(token, labels)
	if errors.Is(err, ErrSplitAgain) {
		err = c.announce(token, labels)
	}
	return err
}

// announce needs no script of its own: it is a shared take whose fence nobody reads.
func (c call) announce(token string, labels map[string]string) error {
	var jobs []job[TakeResult]
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		claim := Claim{Value: ValueOf(token, labels[key]).Allowing(AnyNumber), TTL: PresenceLife}
		jobs = append(jobs, job[TakeResult]{call: c, verb: TakeRequest{Claim: claim}, part: c.store.Split([]string{key})[0]})
	}
	errs := make([]error, len(jobs))
	runJobs(c, jobs, func(i int, _ TakeResult, err error) bool {
		errs[i] = err
		return true
	})
	return cmp.Or(errs...)
}
