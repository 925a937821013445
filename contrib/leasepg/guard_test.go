package leasepg_test

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasehold/leasehold/contrib/leasepg"
	"github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testpostgres"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
	"github.com/leasehold/leasehold/lease/leasetest"
)

var batchSize = flag.Int("keys", 70_000, "the size of the large batch; a statement can have only 65,535 parameters")

const (
	serializationFailure = "40001"
	payout               = `INSERT INTO payouts VALUES ('row:1', 100)`
)

// A setting is one driver at one isolation level.
type setting struct {
	database
	leases    *lease.Client
	begin     func() transaction
	snapshots bool // a transaction sees nothing that was committed after it began
}

func TestUnderEachDriverAndIsolationLevel(t *testing.T) {
	t.Parallel()
	server := testpostgres.Start(t)
	for driver, open := range drivers {
		for _, level := range []string{"read committed", "repeatable read", "serializable"} {
			t.Run(driver+"/"+level, func(t *testing.T) {
				for name, test := range map[string]func(*testing.T, setting){
					"a stale holder commits nothing":          staleHolderCommitsNothing,
					"a later holder sees what it waited for":  laterHolderSeesWhatItWaitedFor,
					"a waiting earlier holder is shut out":    waitingEarlierHolderIsShutOut,
					"a rolled-back Guard shuts out no holder": rolledBackGuardShutsOutNobody,
				} {
					t.Run(name, func(t *testing.T) {
						db := newDatabase(t, server)
						begin := open(t, db.url)
						test(t, setting{db, leasetest.New(t).Client, func() transaction {
							tx := begin()
							steps.Must(t, tx.exec("SET TRANSACTION ISOLATION LEVEL "+level))
							return tx
						}, level != "read committed"})
					})
				}
			})
		}
	}
}

func (s setting) beginGuarded(t *testing.T, l *lease.Lease) transaction {
	t.Helper()
	tx := s.begin()
	steps.Must(t, tx.guard(l))
	return tx
}

// guardBehind has l's Guard wait until first commits, and starts again if the isolation level demands it.
func (s setting) guardBehind(t *testing.T, first transaction, l *lease.Lease) (transaction, error) {
	t.Helper()
	tx := s.begin()
	result := steps.Async(func() error { return tx.guard(l) })
	s.awaitBlocked(t, 1)
	steps.Must(t, first.commit())
	err := steps.Receive(t, result, patience)
	if !s.snapshots {
		return tx, err
	}
	if sqlState(err) != serializationFailure || errors.Is(err, lease.ErrLost) {
		t.Fatalf("with an old snapshot Guard returned %v, want a serialization failure", err)
	}
	steps.Must(t, tx.rollback())
	tx = s.begin()
	return tx, tx.guard(l)
}

func staleHolderCommitsNothing(t *testing.T, s setting) {
	earlier, later := pastLease(t, s.leases, "a", "b", "c"), pastLease(t, s.leases, "b")
	for _, l := range []*lease.Lease{earlier, earlier, later, later} {
		steps.Must(t, s.beginGuarded(t, l).commit())
	}

	tx := s.begin()
	steps.Must(t, tx.exec(payout))
	steps.WantErr(t, tx.guard(earlier), leasepg.ErrStale, lease.ErrLost)
	if tx.exec(payout) == nil || tx.commit() == nil {
		t.Error("the transaction went on after ErrStale")
	}
	s.wantNumber(t, 0, `SELECT count(*) FROM payouts`)
	s.wantNumber(t, later.Fence(), `SELECT max(fence) FROM leasehold_fences`)
}

