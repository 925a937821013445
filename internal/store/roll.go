package store

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/transport"
)

// spareHomes is how many other slots a roll may move to, while its own is half moved.
const spareHomes = 3

// ErrHalfMoved ends a request for a roll that has no slot to be in, since they are being moved.
var ErrHalfMoved error = &Failure{Err: errors.New("the roll's slot is being moved"), Effect: NotRun}

// A Member is a client on a roll.
type Member struct {
	Name string        // a random ID, a space and an owner label
	Left time.Duration // until its leases have surely run out
}

// NewMemberName returns a name that no other client has.
func NewMemberName(owner string) string { return newClientID() + " " + owner }

// Owner returns the member's label.
func (m Member) Owner() string {
	_, owner, _ := strings.Cut(m.Name, " ")
	return owner
}

// members reads names and scores. What is left for each is its score less now, in milliseconds.
func (d *decoder) members(reply any, now int64) (members []Member) {
	for pair := range slices.Chunk(d.list(reply), 2) {
		score, err := strconv.ParseFloat(d.text(at(pair, 1)), 64)
		d.require(err == nil)
		members = append(members, Member{Name: d.text(pair[0]), Left: time.Duration(int64(score)-now) * time.Millisecond})
	}
	return members
}

// A rollSession is a connection to a roll's primary.
type rollSession struct {
	*transport.Session
	keys  []any // as lua/era.lua lists them
	spare bool  // they are not in the roll's own slot
}

// atRoll calls talk with a connection to h's roll. That may be in another slot for now.
func (s *Store) atRoll(ctx context.Context, h Home, talk func(rollSession) error) error {
	c := s.call(ctx, time.Time{})
	primary, err := s.conn.PrimaryOf(ctx, s.layout.Load().keyAt(h))
	if err != nil {
		return c.failureOf(err)
	}
	if first, _ := s.homeOn(ctx, primary, 0); first != h {
		return ErrNotHome
	}
	for try := range 1 + spareHomes {
		l := s.layout.Load()
		err := s.conn.Converse(ctx, l.keyAt(h), func(session *transport.Session) error {
			return talk(rollSession{session, l.rollKeys(l.slotAt(h)), try > 0 && s.conn.Clustered()})
		})
		switch {
		case err == nil:
			return nil
		case !c.tooManyKeys(err):
			return c.failureOf(err)
		case errorCode(err) == "CROSSSLOT" && !s.conn.Clustered() && !l.learned:
			if err := c.learnSlots(); err != nil {
				return err
			}
		default:
			var found bool
			if h, found = s.homeOn(ctx, primary, h+1); !found {
				return ErrHalfMoved
			}
		}
	}
	return ErrHalfMoved
}

// runScript sends a script through send, and again with its source if the server lacks it.
func (r rollSession) runScript(script *transport.Script, args []any, send func(*redis.Cmd) error) (reply any, err error) {
	command := func(name, script string) *redis.Cmd {
		return redis.NewCmd(context.Background(), slices.Concat([]any{name, script, int64(len(r.keys))}, r.keys, args)...)
	}
	cmd := command("evalsha", script.SHA)
	if err = send(cmd); errorCode(cmd.Err()) == "NOSCRIPT" {
		cmd = command("eval", script.Source)
		err = send(cmd)
	}
	if cmd.Err() != nil && err == nil || errorCode(cmd.Err()) != "" {
		return nil, cmd.Err()
	}
	return cmd.Val(), err
}

// askEviction returns the command whose reply evictionFrom reads, unless INFO is not allowed.
func (r rollSession) askEviction() []*redis.Cmd {
	if !r.AllowsInfo() {
		return nil
	}
	return []*redis.Cmd{redis.NewCmd(context.Background(), "info", "memory")}
}

func evictionIn(asked []*redis.Cmd) Eviction {
	if len(asked) == 0 {
		return Eviction{}
	}
	return evictionFrom(transport.InfoFields(asked[0]))
}
