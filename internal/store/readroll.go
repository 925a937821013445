package store

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

var readRollScript = newScript("readroll", reading)

// A Report says what protects the leases on one primary.
type Report struct {
	Addr     string
	ByReplID bool // INFO tells one life of the server from the next; otherwise only a script does
	Eviction Eviction
	Sharded  bool // one address hides several primaries, and only the roll's own is watched

	Members    []Member
	Recovering bool
	Since      time.Duration // how long the recovery has lasted
	Awaited    []Member
}

// ReadRoll changes nothing, and joins no roll.
func (s *Store) ReadRoll(ctx context.Context, h Home) (report Report, err error) {
	err = s.atRoll(ctx, h, func(session rollSession) error {
		asked := session.askEviction()
		reply, err := session.runScript(readRollScript, nil, func(script *redis.Cmd) error {
			return session.Examine("", append([]*redis.Cmd{script}, asked...)...)
		})
		if err != nil {
			return err
		}
		var d decoder
		if report = d.report(d.list(reply)); d.malformed {
			return errMalformed
		}
		report.Addr, report.ByReplID, report.Eviction = session.Primary().Addr(), session.ReplID() != "", evictionIn(asked)
		report.Sharded = s.layout.Load().learned
		return nil
	})
	return report, err
}

func (d *decoder) report(fields []any) Report {
	r := Report{Members: d.members(at(fields, 1), d.number(at(fields, 0))/1000)}
	if recovery := at(fields, 2); recovery != nil {
		elapsed := d.number(at(d.list(recovery), 0))
		r.Recovering, r.Since = true, time.Duration(elapsed)*time.Millisecond
		r.Awaited = d.members(at(d.list(recovery), 1), elapsed)
	}
	return r
}
