package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/transport"
)

const (
	// visitRounds is enough to meet a new era, doubt it, lose the race to replace it, and meet the winner's.
	visitRounds = 6

	// joinWait bounds how long a join waits for replicas.
	joinWait = 100 * time.Millisecond

	mostOutlived = 8

	unknown = "-" // as lua/era.lua has it
)

var visitScript = newScript("visit", keeping)

// A VisitRequest says all that a client wants of a roll, so that any one repairs what the server has lost.
type VisitRequest struct {
	Name  string
	Term  time.Duration // its longest TTL; 0 to leave
	Fence int64         // the greatest that it has seen

	Last      Roll     // what its last visit found, if any
	Reclaimed bool     // it has reclaimed its keys in Last's era,
	Known     []Member // and knew of these members before that

	Shortest, Grace time.Duration // the bounds of a recovery

	Thorough  bool // ask again which server this is and whether it evicts, record Term, and sweep the roll
	Replicate bool // wait a little for the replicas
}

// A Roll is what a visit found. An era lasts from the start of one recovery to that of the next.
type Roll struct {
	Era      int64 // above any earlier one that the server knows of
	Previous int64 // the last era before it in which there were grants, or 0
	Recovery *Recovery
	Members  []Member // a few: those that have not been heard from for longest
	Eviction Eviction

	Sent      time.Time // when the request that found it left
	RoundTrip time.Duration

	primary               transport.Primary
	identity              transport.Identity
	probeKey              string
	checked, heard, fence int64    // as lua/seal.lua describes them
	outlived              []string // the markers of the last few eras before it, as this client saw them
	noReplica             bool     // a WAIT has found none, and INFO cannot say
}

// SameEra also tells apart eras of two servers.
func (r Roll) SameEra(other Roll) bool { return r.identity.Marker == other.identity.Marker }

// A Recovery is the time in which holders reclaim their keys, and nothing is granted.
type Recovery struct {
	Least   time.Duration // how much longer it must last; negative once it may end
	Awaited []Member      // a few of those that have yet to answer
}

// Visit renews a client's place on a roll. It opens a recovery if it finds no roll, or one
// that was written on another server. It also subscribes the guard to the [News].
func (s *Store) Visit(ctx context.Context, h Home, r VisitRequest) (roll Roll, err error) {
	var spare bool
	err = s.atRoll(ctx, h, func(session rollSession) (err error) {
		spare = session.spare
		v := visit{VisitRequest: r, rollSession: session, believed: r.Last.identity}
		if roll, err = v.untilProven(); err != nil {
			return err
		}
		if roll.outlived = r.Last.outlived; !roll.SameEra(r.Last) {
			roll.outlived = append([]string{r.Last.identity.Marker}, roll.outlived[:min(len(roll.outlived), mostOutlived-1)]...)
			session.DoubtOlder()
		}
		v.awaitReplicas(&roll)
		return nil
	})
	if moving := errors.Is(err, ErrHalfMoved) || errors.Is(err, ErrNotHome) || errorCode(err) == "MOVED"; r.Term == 0 && (spare || moving) {
		s.call(ctx, time.Time{}).strike(h, r.Name)
	}
	if err != nil {
		return Roll{}, err
	}
	l := s.layout.Load()
	if !s.conn.Clustered() {
		roll.probeKey = l.prefix + l.keyAt(h)
	}
	if s.guard != nil {
		s.conn.Subscribe(l.keyAt(h), NewsChannel(l.prefix), s.subscriber)
	}
	return roll, nil
}

type visit struct {
	VisitRequest
	rollSession
	believed transport.Identity // the roll's, as far as is known
	doubts   bool               // this is not that server
}

func (v *visit) untilProven() (Roll, error) {
	for range visitRounds {
		roll, sought, err := v.send()
		if err != nil {
			return Roll{}, err
		}
		if roll.Era != 0 && v.trusts(roll.identity) && (v.Thorough || roll.SameEra(v.Last)) {
			return roll, nil
		}
		v.believed, v.Thorough = roll.identity, true
		if marker := v.believed.Marker; marker != "" && marker != sought {
			if err := v.Examine(marker); err != nil {
				return Roll{}, err
			}
		}
		v.doubts = !v.trusts(v.believed)
	}
	return Roll{}, errors.New("the server's identity keeps changing: does one address lead to several?")
}

