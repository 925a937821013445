package harness

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/embedded"
	"github.com/leasehold/leasehold/internal/newserver"
	"github.com/leasehold/leasehold/internal/redisurl"
	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/redisserver"
)

// adminTimeout bounds each of the harness's own requests.
const adminTimeout = 5 * second

// A server is the Redis that trials run on, and the way to it.
type server struct {
	target      redisurl.Target
	admin       redis.UniversalClient // neither metered nor delayed
	dial        redisurl.Dialer
	proxy       *faultproxy.Proxy
	stop        func() // nil if the server is the user's
	miniredis   bool
	description string
	ping        time.Duration
	prefix      string // has no character that a glob gives meaning to
	trials      int
}

func openServer(ctx context.Context, c config) (_ *server, err error) {
	s := &server{prefix: "bench:" + rand.Text()[:8] + ":"}
	url := c.url
	if url == "" {
		if url, err = s.start(c.start, c.serverArgs); err != nil {
			return nil, err
		}
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	if s.target, err = redisurl.Parse(url); err != nil {
		return nil, err
	}
	s.admin = s.target.Client(nil)
	s.connect(c.rtt)

	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	var start time.Time
	for range 2 { // the first also connects
		start = time.Now()
		if err := s.reach(ctx); err != nil {
			return nil, err
		}
	}
	s.ping = time.Since(start) + c.rtt
	s.description = s.describe(ctx)
	return s, nil
}

// start starts a local server and returns its URL. Miniredis ignores args.
func (s *server) start(kind string, args []string) (string, error) {
	if kind == "cluster" {
		cluster, err := redisserver.StartCluster(0, args...)
		if err != nil {
			return "", err
		}
		s.stop = cluster.Close
		return "redis+cluster://" + cluster.Addrs()[0], nil
	}
	_, missing := redisserver.Binary()
	wanted := kind == "redis" || os.Getenv(redisserver.BinaryEnv) != ""
	if kind == "miniredis" || (missing != nil && !wanted) {
		mini, err := embedded.Start()
		if err != nil {
			return "", err
		}
		s.stop, s.miniredis = mini.Close, true
		return "redis://" + mini.Addr(), nil
	}
	node, err := redisserver.Start(args...)
	if err != nil {
		return "", err
	}
	s.stop = node.Close
	return "redis://" + node.Addr(), nil
}

// connect sets the dialer: go-redis's own, through a proxy if there is a delay to add.
func (s *server) connect(rtt time.Duration) {
	direct := redis.NewDialer(&redis.Options{TLSConfig: s.target.TLS(), DialTimeout: adminTimeout})
	s.dial = direct
	if rtt == 0 {
		return
	}
	s.proxy = faultproxy.New()
	s.proxy.Delay(rtt/2, rtt-rtt/2)
	s.dial = func(ctx context.Context, network, target string) (net.Conn, error) {
		addr, err := s.proxy.Listen(target)
		if err != nil {
			return nil, err
		}
		return direct(ctx, network, addr)
	}
}

func (s *server) describe(ctx context.Context) string {
	if s.miniredis {
		return "miniredis in this process (these figures do not represent Redis: put redis-server on PATH, or use -redis)"
	}
	info := readInfo(ctx, s.admin, "server")
	name := "Redis " + cmp.Or(info["redis_version"], "of unknown version")
	if version := info["valkey_version"]; version != "" {
		name = "Valkey " + version
	}
	switch {
	case s.target.Cluster != nil:
		name += " as a cluster"
	case s.target.Sentinel != nil:
		name += " under Sentinel"
	}
	if s.stop != nil {
		name += " on loopback"
	}
	return name
}

// env gives each trial its own prefix, so that none meets what another left.
func (s *server) env(m *meter, ttl time.Duration) Env {
	s.trials++
	return Env{
		Target: s.target, Dial: m.wrap(s.dial), Prefix: fmt.Sprintf("%s%03d:", s.prefix, s.trials),
		TTL: ttl, Ping: s.ping, Miniredis: s.miniredis,
	}
}

// prepare spares Leasehold's first call under a trial's prefix its wait for earlier holders,
// of which there are none. It cannot be interrupted, or it might write after the sweep.
func (s *server) prepare(prefix string) error {
	ctx, cancel := context.WithTimeout(context.Background(), adminTimeout)
	defer cancel()
	return newserver.Prepare(ctx, s.admin, prefix)
}

// forEachPrimary may call f concurrently.
func (s *server) forEachPrimary(ctx context.Context, f func(context.Context, *redis.Client) error) error {
	if cluster, ok := s.admin.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, f)
	}
	return f(ctx, s.admin.(*redis.Client))
}

// readInfo returns no fields if the server refuses, as miniredis and some ACLs do.
func readInfo(ctx context.Context, rdb redis.Cmdable, section string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(rdb.Info(ctx, section).Val()) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	return fields
}

// A usage is what all primaries have done so far. It is zero if one of them does not say.
type usage struct {
	cpu      time.Duration
	commands float64 // with those inside scripts
}

// usage asks each primary once, so that the figures are of one moment.
func (s *server) usage(ctx context.Context) usage {
	var mu sync.Mutex
	var total usage
	err := s.forEachPrimary(ctx, func(ctx context.Context, node *redis.Client) error {
		info := readInfo(ctx, node, "default")
		user, userErr := strconv.ParseFloat(info["used_cpu_user"], 64)
		system, systemErr := strconv.ParseFloat(info["used_cpu_sys"], 64)
		commands, commandsErr := strconv.ParseFloat(info["total_commands_processed"], 64)
		mu.Lock()
		defer mu.Unlock()
		total.cpu += time.Duration((user + system) * float64(second))
		total.commands += commands
		return errors.Join(userErr, systemErr, commandsErr)
	})
	if err != nil {
		return usage{}
	}
	return total
}

func (s *server) reach(ctx context.Context) error {
	if err := s.admin.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("cannot reach Redis: %w", err)
	}
	return nil
}

// sweep deletes the keys under our prefix, such as fence counters and rolls, which outlive the locks.
func (s *server) sweep() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	err := s.forEachPrimary(ctx, func(ctx context.Context, node *redis.Client) error {
		deletes := node.Pipeline() // one key a command, because they are in many slots
		scan := node.Scan(ctx, 0, s.prefix+"*", 1000).Iterator()
		for key := range scan.Vals(ctx) {
			deletes.Del(ctx, key)
		}
		_, err := deletes.Exec(ctx)
		return errors.Join(scan.Err(), err)
	})
	if err != nil {
		return fmt.Errorf("keys that begin with %s may be left on the server: %w", s.prefix, err)
	}
	return nil
}

func (s *server) close() (err error) {
	if s.stop == nil && s.trials > 0 {
		err = s.sweep()
	}
	if s.admin != nil {
		err = errors.Join(err, s.admin.Close())
	}
	if s.proxy != nil {
		s.proxy.Close()
	}
	if s.stop != nil {
		s.stop()
	}
	return err
}