func laterHolderSeesWhatItWaitedFor(t *testing.T, s setting) {
	earlier, later := pastLease(t, s.leases, "k"), pastLease(t, s.leases, "k")
	steps.Must(t, s.beginGuarded(t, earlier).commit()) // so that its next Guard has no fence to raise
	first := s.beginGuarded(t, earlier)
	steps.Must(t, first.exec(payout))

	tx, err := s.guardBehind(t, first, later)
	steps.Must(t, err)
	steps.Must(t, tx.exec(`INSERT INTO payouts SELECT 'row:1', 100 WHERE NOT EXISTS (SELECT FROM payouts)`))
	steps.Must(t, tx.commit())
	s.wantNumber(t, 1, `SELECT count(*) FROM payouts`)
}

func waitingEarlierHolderIsShutOut(t *testing.T, s setting) {
	earlier, later := pastLease(t, s.leases, "k"), pastLease(t, s.leases, "k")
	_, err := s.guardBehind(t, s.beginGuarded(t, later), earlier)
	steps.WantErr(t, err, leasepg.ErrStale, lease.ErrLost)
}

func rolledBackGuardShutsOutNobody(t *testing.T, s setting) {
	earlier, later := pastLease(t, s.leases, "k"), pastLease(t, s.leases, "k")
	steps.Must(t, s.beginGuarded(t, later).rollback())
	steps.Must(t, s.beginGuarded(t, earlier).commit())
}