// trusts is false of an era that has been outlived. A primary that was frozen while another
// served may be promoted again, and has then missed all that, though it is the same server.
func (v *visit) trusts(id transport.Identity) bool {
	return v.Proves(id) && !slices.Contains(v.Last.outlived, id.Marker)
}

// send runs the script once. If the visit is thorough, it also returns the marker that it has looked for.
func (v *visit) send() (roll Roll, sought string, err error) {
	var before, after []*redis.Cmd
	var offered string
	if v.doubts {
		// The marker goes first, or others would find the new era without it, and replace that too.
		source := "-- leasehold marker " + newClientID() + "\nreturn 1"
		offered, before = digest(source), []*redis.Cmd{v.Mark(source)}
	}
	send := func(script *redis.Cmd) error { return v.Do(script) }
	if v.Thorough {
		sought = cmp.Or(offered, v.believed.Marker)
		send = func(script *redis.Cmd) error {
			after = v.askEviction()
			return v.Examine(sought, slices.Concat(before, []*redis.Cmd{script}, after)...)
		}
	}

	sent := time.Now()
	reply, err := v.runScript(visitScript, v.args(offered), send)
	if err != nil {
		return Roll{}, "", err
	}
	var d decoder
	if roll = d.roll(d.list(reply)); d.malformed {
		return Roll{}, "", errMalformed
	}
	roll.primary, roll.Sent, roll.RoundTrip, roll.Eviction = v.Primary(), sent, v.RoundTrip(), v.Last.Eviction
	if v.Thorough {
		roll.Eviction = evictionIn(after)
	}
	return roll, sought, nil
}

// args are as lua/verbs/visit.lua lists them.
func (v *visit) args(offered string) []any {
	var answered, vouched string
	if v.Reclaimed {
		answered = v.Last.identity.Marker
	}
	if v.Proves(v.believed) {
		vouched = v.believed.Marker
	}
	args := []any{
		v.Name, millis(v.Term), answered, v.Fence, vouched, cmp.Or(v.ReplID(), unknown),
		cmp.Or(v.believed.Marker, unknown), offered, millis(v.Shortest), millis(v.Grace), v.Thorough,
		v.doubts && v.Proves(v.believed),
	}
	for _, m := range v.Known {
		args = append(args, millis(m.Left), m.Name)
	}
	return args
}

// roll has only an identity, which may be empty, if the script did not know the connection.
func (d *decoder) roll(fields []any) (r Roll) {
	known := func(reply any) string {
		if text := d.text(reply); text != unknown {
			return text
		}
		return ""
	}
	r.identity = transport.Identity{Marker: known(at(fields, 1)), ReplID: known(at(fields, 2))}
	if d.number(at(fields, 0)) == 0 {
		return r
	}
	r.checked, r.Era, r.Previous = d.number(at(fields, 3)), d.number(at(fields, 4)), d.number(at(fields, 5))
	r.heard, r.fence = d.number(at(fields, 6)), d.number(at(fields, 7))
	r.Members = d.members(at(fields, 8), r.checked/1000)
	if recovery := at(fields, 9); recovery != nil {
		elapsed, least := d.number(at(d.list(recovery), 0)), d.number(at(d.list(recovery), 1))
		r.Recovery = &Recovery{Least: time.Duration(least-elapsed) * time.Millisecond, Awaited: d.members(at(d.list(recovery), 2), elapsed)}
	}
	return r
}

// awaitReplicas does without a WAIT that fails, or falls short.
func (v *visit) awaitReplicas(roll *Roll) {
	roll.noReplica = v.Last.noReplica && roll.SameEra(v.Last)
	if replicas := v.Replicas(); v.Replicate && (replicas > 0 || replicas < 0 && !roll.noReplica) {
		roll.noReplica = v.Wait(max(replicas, 1), joinWait) == 0
	}
}
