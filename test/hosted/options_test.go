package hosted_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/auth"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// eachRoute is eachTopology, with a function that makes clients that have had to reconnect.
func eachRoute(t *testing.T, f func(t *testing.T, s *Server, connect func(func(*redis.UniversalOptions)) *lease.Client)) {
	eachTopology(t, func(t *testing.T, s *Server) {
		f(t, s, func(tweak func(*redis.UniversalOptions)) *lease.Client {
			rdb, link := s.Proxied(t, tweak)
			c, scripts := ClientOn(t, rdb), link.Count(Verb("take"))
			NextFence(t, c, "k")
			link.Reset()
			NextFence(t, c, "k")
			if scripts() < 2 {
				t.Fatal("the client's dialer was not used")
			}
			return c
		})
	})
}

// wantScriptsFrom checks a field of CLIENT LIST for the connections that have run scripts.
func wantScriptsFrom(t *testing.T, s *Server, c *lease.Client, field string) {
	t.Helper()
	NextFence(t, c, "k")
	var list string
	s.EachNode(t, func(node *redis.Client) { list += node.ClientList(t.Context()).Val() })
	for line := range strings.Lines(list) {
		if strings.Contains(line, " cmd=eval") && slices.Contains(strings.Fields(line), field) {
			return
		}
	}
	t.Fatalf("no script came from a connection with %s:\n%s", field, list)
}

func addUsers(t *testing.T, s *Server, names ...string) {
	s.EachNode(t, func(node *redis.Client) {
		for _, name := range names {
			Must(t, node.Do(t.Context(), "ACL", "SETUSER", name, "on", ">secret", "~*", "&*", "+@all").Err())
		}
	})
}

func TestDialerOnConnectAndCredentialsAreHonoured(t *testing.T) {
	eachRoute(t, func(t *testing.T, s *Server, connect func(func(*redis.UniversalOptions)) *lease.Client) {
		addUsers(t, s, "fixed", "provided", "in-context")
		for field, tweak := range map[string]func(*redis.UniversalOptions){
			"name=given": func(o *redis.UniversalOptions) { o.ClientName = "given" },
			"name=on-connect": func(o *redis.UniversalOptions) {
				o.OnConnect = func(ctx context.Context, conn *redis.Conn) error { return conn.ClientSetName(ctx, "on-connect").Err() }
			},
			"user=fixed": func(o *redis.UniversalOptions) { o.Username, o.Password = "fixed", "secret" },
			"user=provided": func(o *redis.UniversalOptions) {
				o.CredentialsProvider = func() (string, string) { return "provided", "secret" }
			},
			"user=in-context": func(o *redis.UniversalOptions) {
				o.CredentialsProviderContext = func(context.Context) (string, string, error) { return "in-context", "secret", nil }
			},
		} {
			wantScriptsFrom(t, s, connect(tweak), field)
		}
		if !s.Sharded() {
			wantScriptsFrom(t, s, connect(func(o *redis.UniversalOptions) { o.DB = 3 }), "db=3")
		}
	})
}

// A rotation streams credentials.
type rotation struct {
	mu            sync.Mutex
	user          string
	echoes        bool // a new listener is sent the present ones
	subscriptions int
	listeners     map[auth.CredentialsListener]bool
}

func (r *rotation) Subscribe(l auth.CredentialsListener) (auth.Credentials, auth.UnsubscribeFunc, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners[l] = true
	r.subscriptions++
	if r.echoes {
		l.OnNext(auth.NewBasicCredentials(r.user, "secret"))
	}
	return auth.NewBasicCredentials(r.user, "secret"), func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.listeners, l)
		return nil
	}, nil
}

func (r *rotation) rotate(user string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.user = user
	for l := range r.listeners {
		l.OnNext(auth.NewBasicCredentials(user, "secret"))
	}
}

