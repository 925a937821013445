package memnet

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/memredis"
)

const (
	// roundTrip is what a request that may write takes, so that time moves
	// on under a caller who never sleeps. A handshake takes none: go-redis
	// holds a mutex over it, and virtual time stops while another waits for that.
	roundTrip = 200 * time.Microsecond

	host      = "127.0.0.1" // never dialled
	firstPort = 7001
	shards    = 3
)

// Redis is one server, or a cluster whose slots never move.
type Redis struct {
	nodes []*memredis.Server

	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	mu          sync.Mutex
	subscribers map[*session][]string // and their channels
}

// Start returns an empty server or cluster.
func Start(cluster bool) *Redis {
	r := &Redis{nodes: make([]*memredis.Server, 1), subscribers: map[*session][]string{}}
	if cluster {
		r.nodes = make([]*memredis.Server, shards)
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	for i := range r.nodes {
		r.nodes[i] = memredis.NewServer(memredis.Config{Cluster: cluster, OnPublish: func(channel, message string) int {
			return r.publish(r.nodes[i], channel, message)
		}})
	}
	return r
}

// Addrs returns the nodes' addresses, which only Dial understands.
func (r *Redis) Addrs() []string {
	addrs := make([]string, len(r.nodes))
	for i := range addrs {
		addrs[i] = fmt.Sprint(host, ":", firstPort+i)
	}
	return addrs
}

// Dial connects to a node. It fits go-redis's Dialer option.
func (r *Redis) Dial(_ context.Context, network, addr string) (net.Conn, error) {
	i := slices.Index(r.Addrs(), addr)
	r.mu.Lock()
	defer r.mu.Unlock()
	if i < 0 || r.ctx.Err() != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: net.ErrClosed}
	}
	ours, theirs := Pipe()
	s := &session{node: r.nodes[i], conn: ours, ready: make(chan struct{}, 1)}
	ctx, hangUp := context.WithCancel(r.ctx)
	context.AfterFunc(ctx, func() { ours.Close() })
	r.goroutines.Go(func() { s.write(ctx) })
	r.goroutines.Go(func() {
		defer hangUp()
		r.serve(s)
	})
	return theirs, nil
}

// Close drops every connection and waits for the goroutines that served them.
func (r *Redis) Close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.goroutines.Wait()
}

func (r *Redis) serve(s *session) {
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.subscribers, s)
	}()
	requests := bufio.NewReaderSize(s.conn, 64<<10)
	var replies []any
	for {
		args, err := readCommand(requests)
		if err != nil {
			return
		}
		if len(replies) == 0 && slices.Contains([]string{"eval", "evalsha", "set", "del"}, args[0]) {
			time.Sleep(roundTrip)
		}
		replies = append(replies, r.answer(s, args))
		if requests.Buffered() == 0 {
			s.send(replies...)
			replies = nil
		}
	}
}

// answer adds to memredis the commands that concern a connection, a cluster or a test.
func (r *Redis) answer(s *session, args []string) any {
	switch strings.ToLower(args[0]) {
	case "ping":
		if s.subscribed {
			return []any{"pong", strings.Join(args[1:], "")}
		}
		return "PONG"
	case "subscribe":
		return r.subscribe(s, args[1])
	case "pubsub": // only CHANNELS, and for all nodes
		return r.channels()
	case "command":
		return []any{} // go-redis then takes the first argument for the key
	case "cluster":
		return r.slots()
	case "script": // only FLUSH
		s.node.FlushScripts()
		return "OK"
	case "flushall":
		for _, key := range s.node.Keys() {
			_, _ = s.node.Do("DEL", key) // cannot fail
		}
		return "OK"
	case "set":
		if len(args) > 4 && args[3] == "ex" { // as go-redis sends whole seconds
			args[3], args[4] = "px", args[4]+"000"
		}
	case "keys": // only *
		var keys []any
		for _, key := range s.node.Keys() {
			keys = append(keys, key)
		}
		return keys
	}
	reply, err := s.node.Do(args...)
	if err != nil {
		return err
	}
	return reply
}

func (r *Redis) slots() (ranges []any) {
	for i := range int64(shards) {
		first, next := i*memredis.Slots/shards, (i+1)*memredis.Slots/shards
		ranges = append(ranges, []any{first, next - 1, []any{host, firstPort + i, fmt.Sprint("node", i)}})
	}
	return ranges
}

func (r *Redis) subscribe(s *session, channel string) []any {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.subscribed = true
	r.subscribers[s] = append(r.subscribers[s], channel)
	return []any{"subscribe", channel, int64(len(r.subscribers[s]))}
}

func (r *Redis) channels() (all []any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, channels := range r.subscribers {
		for _, channel := range channels {
			all = append(all, channel)
		}
	}
	return all
}

// publish reaches every node, and counts only the receivers on from.
func (r *Redis) publish(from *memredis.Server, channel, message string) (receivers int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for s, channels := range r.subscribers {
		if slices.Contains(channels, channel) {
			s.send([]any{"message", channel, message})
			if s.node == from {
				receivers++
			}
		}
	}
	return receivers
}

// A session is one connection. Its replies queue up, since a pipe has no buffer.
type session struct {
	node       *memredis.Server
	conn       net.Conn
	subscribed bool
	ready      chan struct{}

	mu     sync.Mutex
	unsent []byte
}

func (s *session) send(replies ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, reply := range replies {
		s.unsent = appendReply(s.unsent, reply)
	}
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

func (s *session) write(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.ready:
		}
		s.mu.Lock()
		data := s.unsent
		s.unsent = nil
		s.mu.Unlock()
		if len(data) > 0 {
			_, _ = s.conn.Write(data) // the reader meets the same error
		}
	}
}
