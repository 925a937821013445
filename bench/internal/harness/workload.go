package harness

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

type kind int

const (
	cycling  kind = iota // workers take a batch, hold it, release it and think
	starving             // the same, and one more worker wants every key at once
	sharing              // workers share out a table of rows, each to be done once
	holding              // every key is held for the whole run
	arriving             // requests come at a rate, however many are still waiting
	reading              // workers read, and one more writes
	limiting             // each key admits a number of workers
	nesting              // each request is made inside a lease of its own
)

// A Workload is the shape of a load.
type Workload struct {
	Name     string        `json:"name"`
	Clients  int           `json:"clients"`
	Workers  int           `json:"workers"`
	Keys     int           `json:"keys"` // 0 gives each worker its own
	Batch    int           `json:"batch"`
	Permits  int           `json:"permits,omitempty"`
	Hold     span          `json:"hold"`
	Think    span          `json:"think"`
	TTL      time.Duration `json:"ttl_ns"`
	Duration time.Duration `json:"duration_ns"`
	Turn     time.Duration `json:"turn_ns,omitempty"` // if set, the contenders switch this often within a run
	Traffic

	kind    kind
	hashTag string // goes before each key
}

const (
	ms         = time.Millisecond
	second     = time.Second
	defaultTTL = 30 * second

	maxKeys    = 1_000_000
	maxWorkers = 10_000
)

func workloads() []Workload {
	return []Workload{
		{Name: "hot", Clients: 8, Workers: 64, Keys: 1, Batch: 1, Hold: exactly(2 * ms), Think: exactly(2 * ms), TTL: defaultTTL, Duration: 2 * second},
		{Name: "overlap", Clients: 8, Workers: 32, Keys: 500, Batch: 10, Hold: exactly(5 * ms), Think: exactly(ms), TTL: defaultTTL, Duration: 2 * second},
		{Name: "starve", kind: starving, Clients: 8, Workers: 32, Keys: 100, Batch: 1, Hold: span{10 * ms, 30 * ms}, TTL: defaultTTL, Duration: 3 * second},
		{Name: "parallel", Clients: 1, Workers: 256, Batch: 1, TTL: defaultTTL, Duration: second},
		{Name: "batch", Clients: 1, Workers: 1, Batch: 1000, TTL: defaultTTL, Duration: second},
		{Name: "solo", Clients: 1, Workers: 1, Batch: 1, TTL: defaultTTL, Duration: second, Turn: 50 * ms},
		{Name: "hold", kind: holding, Clients: 1, Workers: 32, Keys: 10_000, Batch: 1, TTL: 3 * second, Duration: 7 * second},
		{Name: "share", kind: sharing, Clients: 20, Workers: 20, Keys: 50_000, Batch: 100, Hold: exactly(20 * ms), TTL: defaultTTL, Duration: 10 * second},
		{Name: "readers", kind: reading, Clients: 8, Workers: 32, Keys: 1, Batch: 1, Hold: exactly(5 * ms), Think: exactly(ms), TTL: defaultTTL, Duration: 3 * second},
		{Name: "permits", kind: limiting, Clients: 8, Workers: 40, Keys: 1, Batch: 1, Permits: 4, Hold: exactly(10 * ms), Think: exactly(ms), TTL: defaultTTL, Duration: 3 * second},
	}
}

func (w Workload) keyCount() int {
	if w.Keys == 0 {
		return w.Workers * w.Batch
	}
	return w.Keys
}