func TestStreamedCredentialsAreFollowed(t *testing.T) {
	eachRoute(t, func(t *testing.T, s *Server, connect func(func(*redis.UniversalOptions)) *lease.Client) {
		addUsers(t, s, "first", "second")
		provider := &rotation{user: "first", listeners: map[auth.CredentialsListener]bool{}}
		c := connect(func(o *redis.UniversalOptions) { o.StreamingCredentialsProvider = provider })
		wantScriptsFrom(t, s, c, "user=first")
		provider.rotate("second")
		wantScriptsFrom(t, s, c, "user=second")
	})
}

func TestRepeatedCredentialsCostNoConnection(t *testing.T) {
	t.Parallel()
	s := testredis.Real(t)
	addUsers(t, s, "first")
	provider := &rotation{user: "first", echoes: true, listeners: map[auth.CredentialsListener]bool{}}
	c := ClientOn(t, s.Client(t, func(o *redis.UniversalOptions) { o.StreamingCredentialsProvider = provider }))
	for range 20 {
		NextFence(t, c, "k")
	}
	Must(t, c.Close())
	var subscriptions int
	testredis.Eventually(t, Soon, "none is left after Close", func() bool {
		provider.mu.Lock()
		defer provider.mu.Unlock()
		subscriptions = provider.subscriptions
		return len(provider.listeners) == 0
	})
	if subscriptions > 4 {
		t.Errorf("%d subscriptions", subscriptions)
	}
}

// serveTLS returns the address of a TLS front for target, and a configuration that trusts it.
func serveTLS(t *testing.T, target string) (string, *tls.Config) {
	public, private, err := ed25519.GenerateKey(nil)
	Must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	Must(t, err)
	certificate, err := x509.ParseCertificate(der)
	Must(t, err)
	trusting := &tls.Config{RootCAs: x509.NewCertPool()}
	trusting.RootCAs.AddCert(certificate)

	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}})
	Must(t, err)
	var pumps sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		pumps.Wait()
	})
	pump := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	pumps.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				client.Close()
				continue
			}
			pumps.Go(func() { pump(server, client) })
			pumps.Go(func() { pump(client, server) })
		}
	})
	return listener.Addr().String(), trusting
}

func TestTLSIsHonoured(t *testing.T) {
	testredis.EachSingle(t, func(t *testing.T, s *Server) {
		addr, trusting := serveTLS(t, s.Addrs()[0])
		for _, asCluster := range []bool{false, true} {
			connect := func(config *tls.Config) *lease.Client {
				if !asCluster {
					return ClientOn(t, s.Client(t, func(o *redis.UniversalOptions) { o.Addrs, o.TLSConfig = Keys(addr), config }))
				}
				rdb := redis.NewClusterClient(&redis.ClusterOptions{TLSConfig: config, ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
					return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: addr}}}}, nil
				}})
				t.Cleanup(func() { rdb.Close() })
				return ClientOn(t, rdb)
			}
			Must(t, connect(trusting).Do(t.Context(), Keys("a", "b"), Nothing, lease.NoWait()))
			stranger := connect(&tls.Config{RootCAs: x509.NewCertPool()})
			WantText(t, Receive(t, Async(func() error { return stranger.Do(t.Context(), Keys("a"), Nothing) }), Soon), "certificate")
		}
	})
}

// A breaker is a Limiter.
type breaker struct {
	open                        atomic.Bool
	allowed, reported, failures atomic.Int64
}

var errBreakerOpen = errors.New("the breaker is open")

func (b *breaker) Allow() error {
	if b.open.Load() {
		return errBreakerOpen
	}
	b.allowed.Add(1)
	return nil
}

func (b *breaker) ReportResult(err error) {
	b.reported.Add(1)
	if err != nil {
		b.failures.Add(1)
	}
}

