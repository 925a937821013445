package holding_test

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

// Clients of different releases share servers, so the names and values that
// these tests spell out may never change.

func TestStoredFormat(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		rdb := s.Client(t)
		l := Hold(t, NewClient(t, s), Keys("row:7"), lease.WithOwner("host 1"))
		Must(t, uuid.Validate(l.Token()))

		fenceKey := "lease:~leasehold:fence"
		if s.Kind == testredis.Cluster {
			fenceKey += ":49023"
		}
		got := slices.DeleteFunc(s.Keys(t), func(key string) bool { return strings.Contains(key, "/") }) // format 3
		if !slices.Equal(got, Keys("lease:row:7", fenceKey)) {
			t.Fatalf("stored %q", got)
		}
		if got := rdb.Get(t.Context(), "lease:row:7").Val(); !regexp.MustCompile("^" + l.Token() + ` host 1\n@\d{15,16} 30000$`).MatchString(got) {
			t.Errorf("the lock's value is %q", got)
		}
		if got := rdb.PTTL(t.Context(), "lease:row:7").Val(); got < 20*time.Second || got > 30*time.Second {
			t.Errorf("the lock's TTL is %v", got)
		}
		if got := rdb.Get(t.Context(), fenceKey).Val(); got != strconv.FormatInt(l.Fence(), 10) || rdb.PTTL(t.Context(), fenceKey).Val() != -1 {
			t.Errorf("the counter is %q, or expires, after fence %d", got, l.Fence())
		}
		if age := time.Since(time.UnixMicro(l.Fence())); age.Abs() > time.Minute {
			t.Errorf("fence %d is not the time in microseconds", l.Fence())
		}
	})
}

func TestReadersIgnoreWhatFollowsANewline(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		Must(t, s.Client(t).Set(t.Context(), Prefix+"k", uuid.NewString()+" newer\n"+strings.Repeat("x", 1000), time.Minute).Err())
		WantText(t, NewClient(t, s).Do(t.Context(), Keys("k"), Nothing, lease.NoWait()), `"k" is held by newer for`)
	})
}

func TestPlainSetNXAndLeasesExcludeEachOther(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		rdb, c := s.Client(t), NewClient(t, s, lease.WithPrefix("L_"), lease.NoWait())
		l := Hold(t, c, Keys("1"))
		if rdb.SetNX(t.Context(), "L_1", "java", time.Minute).Val() {
			t.Error("SET NX took a leased key")
		}
		Must(t, l.Release())

		if !rdb.SetNX(t.Context(), "L_1", "java", time.Minute).Val() {
			t.Error("SET NX was refused a released key")
		}
		busy, _ := errors.AsType[*lease.BusyError](c.Do(t.Context(), Keys("2", "1"), Nothing))
		if busy == nil || busy.Holders[0].Key != "1" || busy.Holders[0].Owner != "" {
			t.Errorf("got %+v, want key 1 with no owner", busy)
		}
	})
}

func TestOtherValuesAreSomeoneElsesLock(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		rdb, c := s.Client(t), NewClient(t, s, lease.NoWait())
		Must(t, rdb.HSet(t.Context(), Prefix+"{t}hash", "f", "v").Err())
		Must(t, rdb.Set(t.Context(), Prefix+"{t}string", "v", 0).Err())
		for key, text := range map[string]string{
			"{t}hash":   `"{t}hash" is in use as a Redis hash and never expires`,
			"{t}string": `"{t}string" is held by another program and never expires`,
		} {
			for _, batch := range [][]string{{key}, {"{t}free", key}} {
				err := c.Do(t.Context(), batch, Nothing)
				WantErr(t, err, lease.ErrBusy)
				WantText(t, err, text)
			}
			if ttl := rdb.PTTL(t.Context(), Prefix+key).Val(); ttl != -1 {
				t.Errorf("%q now has TTL %v", key, ttl)
			}
		}
		WantLocks(t, s, "{t}hash", "{t}string")
		if rdb.HGet(t.Context(), Prefix+"{t}hash", "f").Val() != "v" || rdb.Get(t.Context(), Prefix+"{t}string").Val() != "v" {
			t.Error("a value was changed")
		}
	})
}

func TestKeysAndLabelsStayData(t *testing.T) {
	testredis.Each(t, func(t *testing.T, s *Server) {
		c := NewClient(t, s, lease.WithPrefix("%.('"), lease.WithOwner("\x1b[2J"))
		for _, key := range []string{"\x1b[31m", "a\x00\xff\r\n", "') --", "3:abc", "*", strings.Repeat("k", 1024)} {
			l := Hold(t, c, Keys(key))
			err := c.Do(t.Context(), Keys(key), Nothing, lease.NoWait())
			WantText(t, err, strconv.Quote(key)+` is held by "\x1b[2J"`)

			next := Async(func() error { return c.Do(t.Context(), Keys(key), Nothing, Patiently()) })
			WaitForQueue(t, s, 1)
			Must(t, l.Release())
			Must(t, Receive(t, next, Soon))
		}
	})
}
