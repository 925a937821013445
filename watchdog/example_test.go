package watchdog_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leasehold/leasehold/watchdog"
)

// A session whose renewals keep failing is reported before it runs out.
func Example() {
	gone := make(chan string)
	w := watchdog.New(
		func(_ context.Context, due []watchdog.Renewal[string]) {
			for _, r := range due { // one request could serve them all
				r.Done(errors.New("server is down"))
			}
		},
		func(session string) { gone <- session },
	)
	defer w.Close()

	item := w.Watch("session-1", time.Second, time.Now())
	defer item.Stop()
	fmt.Println(<-gone, "expired")
	// Output: session-1 expired
}