func TestLimiterIsAskedAndTold(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *Server) {
		var limiter breaker
		var rdb redis.UniversalClient
		_, link := s.Proxied(t)
		limited := func(o *redis.Options) *redis.Client {
			o.Dialer, o.Limiter = link.Dial, &limiter
			return redis.NewClient(o)
		}
		if s.Sharded() {
			rdb = redis.NewClusterClient(&redis.ClusterOptions{Addrs: s.Addrs(), NewClient: limited})
		} else {
			rdb = limited(&redis.Options{Addr: s.Addrs()[0]})
		}
		t.Cleanup(func() { rdb.Close() })
		c := ClientOn(t, rdb, lease.NoWait())
		NextFence(t, c, "k")

		sent := link.Count(faultproxy.Contains("evalsha"))
		limiter.open.Store(true)
		for range 3 {
			WantErr(t, c.Do(t.Context(), Keys("k"), Nothing), lease.ErrUnavailable, errBreakerOpen)
		}
		if sent() != 0 {
			t.Errorf("%d requests passed an open breaker", sent())
		}

		time.Sleep(time.Second) // until go-redis has stopped asking for the slot map, on connections of its own
		dials := link.Count(isHello)
		limiter.open.Store(false)
		if NextFence(t, c, "k"); dials() != 0 {
			t.Error("the breaker's refusal cost a connection")
		}

		limiter.failures.Store(0)
		link.Cut()
		WantErr(t, c.Do(t.Context(), Keys("k"), Nothing), lease.ErrUnavailable)
		time.Sleep(time.Minute)
		if limiter.failures.Load() == 0 || limiter.allowed.Load() != limiter.reported.Load() {
			t.Errorf("%d calls allowed, %d reported, %d as failures", limiter.allowed.Load(), limiter.reported.Load(), limiter.failures.Load())
		}
	})
}

// A scriptHook is given each call that runs a script, and the script's verb.
type scriptHook func(ctx context.Context, verb string, send func() error) error

func (scriptHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (scriptHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h scriptHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if !strings.HasPrefix(cmds[0].Name(), "eval") {
			return next(ctx, cmds)
		}
		return h(ctx, verbOf(cmds[0].Args()[1].(string)), func() error { return next(ctx, cmds) })
	}
}

type traceKey struct{}

// A taggedContext cannot be compared.
type taggedContext struct {
	context.Context
	tags []string
}

func TestHooksSeeEachCallWithTheCallersValues(t *testing.T) {
	eachTopology(t, func(t *testing.T, s *Server) {
		rdb, seen := s.Client(t), make(chan string, 100)
		c := ClientOn(t, rdb)
		rdb.AddHook(scriptHook(func(ctx context.Context, verb string, send func() error) error {
			trace, _ := ctx.Value(traceKey{}).(string)
			seen <- verb + " " + trace
			return send()
		}))
		ctx := taggedContext{context.WithValue(t.Context(), traceKey{}, "ours"), Keys("tag")}
		l, err := c.Acquire(ctx, Keys("k"), lease.WithTTL(3*time.Second))
		Must(t, err)
		WantRenewal(t, l, 3*time.Second)
		_, err = c.Inspect(ctx, Keys("k"))
		Must(t, errors.Join(err, l.Release(), c.Close()))

		var saw []string
		for len(seen) > 0 {
			saw = append(saw, <-seen)
		}
		if want := Keys("take ours", "reclaim ", "renew ours", "look ours", "release ours"); !slices.Equal(slices.Compact(saw), want) {
			t.Errorf("the hook saw %q, want %q", saw, want)
		}
	}, testredis.Virtual, testredis.VirtualCluster)
}

func TestHooksErrorCounts(t *testing.T) {
	eachTopology(t, func(t *testing.T, s *Server) {
		errHook := errors.New("the hook objects")
		NextFence(t, NewClient(t, s), "k") // loads the scripts
		for _, sends := range []bool{false, true} {
			rdb := s.Client(t)
			rdb.AddHook(scriptHook(func(_ context.Context, verb string, send func() error) error {
				if verb != "take" {
					return send()
				}
				if sends {
					return errors.Join(send(), errHook)
				}
				return errHook
			}))
			WantErr(t, ClientOn(t, rdb).Do(t.Context(), Keys("k"), Nothing, lease.NoWait()), lease.ErrUnavailable, errHook)
			WantLocks(t, s)
		}
	}, testredis.Virtual, testredis.VirtualCluster)
}
