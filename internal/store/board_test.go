package store

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

func (r *rig) post(request PostRequest) PostResult {
	r.Helper()
	result, err := r.store.Post(r.Context(), noLimit, request)
	r.must(err)
	return result
}

// wantNotes takes each as its text and its poster's beat.
func (r *rig) wantNotes(request ReadBoardRequest, want ...string) {
	r.Helper()
	notes, err := r.store.ReadBoard(r.Context(), noLimit, request)
	r.must(err)
	var got []string
	for _, n := range notes {
		got = append(got, fmt.Sprint(n.Text, " ", n.Beat))
	}
	if !slices.Equal(got, want) {
		r.Errorf("the notes are %q, want %q", got, want)
	}
}

func TestNotesLastForAsLongAsTheirPosterGoesOn(t *testing.T) {
	withServer(t, simnet.Config{}, func(server *rig) {
		r, ann, bob := server.connect("", faultproxy.OneSlot), NewValue("").Token(), NewValue("").Token()
		all, first := ReadBoardRequest{Topics: []string{"a"}}, ReadBoardRequest{Topics: []string{"a"}, FirstOnly: true}
		bobs := Note{"a", "2", "of bob"}
		before := r.post(PostRequest{Poster: bob, Beat: 1, Add: []Note{bobs, {"ab", "2", "apart"}}})
		after := r.post(PostRequest{Poster: ann, Beat: 1, Add: []Note{{"a", "1", "of ann"}}})
		time.Sleep(BoardLife - time.Second)
		if renewed := r.post(PostRequest{Poster: bob, Beat: 2}); before == after || renewed != after {
			r.Errorf("the editions are %v, %v and %v", before, after, renewed)
		}
		r.wantNotes(all, "of ann 1", "of bob 2")
		r.wantNotes(first, "of ann 1")

		time.Sleep(time.Second + time.Millisecond)
		if !r.post(PostRequest{Poster: ann, Beat: 2}).Lapsed || !r.post(PostRequest{Poster: bob, Beat: 4}).Lapsed {
			r.Error("a poster went on that had lapsed, or of whose beats the board lacks one")
		}
		r.wantNotes(first, "of bob 2")
		r.post(PostRequest{Poster: bob, Beat: 3, Remove: []Note{bobs}})
		r.wantNotes(all)

		time.Sleep(BoardLife + time.Millisecond)
		if keys := r.server.Keys(); keys != nil {
			r.Errorf("left: %q", keys)
		}
	})
}

func TestNotesOfLapsedPostersDoNotPileUp(t *testing.T) {
	withServer(t, simnet.Config{}, func(server *rig) {
		const posters, each = 60, 20
		r := server.connect("")
		for i := range posters {
			request := PostRequest{Poster: NewValue("").Token(), Beat: 1}
			for j := range each {
				request.Add = append(request.Add, Note{Topic: digest(strconv.Itoa(i*each + j))})
			}
			r.post(request)
			time.Sleep(BoardLife * 2 / 3)
		}
		size, err := r.server.Do("ZCARD", boardKey)
		r.must(err)
		if size.(int64) > 10*each {
			r.Errorf("the board has %d notes, of which %d are alive", size, each)
		}
	})
}
