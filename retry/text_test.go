package retry_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/leasehold/leasehold/retry"
)

var typed = map[string]retry.Policy{
	"once":                                  retry.Once(),
	" ONCE\n":                               retry.Once(),
	"constant 10ms attempts=5":              retry.Constant(10 * ms).Attempts(5),
	"Constant\t10 MS   Attempts = 5":        retry.Constant(10 * ms).Attempts(5),
	"constant 250µs":                        retry.Constant(250 * time.Microsecond),
	"constant 1m30s jitter=.1 attempts=2":   retry.Constant(90 * time.Second).Attempts(2).Jitter(0.1),
	"exponential 50ms..1s":                  retry.Exponential(50*ms, time.Second),
	"exponential 50 ms .. 1 s jitter=0":     retry.Exponential(50*ms, time.Second).Jitter(0),
	"exponential 0.5s..1.5s attempts=0":     retry.Exponential(500*ms, 1500*ms),
	"EXPONENTIAL 50MS..1S JITTER=0.2\r\n  ": retry.Exponential(50*ms, time.Second).Jitter(0.2),
}

func TestParseTakesWhatPeopleType(t *testing.T) {
	for text, want := range typed {
		if got, err := retry.Parse(text); err != nil || got != want {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestParseErrorsGiveTheCauseAndTheRightForm(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                   "empty",
		"linear 10ms":                        `unknown kind "linear"`,
		"custom":                             "unknown kind",
		"constant":                           "needs a delay",
		"constant 10":                        "missing unit",
		"constant 0s":                        "positive",
		"exponential 50ms":                   "FIRST..MAX",
		"exponential 50ms...1s":              "FIRST..MAX",
		"exponential x..1s":                  "invalid duration",
		"exponential 50ms..":                 "invalid duration",
		"exponential 1s..50ms":               "below the first",
		"once 10ms":                          "unknown option",
		"constant 1s tries=3":                "unknown option",
		"constant 1s attempts":               "whole number",
		"constant 1s attempts=-1":            "0 (no limit) or more",
		"constant 1s attempts=1 attempts=2":  "twice",
		"constant 1s jitter=20%":             "from 0 to 1",
		"constant 1s jitter=nan":             "from 0 to 1",
		"constant \x1b[31m attempts=\x1b[0m": `\x1b`,
	} {
		_, err := retry.Parse(text)
		if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "constant 10ms attempts=5") {
			t.Errorf("Parse(%q): got %v, want %q and the right form", text, err, cause)
		} else if strings.Contains(err.Error(), "\x1b") {
			t.Errorf("Parse(%q) repeats a control character", text)
		}
	}
}

func TestUnmarshalKeepsThePolicyOnErrorAndClearsItWhenBlank(t *testing.T) {
	p := retry.Once()
	if err := p.UnmarshalText([]byte("constant")); err == nil || p != retry.Once() {
		t.Errorf("bad text gave %v, %v", p, err)
	}
	if err := p.UnmarshalText(nil); err != nil || p != (retry.Policy{}) {
		t.Errorf("empty text gave %v, %v", p, err)
	}
}

func TestFromBackOffHasNoTextForm(t *testing.T) {
	if text, err := retry.FromBackOff(every(ms)).MarshalText(); err == nil {
		t.Errorf("got %q, want an error", text)
	}
}

func checkRoundTrip(t *testing.T, p retry.Policy) {
	t.Helper()
	text, err := p.MarshalText()
	if err != nil {
		t.Fatal(err)
	}
	var back retry.Policy
	if err := back.UnmarshalText(text); err != nil || back != p {
		t.Fatalf("%q came back as %v, %v", text, back, err)
	}
}

func FuzzParsedTextRoundTrips(f *testing.F) {
	for text := range typed {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := retry.Parse(text); err == nil {
			checkRoundTrip(t, p)
		}
	})
}

func FuzzValidPoliciesRoundTrip(f *testing.F) {
	f.Add(int64(1), int64(math.MaxInt64), math.MaxInt, 1e-300)
	f.Add(int64(1500), int64(time.Hour+1), 1, 0.5)
	f.Add(int64(ms), int64(ms), 0, 0.0)
	f.Fuzz(func(t *testing.T, first, longest int64, attempts int, jitter float64) {
		for _, p := range []retry.Policy{
			retry.Once(),
			retry.Constant(time.Duration(first)),
			retry.Exponential(time.Duration(first), time.Duration(longest)),
		} {
			if p = p.Attempts(attempts).Jitter(jitter); p.Validate() == nil {
				checkRoundTrip(t, p)
			}
		}
	})
}
