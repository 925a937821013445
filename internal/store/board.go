package store

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/transport"
)

// The board is one key for the whole prefix, on which clients post notes for each other.
// Its scripts name no other key, so they run in a half-moved slot too.
const boardKey = HelperMark + "waits"

// BoardLife is how long a post keeps all of a poster's notes on the board.
const BoardLife = 2 * time.Second

var (
	postScript      = newScript("post", taking)
	readBoardScript = newScript("readboard", reading)
)

// A Note is found by its Topic, which begins with evenly spread hex digits. Those of one
// topic are in the order of their names. Only Text may have spaces, and none a newline.
type Note struct{ Topic, Name, Text string }

// A PostRequest changes a poster's notes, and keeps the rest alive.
type PostRequest struct {
	Poster      string // a token
	Beat        int64  // counts the poster's requests, from 1
	Remove, Add []Note // in that order
}

// A PostResult is the board's answer.
type PostResult struct {
	// Lapsed means that the board lacks the poster's last beat, and has changed
	// nothing. The client must post all its notes under a new token.
	Lapsed bool
	// Edition changes whenever anyone adds a note.
	Edition string
}

// Post must not be sent again: after an error, go on as if the poster had lapsed.
func (s *Store) Post(ctx context.Context, by time.Time, r PostRequest) (PostResult, error) {
	return alone(s.call(ctx, by), r, s.boardPart())
}

func (s *Store) boardPart() Part { return s.Split([]string{boardKey})[0] }

func (r PostRequest) task(p Part, _ string) transport.Task {
	return newTask(postScript, p, millis(BoardLife), r.Poster, r.Beat, r.lines(r.Remove), r.lines(r.Add))
}

// lines makes one argument of notes, since some services allow a command only a few thousand.
func (r PostRequest) lines(notes []Note) string {
	var text strings.Builder
	for _, n := range notes {
		fmt.Fprintln(&text, n.Topic, n.Name, r.Poster, n.Text)
	}
	return text.String()
}

func (PostRequest) decode(d *decoder, reply any) (PostResult, bool) {
	fields := d.list(reply)
	return PostResult{Lapsed: d.number(at(fields, 0)) == 0, Edition: d.text(at(fields, 1))}, false
}

// A ReadBoardRequest asks for the notes of posters that have not lapsed.
type ReadBoardRequest struct {
	Topics    []string
	FirstOnly bool // of each topic
}

// A PostedNote was on the board when its poster's latest request was Beat.
type PostedNote struct {
	Note
	Poster string
	Beat   int64
}

// ReadBoard takes a round trip for each thousand topics.
func (s *Store) ReadBoard(ctx context.Context, by time.Time, r ReadBoardRequest) (all []PostedNote, err error) {
	for topics := range slices.Chunk(r.Topics, PartKeys) {
		notes, err := alone(s.call(ctx, by), ReadBoardRequest{topics, r.FirstOnly}, s.boardPart())
		if err != nil {
			return nil, err
		}
		all = append(all, notes...)
	}
	return all, nil
}

func (r ReadBoardRequest) task(p Part, _ string) transport.Task {
	limit := int64(-1)
	if r.FirstOnly {
		limit = 1
	}
	return newTask(readBoardScript, p, millis(BoardLife), strings.Join(r.Topics, " "), limit)
}

func (ReadBoardRequest) decode(d *decoder, reply any) (notes []PostedNote, wrote bool) {
	for pair := range slices.Chunk(d.list(reply), 2) {
		words := strings.SplitN(d.text(pair[0]), " ", 4)
		if d.require(len(words) == 4); d.malformed {
			break
		}
		note := Note{Topic: words[0], Name: words[1], Text: words[3]}
		notes = append(notes, PostedNote{Note: note, Poster: words[2], Beat: d.number(at(pair, 1))})
	}
	return notes, false
}
