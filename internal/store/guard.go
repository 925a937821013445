package store

import (
	"context"
	"errors"
	"time"
)

// unverified is a script's reply where the server may have lost data that the client
// does not know of. The script has granted nothing, and judged nothing.
const unverified = "unverified"

var errUnverified error = &Failure{Err: errors.New("cannot tell yet whether Redis has lost data"), Effect: NotRun}

// A Guard keeps a client on the rolls, and gives the Store its passes.
type Guard interface {
	// Verify looks anew at the roll of each part's primary, and waits until the client has
	// reclaimed its keys there. With grants, an error also says why there can be none now.
	Verify(ctx context.Context, by time.Time, parts []Part, grants bool) []error
	// Heard must not block.
	Heard(News)
}