func (w Workload) validate() error {
	switch {
	case w.Clients < 1:
		return errors.New("-clients must be 1 or more")
	case w.Workers < 1 || w.Workers > maxWorkers:
		return fmt.Errorf("-workers must be from 1 to %d", maxWorkers)
	case w.Batch < 1 || w.Batch > maxKeys:
		return fmt.Errorf("-batch must be from 1 to %d", maxKeys)
	case w.Keys < 0 || w.keyCount() > maxKeys:
		return fmt.Errorf("-keys must be from 0 to %d; with 0, the limit is on -workers times -batch", maxKeys)
	case w.Keys == 0 && w.kind != cycling:
		return errors.New("-keys must be 1 or more")
	case w.Batch > w.keyCount():
		return fmt.Errorf("-batch %d is more than -keys %d", w.Batch, w.Keys)
	case (w.kind == holding || w.kind == limiting) && w.Batch != 1:
		return errors.New("-batch must be 1")
	case w.TTL < 100*ms || w.TTL > 24*time.Hour:
		return errors.New("-ttl must be from 100ms to 24h")
	case w.Duration <= 0:
		return errors.New("-duration must be positive")
	case w.Turn != 0 && (w.Turn < ms || w.Keys != 0):
		return errors.New("-turn must be 0, or else 1ms or more with -keys 0, since a turn would cut waits short")
	}
	return nil
}

// Describe says in one line what the workload does.
func (w Workload) Describe() string {
	who := count(w.Workers, "worker") + " on " + count(w.Clients, "client")
	pace := fmt.Sprintf("hold %v, think %v", w.Hold, w.Think)
	switch {
	case w.kind == arriving:
		return w.describeTraffic()
	case w.kind == holding:
		return fmt.Sprintf("%s on %s, TTL %v, held for %v", count(w.Keys, "lease"), count(w.Clients, "client"), w.TTL, w.Duration)
	case w.kind == sharing:
		return fmt.Sprintf("%s share out %s, %d at a time, %s, for at most %v", who, count(w.Keys, "row"), w.Batch, pace, w.Duration)
	case w.kind == starving:
		return fmt.Sprintf("a %d-key batch among %s taking %d of its keys, %s, for %v; waits are the batch's", w.Keys, who, w.Batch, pace, w.Duration)
	case w.kind == reading:
		return fmt.Sprintf("a writer among %s reading %d of %s, %s, for %v; waits are the writer's", who, w.Batch, count(w.Keys, "key"), pace, w.Duration)
	case w.kind == limiting:
		return fmt.Sprintf("%s, %s with %s, %s, for %v", who, count(w.Keys, "key"), count(w.Permits, "permit"), pace, w.Duration)
	case w.Keys == 1:
		return fmt.Sprintf("%s, one key, %s, for %v", who, pace, w.Duration)
	case w.Turn > 0:
		return fmt.Sprintf("%s, %s each and none shared, %s, for %v in turns of %v", who, count(w.Batch, "key"), pace, w.Duration, w.Turn)
	case w.Keys == 0:
		return fmt.Sprintf("%s, %s each and none shared, %s, for %v", who, count(w.Batch, "key"), pace, w.Duration)
	}
	return fmt.Sprintf("%s, %d of %s, %s, for %v", who, w.Batch, count(w.Keys, "key"), pace, w.Duration)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// A span is a range of durations to draw from evenly.
type span struct {
	Min time.Duration `json:"min_ns"`
	Max time.Duration `json:"max_ns"`
}

func exactly(d time.Duration) span { return span{d, d} }

func parseSpan(text string) (span, error) {
	from, to, isRange := strings.Cut(text, "..")
	if !isRange {
		to = from
	}
	low, lowErr := time.ParseDuration(from)
	high, highErr := time.ParseDuration(to)
	if lowErr != nil || highErr != nil || low < 0 || high < low {
		return span{}, errors.New("write it like 5ms or 10ms..30ms")
	}
	return span{low, high}, nil
}

func (s span) draw(random *rand.Rand) time.Duration {
	if s.Min == s.Max {
		return s.Min
	}
	return s.Min + time.Duration(random.Int64N(int64(s.Max-s.Min)))
}

func (s span) times(n int) span { return span{s.Min * time.Duration(n), s.Max * time.Duration(n)} }

func (s span) String() string {
	if s.Min == s.Max {
		return s.Min.String()
	}
	return fmt.Sprintf("%v..%v", s.Min, s.Max)
}
