package redisurl_test

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"

	"github.com/leasehold/leasehold/internal/redisurl"
)

func describe(t redisurl.Target) string {
	secure := t.TLS() != nil
	switch {
	case t.Cluster != nil:
		return fmt.Sprintf("cluster %v %s:%s tls=%v", t.Cluster.Addrs, t.Cluster.Username, t.Cluster.Password, secure)
	case t.Sentinel != nil:
		s := t.Sentinel
		return fmt.Sprintf("sentinel %v %s:%s, %s/%d %s:%s tls=%v",
			s.SentinelAddrs, s.SentinelUsername, s.SentinelPassword, s.MasterName, s.DB, s.Username, s.Password, secure)
	}
	s := t.Single
	return fmt.Sprintf("%s %s/%d %s:%s tls=%v", s.Network, s.Addr, s.DB, s.Username, s.Password, secure)
}

func TestEachSchemeGivesItsTopology(t *testing.T) {
	for raw, want := range map[string]string{
		"redis://a":                                "tcp a:6379/0 : tls=false",
		" REDIS://u:p%2F%23@[::1]:1/3\n":           "tcp [::1]:1/3 u:p/# tls=false",
		"rediss://:p@ss@a:1?pool_size=3":           "tcp a:1/0 :p@ss tls=true",
		"unix://:p@/run/r%401.sock?db=2":           "unix /run/r@1.sock/2 :p tls=false",
		"redis+cluster://u:p@a:1?addr=b:2":         "cluster [a:1 b:2] u:p tls=false",
		"rediss+cluster://a:1/0":                   "cluster [a:1] : tls=true",
		"rediss+sentinel://[::1]?master_name=main": "sentinel [[::1]:26379] :, main/0 : tls=true",
		"redis+sentinel://su:sp@a:1/4?master_name=main&addr=b:2&username=u&password=p%26": "sentinel [a:1 b:2] su:sp, main/4 u:p& tls=false",
	} {
		target, err := redisurl.Parse(raw)
		if err != nil {
			t.Errorf("%q: %v", raw, err)
		} else if got := describe(target); got != want {
			t.Errorf("%q gave %q, want %q", raw, got, want)
		}
	}
}

func TestErrorsGiveTheCauseAndTheRightForm(t *testing.T) {
	for raw, want := range map[string][2]string{
		"":                                 {"scheme", "redis://HOST:PORT"},
		"redis":                            {"scheme", "redis://HOST:PORT"},
		"localhost:6379":                   {"scheme", "redis+cluster://"},
		"http://a":                         {"scheme", "redis+sentinel://"},
		"redis://a:port":                   {"malformed", "HOST:PORT[/DB]"},
		"redis://a:70000":                  {"port", "HOST:PORT[/DB]"},
		"redis://a/one":                    {"database", "HOST:PORT[/DB]"},
		"redis://:1#2@a":                   {"percent-encode", "USER:PASSWORD@"},
		"redis://a?db=1&colour=red":        {"option number 2", "redis://"},
		"redis://a?db=%zz":                 {"option number 1", "redis://"},
		"redis://a?pool_size=999999999999": {"option number 1", "redis://"},
		"unix://run/redis.sock":            {"absolute", "/PATH"},
		"redis+cluster://a/1":              {"database 0", "?addr="},
		"redis+cluster://a?addr=b":         {"option number 1", "?addr=HOST:PORT"},
		"redis+sentinel://a":               {"master_name is missing", "?master_name=NAME"},
		"redis+sentinel://a?master_name=m&route_randomly=1": {"option number 2", "?master_name=NAME"},
	} {
		_, err := redisurl.Open(raw)
		if err == nil || !strings.Contains(err.Error(), want[0]) || !strings.Contains(err.Error(), want[1]) {
			t.Errorf("%q: got %v, want %q", raw, err, want)
		}
	}
}

// A password must reach neither an error nor an address, which dial errors show.
func TestNoPieceOfAPasswordLeaks(t *testing.T) {
	places := []string{
		"redis://u:PW@a:1/0", "rediss://:PW@a", "redis:/u:PW@a", "u:PW@a:1", "http://u:PW@a", "redis://u:PW@a:x",
		"redis://u:PW@[a", "redis://u:PW@a/x?y=z", "unix://u:PW@/r.sock", "redis://a?password=PW",
		"redis+cluster://u:PW@a?addr=b", "redis+cluster://a?password=PW", "redis+sentinel://u:PW@a?master_name=m",
		"redis+sentinel://a?master_name=m&password=PW", "redis+sentinel://a?password=PW&db=x",
	}
	marks := []string{"", "/", "#", "?", "%", "%zz", "@", ":", "&", ";", " ", "=", "\n", "[", "://", "?db=", "?addr="}
	for _, place := range places {
		for _, first := range marks {
			for _, second := range marks {
				raw := strings.Replace(place, "PW", "4711"+first+"qq"+second+"4711", 1)
				target, err := redisurl.Parse(raw)
				shown := fmt.Sprint(err)
				switch {
				case target.Single != nil:
					shown = target.Single.Addr
				case target.Cluster != nil:
					shown = fmt.Sprint(target.Cluster.Addrs)
				case target.Sentinel != nil:
					shown = fmt.Sprint(target.Sentinel.SentinelAddrs)
				}
				if strings.Contains(shown, "4711") || strings.Contains(shown, "qq") {
					t.Fatalf("%q shows %q", raw, shown)
				}
			}
		}
	}
}

func TestClientsConnectWithTheirPasswordAndDialer(t *testing.T) {
	const password = "a/b#c?d%e@f"
	server := miniredis.RunT(t)
	server.RequireAuth(password)
	rest := "://" + url.UserPassword("", password).String() + "@" + server.Addr()

	for _, scheme := range []string{"redis", "redis+cluster"} {
		rdb, err := redisurl.Open(scheme + rest)
		if err != nil {
			t.Fatal(err)
		}
		defer rdb.Close()
		if err := rdb.Set(t.Context(), "k", "v", 0).Err(); err != nil {
			t.Errorf("%s: %v", scheme, err)
		}

		target, _ := redisurl.Parse(scheme + rest)
		dialled := make(chan struct{}, 100)
		custom := target.Client(func(ctx context.Context, network, addr string) (net.Conn, error) {
			dialled <- struct{}{}
			return new(net.Dialer).DialContext(ctx, network, addr)
		})
		defer custom.Close()
		if err := custom.Ping(t.Context()).Err(); err != nil || len(dialled) == 0 {
			t.Errorf("%s: %v after %d calls of the dialer", scheme, err, len(dialled))
		}
	}
}
