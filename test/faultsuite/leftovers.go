//go:build unix

package faultsuite

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	leasestore "github.com/leasehold/leasehold/internal/store"
	"github.com/leasehold/leasehold/internal/testkit/steps"
)

// lingering matches a roll, which has the clients while they are open, and the reclaims
// that a slot keeps until its next grant.
var lingering = regexp.MustCompile(`~leasehold:turn.*/(roll|terms|reclaims)$`)

// leftovers waits for all keys to go, and describes those that stay.
func (d *deployment) leftovers(patience time.Duration) ([]string, error) {
	ctx := context.Background()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		late := time.Now().After(deadline)
		var left []string
		for _, primary := range d.primaries() {
			names, err := primary.Keys(ctx, "*").Result()
			if err != nil {
				return nil, err
			}
			for _, name := range names {
				left = append(left, leftIn(ctx, primary, name)...)
			}
		}
		if len(left) == 0 || late {
			return left, nil
		}
	}
}

// leftIn passes over a receipt that will run out in its time.
func leftIn(ctx context.Context, primary *redis.Client, name string) []string {
	if steps.IsLasting(name) || lingering.MatchString(name) {
		return nil
	}
	if strings.HasSuffix(name, "/ledger") {
		return locksInLedger(ctx, primary, name)
	}
	ttl := primary.PTTL(ctx, name).Val()
	if steps.IsReceipt(name) && ttl != -1 && ttl <= leasestore.ReceiptLife {
		return nil
	}
	// The set of a crowd that died stays with the ledger's entry, and for a day after that.
	if gate, hash, isCrowd := strings.Cut(name, "*"); isCrowd {
		entries := primary.ZLexCount(ctx, gate+"/ledger", "["+hash, "("+hash+":").Val()
		if ttl == -1 && entries > 0 || ttl > 23*time.Hour {
			return nil
		}
	}
	return []string{fmt.Sprintf("%q = %q, PTTL %v", name, primary.Get(ctx, name).Val(), ttl)}
}

// locksInLedger passes over entries that have run out, which later grants sweep away.
func locksInLedger(ctx context.Context, primary *redis.Client, name string) (left []string) {
	const digestLength = 40
	for _, entry := range primary.ZRange(ctx, name, 0, -1).Val() {
		digits, _, _ := strings.Cut(entry[digestLength:], " ")
		if runsOut, err := strconv.ParseInt(digits, 10, 64); err != nil || runsOut > time.Now().UnixMilli() {
			left = append(left, fmt.Sprintf("%q has %q", name, entry))
		}
	}
	return left
}
