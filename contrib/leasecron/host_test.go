package leasecron_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/leasehold/leasehold/contrib/leasecron"
	. "github.com/leasehold/leasehold/internal/testkit/steps"
	"github.com/leasehold/leasehold/internal/testkit/testredis"
	"github.com/leasehold/leasehold/lease"
)

const (
	ttl    = 3 * time.Second
	skew   = 10 * time.Second
	period = time.Minute
	jobKey = "cron:report"
)

func TestMain(m *testing.M) { testredis.Main(m) }

// A host is a scheduler with a Client of its own, and a Locker or an Elector.
type host struct {
	gocron.Scheduler
	client  *lease.Client
	locker  *leasecron.Locker
	elector *leasecron.Elector
}

// settings are what a test changes about a host.
type settings struct {
	skew      time.Duration // if not the usual one
	option    lease.Option
	scheduler []gocron.SchedulerOption
}

type hostMaker func(*testing.T, *lease.Client, settings) host

var hostMakers = map[string]hostMaker{"locker": lockerHost, "elector": electorHost}

func lockerHost(t *testing.T, c *lease.Client, set settings) host {
	locker, err := leasecron.NewLocker(c, cmp.Or(set.skew, skew), lease.WithTTL(ttl), Patiently(), set.option)
	Must(t, err)
	return newHost(t, host{client: c, locker: locker}, set, gocron.WithDistributedLocker(locker))
}

func electorHost(t *testing.T, c *lease.Client, set settings) host {
	elector, err := leasecron.NewElector(c, jobKey, cmp.Or(set.skew, skew), lease.WithTTL(ttl), Patiently(), set.option)
	Must(t, err)
	return newHost(t, host{client: c, elector: elector}, set, gocron.WithDistributedElector(elector))
}

func newHost(t *testing.T, h host, set settings, adapter gocron.SchedulerOption) host {
	var err error
	h.Scheduler, err = gocron.NewScheduler(append(slices.Clone(set.scheduler), adapter, gocron.WithStopTimeout(time.Hour))...)
	Must(t, err)
	t.Cleanup(func() { _ = h.stop() }) // a test that cares has stopped it already
	h.Start()
	return h
}

func (h host) stop() error {
	if h.elector == nil {
		return h.Shutdown()
	}
	return errors.Join(h.Shutdown(), h.elector.Close())
}

// schedule has job run once a period, first after a delay, which stands for the host's clock.
func (h host) schedule(t *testing.T, delay time.Duration, job func(context.Context)) {
	t.Helper()
	start := gocron.WithStartImmediately()
	if delay > 0 {
		start = gocron.WithStartDateTime(time.Now().Add(delay))
	}
	_, err := h.NewJob(gocron.DurationJob(period), gocron.NewTask(job), gocron.WithName("report"), gocron.WithStartAt(start))
	Must(t, err)
}

// A runLog notes which host began each run.
type runLog struct {
	mu    sync.Mutex
	hosts []string
}

func (r *runLog) job(host string, length time.Duration) func(context.Context) {
	return func(context.Context) {
		r.mu.Lock()
		r.hosts = append(r.hosts, host)
		r.mu.Unlock()
		time.Sleep(length)
	}
}

func (r *runLog) want(t *testing.T, hosts string) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.hosts, strings.Fields(hosts)) {
		t.Errorf("the job ran on %v, want [%s]", r.hosts, hosts)
	}
}

func inVirtualTime(t *testing.T, test func(*testing.T, *Server)) {
	testredis.EachOf(t, []testredis.Kind{testredis.Virtual}, test)
}

func withEach(t *testing.T, kinds []testredis.Kind, test func(t *testing.T, s *Server, newHost func() host)) {
	for name, maker := range hostMakers {
		t.Run(name, func(t *testing.T) {
			testredis.EachOf(t, kinds, func(t *testing.T, s *Server) {
				test(t, s, func() host { return maker(t, NewClient(t, s), settings{}) })
			})
		})
	}
}

var virtual = []testredis.Kind{testredis.Virtual, testredis.VirtualCluster}
