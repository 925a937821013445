package retry_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/leasehold/leasehold/retry"
)

// Try five times, 10 ms apart.
func Example() {
	policy := retry.Constant(10 * time.Millisecond).Attempts(5)

	attempts := 0
	err := backoff.Retry(func() error {
		attempts++
		return errors.New("busy")
	}, policy.BackOff())

	fmt.Println(err, "after", attempts, "attempts")
	// Output: busy after 5 attempts
}

func ExampleExponential() {
	run := retry.Exponential(100*time.Millisecond, time.Second).Jitter(0).Attempts(6).BackOff()
	for delay := run.NextBackOff(); delay != backoff.Stop; delay = run.NextBackOff() {
		fmt.Println(delay)
	}
	// Output:
	// 100ms
	// 200ms
	// 400ms
	// 800ms
	// 1s
}

func ExampleFromBackOff() {
	tripling := retry.FromBackOff(func() backoff.BackOff {
		return backoff.NewExponentialBackOff(backoff.WithMultiplier(3), backoff.WithRandomizationFactor(0))
	})
	run := tripling.BackOff()
	fmt.Println(run.NextBackOff(), run.NextBackOff(), run.NextBackOff())
	// Output: 500ms 1.5s 4.5s
}

func ExampleParse() {
	policy, err := retry.Parse("Exponential 50ms .. 1s  Jitter=0.2")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(policy)
	// Output: exponential 50ms..1s jitter=0.2
}

func ExamplePolicy_UnmarshalText() {
	var config struct{ Retry retry.Policy }
	if err := json.Unmarshal([]byte(`{"Retry": "constant 10ms attempts=5"}`), &config); err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.Retry == retry.Constant(10*time.Millisecond).Attempts(5))
	// Output: true
}
