package deadlock

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// A world plays the server, and a client for each job.
type world struct {
	calls   []Call // by job
	pulses  []pulse
	holders map[string][]store.Holder
	board   map[string][]jobsNote // by topic, oldest first
	levels  int                   // that all searches have read
}

type jobsNote struct {
	store.Note
	job int
}

// worldOf reads jobs, oldest first, as "<lease> <keys held> <keys wanted>". Keys are
// joined by commas, or by "|" if any will do, and "*n" after them gives the permits.
func worldOf(jobs ...string) *world {
	w := &world{holders: map[string][]store.Holder{}, board: map[string][]jobsNote{}}
	read := func(text string) ([]string, int) {
		text, number, _ := strings.Cut(text, "*")
		permits, _ := strconv.Atoi(number)
		return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(",|-", r) }), permits
	}
	holds := map[string][]string{}
	for i, job := range jobs {
		fields := strings.Fields(job)
		token := fields[0]
		held, permits := read(fields[1])
		for _, key := range held {
			w.holders[key] = append(w.holders[key], store.Holder{Key: key, Token: token, Owner: token, Permits: permits})
		}
		holds[token] = append(holds[token], held...)

		wanted, permits := read(fields[2])
		wait := Wait{ID: NewID(time.Unix(int64(i), 0), ""), Inside: []string{token}, Permits: permits, Any: strings.Contains(fields[2], "|")}
		for _, key := range wanted {
			wait.Keys = append(wait.Keys, []byte(key))
		}
		w.calls, w.pulses = append(w.calls, Call{Wait: wait, Holds: holds[token]}), append(w.pulses, pulse{})
		if len(wanted) > 0 {
			for _, note := range wait.notes() {
				w.board[note.Topic] = append(w.board[note.Topic], jobsNote{note, i})
			}
		}
	}
	return w
}

func (w *world) read(r store.ReadBoardRequest) (notes []store.PostedNote) {
	for _, topic := range r.Topics {
		for _, n := range w.board[topic] {
			notes = append(notes, store.PostedNote{Note: n.Note, Poster: w.pulses[n.job].poster, Beat: w.pulses[n.job].beat})
			if r.FirstOnly {
				break
			}
		}
	}
	return notes
}

func (w *world) search(last Findings, calls ...Call) Findings {
	s := NewSearch(Suspects(calls, w.read(WhoWants(calls))), last)
	for keys := s.Next(); len(keys) > 0; keys = s.Next() {
		w.levels++
		var holders []store.Holder
		for _, key := range keys {
			holders = append(holders, w.holders[key]...)
		}
		s.FoundWaits(w.read(s.FoundHolders(holders)))
	}
	return s.Findings()
}

// victims returns the jobs that give way after three searches, with two beats after each.
func (w *world) victims() (jobs []string) {
	found := make([]Findings, len(w.calls))
	for range 3 {
		for i, c := range w.calls {
			found[i] = w.search(found[i], c)
		}
		for i := range w.pulses {
			w.pulses[i].beat += 2
		}
	}
	for i, c := range w.calls {
		if _, must := found[i].MustGiveWay(c.Wait); must {
			jobs = append(jobs, strconv.Itoa(i))
		}
	}
	return jobs
}

// victimsByDefinition returns each stuck job that leads only to jobs which are no younger, and lead back to it.
func (w *world) victimsByDefinition() (jobs []string) {
	stuck := map[int]bool{}
	for i := range w.calls {
		stuck[i] = true
	}
	for range w.calls {
		maps.DeleteFunc(stuck, func(i int, _ bool) bool { return w.blockers(i, stuck) == nil })
	}
	reach := func(from int) []int {
		reached := w.blockers(from, stuck)
		for i := 0; i < len(reached); i++ {
			for _, next := range w.blockers(reached[i], stuck) {
				if !slices.Contains(reached, next) {
					reached = append(reached, next)
				}
			}
		}
		return reached
	}
	for i := range w.calls {
		if stuck[i] && !slices.ContainsFunc(reach(i), func(other int) bool { return other > i || !slices.Contains(reach(other), i) }) {
			jobs = append(jobs, strconv.Itoa(i))
		}
	}
	return jobs
}

// blockers returns the stuck jobs that keep one out. Each job must have a lease of its own.
func (w *world) blockers(job int, stuck map[int]bool) (all []int) {
	wait := w.calls[job].Wait
	for _, key := range wait.Keys {
		var staying []int
		allowed := max(wait.Permits, 1)
		for _, h := range w.holders[string(key)] {
			if i := slices.IndexFunc(w.calls, func(c Call) bool { return c.Inside[0] == h.Token }); stuck[i] {
				staying, allowed = append(staying, i), min(allowed, max(h.Permits, 1))
			}
		}
		if len(staying) >= allowed {
			all = append(all, staying...)
		} else if wait.Any {
			return nil
		}
	}
	return all
}
