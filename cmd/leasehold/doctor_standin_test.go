package main

import (
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

// These tests run the doctor in this process, since a stand-in is a Dialer.

// examined returns the findings on one primary, by check.
func examined(t *testing.T, rdb redis.UniversalClient) map[string]finding {
	d := &doctor{server: &server{prefix: "lease:", timeout: duration{Duration: defaultTimeout}}, rdb: rdb}
	findings := map[string]finding{}
	for _, f := range d.examine(t.Context())[0].findings {
		findings[f.check] = f
	}
	return findings
}

func wantFinding(t *testing.T, got finding, want verdict, text string) {
	t.Helper()
	if got.verdict != want || !strings.Contains(got.detail, text) {
		t.Errorf("the finding is %+v, want %s and %q", got, want, text)
	}
}

func TestDoctorHearsANoticeOnlyIfAScriptCanSendOne(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *testredis.Server) {
		muted := faultproxy.InScripts("local function refusal(command) return command == 'PUBLISH' and 'not from a script' end")
		findings := examined(t, s.Client(t, testredis.Behind(muted)))
		wantFinding(t, findings["pub/sub"], warned, "did not arrive")
		if notes := strings.Join(findings["protection"].notes, "\n"); !strings.Contains(notes, "news: by polling") {
			t.Errorf("the protection is said to be:\n%s", notes)
		}
		if s.Sharded() {
			wantFinding(t, examined(t, s.Client(t, testredis.Behind(faultproxy.PublishInOwnSlot())))["pub/sub"], passed, "arrives")
		}
	})
}

func TestDoctorSaysThatWaitersPollWhereUndeclaredKeysAreRefused(t *testing.T) {
	testredis.EachVirtual(t, func(t *testing.T, s *testredis.Server) {
		for _, rule := range []faultproxy.Rule{faultproxy.DeclaredKeysOnly(), faultproxy.DeclaredWritesOnly()} {
			findings := examined(t, s.Client(t, testredis.Behind(rule)))
			wantFinding(t, findings["scripts"], passed, "")
			wantFinding(t, findings["limits"], warned, "does not declare, so waiters poll")
			wantFinding(t, findings["pub/sub"], skipped, "poll")
		}
	})
}

// A fickle connection hangs up for good once quits, which sees each request, says so.
type fickle struct {
	net.Conn
	quits func(request []byte) bool
	gone  atomic.Bool
}

func (c *fickle) Write(request []byte) (int, error) {
	if c.quits(request) {
		c.gone.Store(true)
	}
	return c.Conn.Write(request)
}

func (c *fickle) Read(buf []byte) (int, error) {
	if c.gone.Load() {
		return 0, io.EOF
	}
	return c.Conn.Read(buf)
}

// A curt connection gives one line and hangs up.
type curt struct {
	net.Conn
	line io.Reader
}

func (c curt) Write(request []byte) (int, error) { return len(request), nil }
func (c curt) Read(buf []byte) (int, error)      { return c.line.Read(buf) }

func wrappedClient(t *testing.T, s *testredis.Server, wrap func(net.Conn) net.Conn) *redis.Client {
	return s.Client(t, func(o *redis.UniversalOptions) {
		dial := o.Dialer
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return wrap(conn), nil
		}
	}).(*redis.Client)
}

func onOneVirtualServer(t *testing.T, test func(*testing.T, *testredis.Server)) {
	testredis.EachOf(t, []testredis.Kind{testredis.Virtual}, test)
}

func TestDoctorNamesAProxyThatHangsUpOnHello(t *testing.T) {
	onOneVirtualServer(t, func(t *testing.T, s *testredis.Server) {
		rdb := wrappedClient(t, s, func(conn net.Conn) net.Conn { return &fickle{Conn: conn, quits: faultproxy.Contains("hello")} })
		wantFinding(t, examined(t, rdb)["connection"], failed, "twemproxy")
	})
}

func TestOutageIsNotTakenForAProxyWithoutHello(t *testing.T) {
	isHello := faultproxy.Contains("hello")
	// Each has a counter of its own, and wraps one connection.
	for outage, wrap := range map[string]func(conn net.Conn, count *atomic.Int64) net.Conn{
		"a proxy has no server": func(conn net.Conn, _ *atomic.Int64) net.Conn {
			return &fickle{Conn: conn, quits: func([]byte) bool { return true }}
		},
		"a proxy has no server, and answers PING itself": func(conn net.Conn, _ *atomic.Int64) net.Conn {
			return &fickle{Conn: conn, quits: func(request []byte) bool { return !faultproxy.Contains("ping")(request) }}
		},
		"the server goes down whenever HELLO is on its way": func(conn net.Conn, restarts *atomic.Int64) net.Conn {
			born := restarts.Load()
			return &fickle{Conn: conn, quits: func(request []byte) bool {
				if isHello(request) {
					restarts.Add(1)
				}
				return restarts.Load() != born
			}}
		},
		"a connection is dropped by chance": func(conn net.Conn, hellos *atomic.Int64) net.Conn {
			return &fickle{Conn: conn, quits: func(request []byte) bool { return isHello(request) && hellos.Add(1) == 1 }}
		},
		"all connections but the first get a line and no more": func(conn net.Conn, dials *atomic.Int64) net.Conn {
			admitted, requests := dials.Add(1) == 1, 0
			return &fickle{Conn: conn, quits: func(request []byte) bool {
				requests++
				return isHello(request) || !admitted && requests > 1
			}}
		},
		"a refusal comes in pieces": func(conn net.Conn, _ *atomic.Int64) net.Conn {
			return curt{conn, io.MultiReader(strings.NewReader("-ERR max number"), strings.NewReader(" of clients reached\r\n"))}
		},
	} {
		t.Run(outage, func(t *testing.T) {
			onOneVirtualServer(t, func(t *testing.T, s *testredis.Server) {
				var count atomic.Int64
				rdb := wrappedClient(t, s, func(conn net.Conn) net.Conn { return wrap(conn, &count) })
				if hangsUpOnHello(t.Context(), rdb.Options()) {
					t.Error("the server is said to lack HELLO")
				}
			})
		})
	}
}
