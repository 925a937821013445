// Package forgetting_test checks that leases survive a Redis that restarts, fails over,
// is flushed or evicts. Keys with the tag {lease:k} are in the slot of "k".
package forgetting_test

import (
	"testing"

	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

func TestMain(m *testing.M) {
	testredis.Main(m)
}
