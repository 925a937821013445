package retry_test

import (
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/leasehold/leasehold/retry"
)

const ms = time.Millisecond

// delays returns up to limit delays of the run.
func delays(run backoff.BackOff, limit int) []time.Duration {
	var all []time.Duration
	for range limit {
		delay := run.NextBackOff()
		if delay == backoff.Stop {
			break
		}
		all = append(all, delay)
	}
	return all
}

func every(d time.Duration) func() backoff.BackOff {
	return func() backoff.BackOff { return backoff.NewConstantBackOff(d) }
}

func TestAttemptsIncludeTheFirst(t *testing.T) {
	const endless = 1000
	for policy, want := range map[retry.Policy]int{
		retry.Once():                                 1,
		retry.Once().Attempts(0):                     1,
		retry.Constant(ms).Attempts(1):               1,
		retry.Constant(10 * ms).Attempts(5):          5,
		retry.Constant(ms).Attempts(5).Attempts(0):   endless,
		retry.Exponential(ms, time.Hour).Attempts(3): 3,
		retry.Policy{}.Attempts(5):                   5,
		{}:                                           endless,
		retry.FromBackOff(every(ms)).Attempts(4):     4,
		retry.FromBackOff(every(-ms)).Jitter(1):      1,
		retry.FromBackOff(func() backoff.BackOff { return nil }).Attempts(4): 1,
	} {
		if got := 1 + len(delays(policy.BackOff(), endless-1)); got != want {
			t.Errorf("%v made %d attempts, want %d", policy, got, want)
		}
	}
}

func TestRunsAreIndependentAndResettable(t *testing.T) {
	policy := retry.Exponential(10*ms, 50*ms).Jitter(0).Attempts(6)
	want := []time.Duration{10 * ms, 20 * ms, 40 * ms, 50 * ms, 50 * ms}
	first, second := policy.BackOff(), policy.BackOff()
	for _, run := range []backoff.BackOff{first, second, first} {
		if got := delays(run, 10); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		if run == second {
			first.Reset()
		}
	}
}

func TestJitterFillsItsRangeAndStaysUnderTheCap(t *testing.T) {
	for policy, want := range map[retry.Policy][2]time.Duration{
		retry.Constant(100 * ms):                       {100 * ms, 100 * ms},
		retry.Constant(100 * ms).Jitter(0.2):           {80 * ms, 120 * ms},
		retry.FromBackOff(every(100 * ms)).Jitter(0.2): {80 * ms, 120 * ms},
		retry.Exponential(100*ms, 100*ms):              {50 * ms, 100 * ms},
		retry.Exponential(100*ms, 100*ms).Jitter(1):    {0, 100 * ms},
	} {
		got := delays(policy.BackOff(), 2000)
		low, high := slices.Min(got), slices.Max(got)
		if low < want[0] || low > want[0]+5*ms || high > want[1] || high < want[1]-5*ms {
			t.Errorf("%v gave %v to %v, want %v", policy, low, high, want)
		}
	}
}

func TestHugeDelaysDoNotOverflow(t *testing.T) {
	for _, policy := range []retry.Policy{
		retry.Constant(math.MaxInt64),
		retry.Constant(math.MaxInt64).Jitter(0.5),
		retry.Exponential(1, math.MaxInt64),
		retry.Exponential(3, math.MaxInt64).Jitter(0),
	} {
		got := delays(policy.BackOff(), 200)
		if len(got) != 200 || slices.Min(got) < 0 || slices.Min(got[100:]) < math.MaxInt64/4 {
			t.Errorf("%v gave %v", policy, got)
		}
	}
}

func TestPassingTimeNeverStopsARun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := retry.Policy{}.BackOff()
		time.Sleep(24 * time.Hour)
		if got := run.NextBackOff(); got < 25*ms || got > 75*ms {
			t.Errorf("the first delay is %v, want 50ms with jitter", got)
		}
	})
}

func TestZeroPolicyIsTheDefaultButNotEqualToIt(t *testing.T) {
	zero, spelled := retry.Policy{}, retry.Exponential(50*ms, time.Second)
	if zero == spelled || zero == retry.Once() || zero == retry.Constant(0) {
		t.Error("a constructed policy equals the zero Policy")
	}
	if zero.String() != spelled.String() || zero.Attempts(5) != spelled.Attempts(5) || zero.Jitter(0) != spelled.Jitter(0) {
		t.Errorf("the zero Policy is %v, want %v", zero, spelled)
	}
	if err := zero.Validate(); err != nil {
		t.Error(err)
	}
}

func TestBadPoliciesAreRefusedAndStopAtOnce(t *testing.T) {
	for policy, cause := range map[retry.Policy]string{
		retry.Constant(0):                     "positive",
		retry.Constant(-ms):                   "positive",
		retry.Exponential(0, ms):              "positive",
		retry.Exponential(2*ms, ms):           "below the first",
		retry.Constant(ms).Attempts(-1):       "attempts",
		retry.Once().Attempts(2):              "once",
		retry.Constant(ms).Jitter(-0.1):       "jitter",
		retry.Constant(ms).Jitter(1.1):        "jitter",
		retry.Constant(ms).Jitter(math.NaN()): "jitter",
		retry.FromBackOff(nil):                "nil",
	} {
		if err := policy.Validate(); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v: got %v, want an error about %q", policy, err, cause)
		}
		if got := policy.BackOff().NextBackOff(); got != backoff.Stop {
			t.Errorf("%v waits for %v", policy, got)
		}
		if text, err := policy.MarshalText(); err == nil {
			t.Errorf("an invalid policy was written as %q", text)
		}
	}
}