func TestKeysAndPrefixes(t *testing.T) {
	t.Parallel()
	server := testpostgres.Start(t)

	t.Run("any bytes stay data, stored as the schema says", func(t *testing.T) {
		prefix := "\xff'\x00"
		for range 200 { // more than an index entry can hold, even compressed
			prefix += rand.Text()
		}
		keys := []string{"\x00", "\x00\x00", "\xff\xfe", `'); DROP TABLE payouts; --`, `\x00`, `{"a",NULL}`, "$1", "\u00e9", "e\u0301", "K", "k", "k ", strings.Repeat("\xc3", 1024)}
		for _, open := range drivers {
			db, leases := newDatabase(t, server), leasetest.New(t, lease.WithPrefix(prefix)).Client
			l, tx := pastLease(t, leases, keys...), open(t, db.url)()
			steps.Must(t, tx.guard(l))
			steps.Must(t, tx.commit())
			for _, key := range keys {
				db.wantNumber(t, l.Fence(), `SELECT fence FROM leasehold_fences WHERE key = sha256(sha256($1) || $2::bytea)`, []byte(prefix), []byte(key))
			}
			db.wantNumber(t, int64(len(keys)), `SELECT count(*) FROM leasehold_fences`)
		}
	})

	t.Run("other keys and prefixes are not disturbed", func(t *testing.T) {
		db, redis := newDatabase(t, server), testredis.Mini(t)
		var leases []*lease.Lease
		for _, name := range [][2]string{{"a:", "b:c"}, {"a:b:", "c"}, {"", "a:b:c"}, {"b:", "b:c"}, {"a:", "c"}} {
			redis.Prepare(t, name[0])
			leases = append(leases, pastLease(t, steps.NewClient(t, redis, lease.WithPrefix(name[0])), name[1]))
		}
		for _, l := range slices.Backward(leases) {
			steps.Must(t, db.guarded(t.Context(), l))
		}
		db.wantNumber(t, int64(len(leases)), `SELECT count(*) FROM leasehold_fences`)
	})

	t.Run("a lease that shares its keys is refused", func(t *testing.T) {
		db, leases := newDatabase(t, server), leasetest.New(t).Client
		for _, open := range drivers {
			for _, sharing := range []lease.Option{lease.Shared(), lease.WithPermits(2)} {
				l, tx := steps.Hold(t, leases, steps.Keys("k"), sharing), open(t, db.url)()
				steps.WantErr(t, tx.guard(l), lease.ErrInvalid)
				steps.Must(t, errors.Join(tx.commit(), l.Release()))
			}
		}
		db.wantNumber(t, 0, `SELECT count(*) FROM leasehold_fences`)
		steps.Must(t, db.guarded(t.Context(), steps.Hold(t, leases, steps.Keys("k"), lease.WithPermits(1))))
	})

	t.Run("a freed key is no longer guarded, and a hand-off shuts out the giver", func(t *testing.T) {
		db, leases := newDatabase(t, server), leasetest.New(t, lease.WithTTL(time.Minute)).Client
		giver := steps.Hold(t, leases, steps.Keys("freed", "kept"))
		steps.Must(t, giver.ReleaseKeys("freed"))
		steps.Must(t, db.guarded(t.Context(), pastLease(t, leases, "freed")))
		steps.Must(t, db.guarded(t.Context(), giver))

		voucher, err := giver.Handoff(time.Minute)
		steps.Must(t, err)
		taker := steps.Hold(t, leases, steps.Keys("kept"), lease.Resume(voucher))
		steps.Must(t, db.guarded(t.Context(), taker))
		steps.WantErr(t, db.guarded(t.Context(), giver), leasepg.ErrStale, lease.ErrLost)

		steps.Must(t, taker.ReleaseKeys("kept"))
		steps.WantErr(t, db.guarded(t.Context(), taker), lease.ErrInvalid)
	})

	t.Run("batches in opposite orders do not deadlock", func(t *testing.T) {
		db, leases := newDatabase(t, server), leasetest.New(t).Client
		middle := drivers["pgx"](t, db.url)()
		steps.Must(t, middle.guard(pastLease(t, leases, "m")))

		// In the callers' order, each would wait for m while holding what the other needs next.
		earlier, later := pastLease(t, leases, "a", "m", "z"), pastLease(t, leases, "z", "m", "a")
		first := steps.Async(func() error { return db.guarded(t.Context(), earlier) })
		second := steps.Async(func() error { return db.guarded(t.Context(), later) })
		db.awaitBlocked(t, 2)
		steps.Must(t, middle.commit())
		steps.Must(t, steps.Receive(t, second, patience))
		if err := steps.Receive(t, first, patience); !errors.Is(err, leasepg.ErrStale) {
			steps.Must(t, err)
		}
	})

	t.Run("one stale key refuses a large batch", func(t *testing.T) {
		db, leases := newDatabase(t, server), steps.NewClient(t, testredis.Real(t))
		keys := steps.Numbered("row:", *batchSize)
		batch := pastLease(t, leases, keys...)
		began := time.Now()
		steps.Must(t, db.guarded(t.Context(), batch))
		t.Logf("guarded %d keys in %v", len(keys), time.Since(began))
		db.wantNumber(t, int64(len(keys)), `SELECT count(*) FROM leasehold_fences`)

		steps.Must(t, db.guarded(t.Context(), pastLease(t, leases, keys[len(keys)-1])))
		steps.WantErr(t, db.guarded(t.Context(), batch), leasepg.ErrStale, lease.ErrLost)
	})
}

func TestOtherFailuresNameTheirCauseAndAreNotStale(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, testpostgres.Start(t))
	ctx, l := t.Context(), pastLease(t, leasetest.New(t).Client, "k")
	tx, err := db.Begin(ctx)
	steps.Must(t, err)
	defer func() { _ = tx.Rollback(ctx) }()

	var noContext context.Context
	for _, err := range []error{
		leasepg.Guard(ctx, nil, l), leasepg.GuardSQL(ctx, nil, l), leasepg.Guard(noContext, tx, l),
		leasepg.Guard(ctx, tx, nil), leasepg.Guard(ctx, tx, new(lease.Lease)),
	} {
		steps.WantErr(t, err, lease.ErrInvalid)
	}

	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	steps.WantErr(t, leasepg.Guard(cancelled, tx, l), context.Canceled)

	db.exec(t, `DROP TABLE leasehold_fences`)
	err = db.guarded(ctx, l)
	steps.WantText(t, err, `"leasehold_fences" does not exist`)
	if errors.Is(err, lease.ErrLost) {
		t.Errorf("%v matches ErrLost", err)
	}
}
