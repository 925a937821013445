package transport

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	errBroken   = errors.New("the connection has ended")
	errReplaced = errors.New("the connection was closed because its server was replaced")
)

// A server is how to reach one primary.
type server struct {
	ctx          context.Context     // ends at Close
	client       *redis.Client       // the application's, for its settings and hooks
	outerHooks   func(sender) sender // a cluster client's, or nil
	clientClosed func() bool
	relocation   relocation
	sentinel     sentinel
	passes       passes
}

// A socket is one connection, with a private go-redis client that speaks over it.
type socket struct {
	wire    *wire
	client  *redis.Client
	conn    *redis.Conn
	login   *login         // nil unless credentials are streamed
	proof   *sentinelProof // nil unless Sentinel named the server
	unwatch func() bool    // stops Close from hanging up

	hello     helloHook
	connected bool // the handshake is complete
	evidence  evidence

	hooked   sender // send, within the application's hooks
	used     atomic.Bool
	hookless atomic.Bool // its first use showed that there are none
	spoiled  atomic.Bool

	dialled   time.Time
	idleSince time.Time
}

// open returns a socket that is ready for scripts. Every connection that carries one
// is greeted here first.
func (v *server) open(ctx context.Context) (*socket, error) {
	s, err := v.connect(ctx)
	if err != nil {
		return nil, err
	}
	stopWatching := context.AfterFunc(ctx, s.wire.hangUp)
	err = s.greet(ctx, v.client.Options(), v.passes.greeting(&s.evidence))
	if !stopWatching() {
		err = cmp.Or(err, errBroken)
	}
	if err != nil {
		if s.proof != nil && redis.IsMaxClientsError(err) {
			v.sentinel.refusal.Store(s.proof)
		}
		s.close()
		return nil, err
	}
	if s.proof.refuted(time.Now()) { // the server was frozen, perhaps, and replaced meanwhile
		s.close()
		return nil, errReplaced
	}
	s.hooked = withClientHooks(v.client, s.sendFromHooks)
	if v.outerHooks != nil {
		s.hooked = v.outerHooks(s.hooked)
	}
	return s, nil
}

// connect dials, and sends nothing yet. Close hangs up on what it has dialled.
func (v *server) connect(ctx context.Context) (*socket, error) {
	if v.clientClosed() {
		return nil, redis.ErrClosed
	}
	s := &socket{dialled: time.Now(), proof: v.sentinel.newProof(v.ctx, v.client)}
	given := v.client.Options()
	var err error
	if s.wire, err = dial(ctx, given, v.relocation.address(given.Addr)); err != nil {
		return nil, err
	}
	s.proof.noteRemote(s.wire)
	s.unwatch = context.AfterFunc(v.ctx, s.wire.hangUp)

	settings := settingsOf(v.client)
	settings.Dialer = onlyOnce(s.wire)
	settings.OnConnect = func(ctx context.Context, conn *redis.Conn) (err error) {
		if given.OnConnect != nil {
			err = given.OnConnect(ctx, conn)
		}
		s.connected = err == nil
		return err
	}
	if provider := settings.StreamingCredentialsProvider; provider != nil {
		if s.login, err = newLogin(ctx, provider); err != nil {
			s.unwatch()
			s.wire.hangUp()
			return nil, err
		}
		settings.StreamingCredentialsProvider, settings.CredentialsProviderContext = nil, nil
		settings.CredentialsProvider = s.login.BasicAuth
	}
	s.client = redis.NewClient(settings)
	s.client.AddHook(&s.hello)
	if notifications := s.client.GetMaintNotificationsManager(); notifications != nil {
		notifications.AddNotificationHook(&v.relocation)
	}
	s.conn = s.client.Conn()
	return s, nil
}

// onlyOnce is a Dialer that keeps go-redis from reconnecting unseen.
func onlyOnce(conn net.Conn) func(context.Context, string, string) (net.Conn, error) {
	var used atomic.Bool
	return func(context.Context, string, string) (net.Conn, error) {
		if used.Swap(true) {
			return nil, errBroken
		}
		return conn, nil
	}
}

// greet has go-redis make its handshake, which it does before the first command. To cost
// no round trip of its own, that command is the one with which the handshake would end.
func (s *socket) greet(ctx context.Context, given *redis.Options, x examination) error {
	greeting := s.conn.Pipeline()
	if given.DisableIdentity || given.DisableIndentity { //nolint:staticcheck // an application may still set the misspelt one
		greeting.Ping(ctx)
	} else {
		greeting.ClientSetInfo(ctx, redis.WithLibraryName(given.IdentitySuffix))
		greeting.ClientSetInfo(ctx, redis.WithLibraryVersion(redis.Version()))
	}
	err := pipelined(ctx, greeting, x.commands())
	_ = s.evidence.learn(x) // what it has not shown, it is asked again
	switch {
	case redis.IsMaxClientsError(s.hello.err): // go-redis goes on, and reports the hang-up that follows
		return s.hello.err
	case !s.connected:
		return err
	case err != nil && !isReply(err): // a server that refuses the greeting may still run scripts
		return err
	case s.proof != nil && s.hello.role == "replica":
		return errReplica
	}
	return nil
}

// A helloHook overhears go-redis's handshake.
type helloHook struct {
	idleHook
	role string
	err  error
}

func (h *helloHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if hello, ok := cmd.(*redis.MapStringInterfaceCmd); ok && cmd.Name() == "hello" {
			h.role, _ = hello.Val()["role"].(string)
			h.err = err
		}
		return err
	}
}

// roundTrip sends cmds, through the application's hooks if it has any.
func (s *socket) roundTrip(ctx context.Context, cmds []redis.Cmder) error {
	if s.hookless.Load() {
		return s.send(ctx, cmds)
	}
	return s.hooked(ctx, cmds)
}

func (s *socket) sendFromHooks(ctx context.Context, cmds []redis.Cmder) error {
	if !s.used.Swap(true) {
		s.hookless.Store(!insideHook())
	}
	return s.send(ctx, cmds)
}

func (s *socket) send(ctx context.Context, cmds []redis.Cmder) error {
	err := pipelined(ctx, s.conn.Pipeline(), cmds)
	if slices.ContainsFunc(cmds, spoilsConnection) {
		s.spoiled.Store(true)
	}
	return err
}

// spoilsConnection reports whether cmd's connection is broken or closed, or leads to a
// server that is no longer the primary.
func spoilsConnection(cmd redis.Cmder) bool {
	err := cmd.Err()
	if err == nil {
		return false
	}
	begins := func(text string) bool { return strings.HasPrefix(err.Error(), text) }
	return !isReply(err) || redis.IsReadOnlyError(err) || begins("MOVED ") || begins("ERR Protocol error") || redis.IsMaxClientsError(err)
}

// superseded reports whether the credentials or the endpoint have changed since s was dialled.
func (v *server) superseded(s *socket, now time.Time) bool {
	return s.login != nil && s.login.outdated() || v.relocation.leftBehind(s.dialled, now)
}

func (s *socket) close() {
	s.unwatch()
	s.wire.hangUp()
	_ = s.conn.Close()
	_ = s.client.Close()
	if s.login != nil && s.login.unsubscribe != nil {
		_ = s.login.unsubscribe()
	}
}
