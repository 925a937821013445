package deadlock

import (
	"strings"

	"github.com/leasehold/leasehold/internal/store"
)

// maxNewNotes keeps the server's pause for one post to a few milliseconds.
const maxNewNotes = 4000

// A Poster knows what one client has on the board. It supposes that each of its
// requests succeeds, so if one does not, the client needs a new Poster.
type Poster struct {
	token  string
	beat   int64
	posted map[version][]store.Note
}

// A version is a wait, and the leases that it is still inside.
type version struct{ id, inside string }

// NewPoster needs a token that has never been used.
func NewPoster(token string) *Poster { return &Poster{token: token} }

// Update returns the request that leaves only waits on the board, or nil if there is no
// change and no need to renew. It leaves additions to the next if there are many, but never
// a removal: a beat says that all the poster's waits were still waiting after its previous one.
func (p *Poster) Update(waits []Wait, renew bool) *store.PostRequest {
	r := &store.PostRequest{Poster: p.token}
	posted := make(map[version][]store.Note, len(waits))
	for _, w := range waits {
		v := version{w.ID, strings.Join(w.Inside, " ")}
		if notes, known := p.posted[v]; known {
			posted[v] = notes
		} else if len(r.Add) < maxNewNotes {
			posted[v] = w.notes()
			r.Add = append(r.Add, posted[v]...)
		}
	}
	for v, notes := range p.posted {
		if _, stays := posted[v]; !stays {
			r.Remove = append(r.Remove, notes...)
		}
	}
	p.posted = posted

	if len(r.Add)+len(r.Remove) == 0 && (!renew || len(posted) == 0) {
		return nil
	}
	p.beat++
	r.Beat = p.beat
	return r
}
