package store

import (
	"strconv"
	"time"
)

// A Ticket is a waiter's rank in every line: the server's time, in
// microseconds, when it first stood in one. Zero is behind everyone.
type Ticket int64

// A Presence names the key that keeps a client's waiters in a slot alive, by when it was
// made. Those that checked in under another have lost their places.
type Presence int64

// An Entry is how the server names one waiter in a line.
type Entry string

// TakesAny reports whether the waiter needs only one of the keys whose lines it stands in.
func (e Entry) TakesAny() bool { return e != "" && Service(e[0]) == WakeForAny }

// A Service is what a release does for the waiter at the head of a line.
type Service byte

// The zero Service is for a caller that is not in line.
const (
	// HandKey grants the key.
	HandKey Service = 'k'
	// HandBatch grants all the keys, or moves the waiter to one that is in its way.
	HandBatch Service = 'b'
	// WakeForAll and WakeForAny only send a notice. Such a waiter joins by CheckIn.
	WakeForAll Service = 'w'
	WakeForAny Service = 'a'
)

// Hands reports whether a release grants the keys itself. Such a waiter joins
// its line, and checks in, by a Take that is refused.
func (s Service) Hands() bool { return s == HandKey || s == HandBatch }

// AllMoves is how often a batch may be overtaken before it reserves its keys, by standing in
// all their lines. Reserving at once would leave most keys idle; never doing so starves big batches.
const AllMoves = 8

// A Place says all that a waiter wants now, so any one check-in repairs what
// the server knows of it.
type Place struct {
	Service   Service
	KeyCount  int           // of the whole call
	TTL       time.Duration // of the lease that it waits for
	LateAfter time.Duration // if set: this long after its ticket, it is about to give up
	Ticket    Ticket
	Stamp     time.Duration // the client's clock as it sends this
	StandsAs  Value         // TakeSome: what its entries have in place of the request's value

	Moves int  // HandBatch: how many more times it may be overtaken; at 0 it stands in every key's line
	Rest  bool // HandBatch: go back to one line, with one move left
	Jump  bool // ignore other waiters
}

// A Standing is where a check-in left a waiter.
type Standing struct {
	Ticket   Ticket // 0 if it is not in line
	Moves    int    // HandBatch: what is left of Place.Moves
	First    bool   // nobody is ahead of it
	Handed   bool   // it was granted keys that a release had handed to it
	Bypassed bool   // it was granted keys in a half-moved slot, so any entries of its own are still in line
	Presence Presence
}

// arg writes "<ticket> <stamp> <moves><flags> <start of entry>" for lua/place.lua.
// The start of an entry is "<service><client><late after> <key count> <ms>". With the flag e, the entry is whole.
func (p Place) arg(client string) any {
	if p == (Place{}) {
		return ""
	}
	text := make([]byte, 0, 96)
	text = appendNumber(text, int64(p.Ticket))
	text = appendNumber(text, int64(p.Stamp))
	text = strconv.AppendInt(text, int64(p.Moves), 10)
	if p.Rest {
		text = append(text, 'r')
	}
	if p.Jump {
		text = append(text, 'j')
	}
	if p.StandsAs != "" {
		text = append(text, 'e')
	}
	text = append(text, ' ')
	if p.Service != 0 {
		text = append(text, byte(p.Service))
		text = append(text, client...)
		if p.LateAfter > 0 {
			text = strconv.AppendInt(text, millis(p.LateAfter), 10)
		}
		text = append(text, ' ')
		text = appendNumber(text, int64(p.KeyCount))
		text = strconv.AppendInt(text, millis(p.TTL), 10)
	}
	if p.StandsAs != "" {
		text = append(append(text, ' '), p.StandsAs...)
	}
	return string(text)
}

// appendNumber adds n and a space.
func appendNumber(text []byte, n int64) []byte {
	return append(strconv.AppendInt(text, n, 10), ' ')
}

// standing reads what the function of that name in lua/place.lua returns. A
// caller that is in no line has none.
func (d *decoder) standing(reply any) Standing {
	if reply == nil {
		return Standing{}
	}
	fields := d.list(reply)
	return Standing{
		Ticket:   Ticket(d.number(at(fields, 0))),
		Moves:    int(d.number(at(fields, 1))),
		First:    d.number(at(fields, 2)) == 1,
		Presence: Presence(d.number(at(fields, 3))),
	}
}
