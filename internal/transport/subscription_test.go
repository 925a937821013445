package transport_test

import (
	"slices"
	"sync"
	"testing"
	"time"
)

type subscriber struct {
	lasting bool

	mu    sync.Mutex
	heard []string
}

func (s *subscriber) Live(channel string) { s.Message(channel, "live "+channel) }
func (s *subscriber) Refused(error) bool  { return s.lasting }

func (s *subscriber) Message(_, payload string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard = append(s.heard, payload)
}

func (r *rig) wantHeard(s *subscriber, want ...string) {
	r.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.heard, want) {
		r.Errorf("it heard %q, want %q", s.heard, want)
	}
	s.heard = nil
}

func TestSubscriptionComesBackAtAPaceThatSuitsTheFailure(t *testing.T) {
	for name, c := range map[string]struct {
		answer      string
		lasting     bool
		least, most int // connections in 30 s
	}{
		"dropped":     {answer: ">3\r\n+subscribe\r\n+channel\r\n:1\r\n-ERR goodbye", least: 200, most: 1000},
		"unreachable": {answer: hangUp, least: 10, most: 30},
		"denied":      {answer: "-NOPERM no", lasting: true, least: 1, most: 1},
	} {
		withRig(t, func(r *rig) {
			r.onScripts(func(string, command) string { return c.answer })
			r.conn.Subscribe("k", "channel", &subscriber{lasting: c.lasting})
			time.Sleep(30 * time.Second)
			if n := len(r.dialled()); n < c.least || n > c.most {
				r.Errorf("%s: %d connections", name, n)
			}
		})
	}
}

func TestOneConnectionCarriesEveryChannelAndAllAreLiveAgainAfterASilence(t *testing.T) {
	withRig(t, func(r *rig) {
		var s subscriber
		dies := time.Now().Add(time.Minute)
		r.answer = func(_ string, c command) string {
			if c[0] == "ping" && time.Since(dies).Abs() <= time.Second {
				<-r.Context().Done()
			}
			return asUsual
		}
		for _, channel := range []string{"a", "b", "a", "b"} {
			r.conn.Subscribe("k", channel, &s)
			time.Sleep(10 * time.Second)
		}
		r.wantHeard(&s, "live a", "live b")
		time.Sleep(30 * time.Second)
		if r.wantHeard(&s, "live a", "live b"); len(r.dialled()) != 2 {
			r.Errorf("it dialled %d times", len(r.dialled()))
		}
	})
}

func TestSubscriptionThatFailsAfterItsKeysHaveMovedEnds(t *testing.T) {
	withRig(t, func(r *rig) {
		var s subscriber
		r.warm()
		r.onScripts(func(host string, _ command) string { return map[string]string{"A": hangUp}[host] })
		r.conn.Subscribe("k", "channel", &s)
		r.primary.Store("B")
		r.do("k") // fails, and so fetches the slot map
		time.Sleep(time.Second)
		r.conn.Subscribe("k", "channel", &s)
		time.Sleep(time.Second)
		before := len(r.dialled())
		time.Sleep(time.Minute)
		if r.wantHeard(&s, "live channel"); len(r.dialled()) > before {
			r.Errorf("it went on dialling: %q", r.dialled())
		}
	}, asCluster)
}
