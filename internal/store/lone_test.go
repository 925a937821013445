package store

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"
)

// loneAndNot are keys that lua/lonetake.lua and lua/lonerelease.lua serve, and keys that they leave to the rest.
var loneAndNot = []string{"a", "ab"}

func (r *rig) do(args ...string) string {
	r.Helper()
	reply, err := r.server.Do(args...)
	r.must(err)
	return fmt.Sprint(reply)
}

func TestLoneTakeWritesWhatAnyOtherDoes(t *testing.T) {
	const counter = HelperMark + "fence"
	for _, keys := range loneAndNot {
		for _, floor := range []int64{1, farAhead} {
			withScripts(t, func(r *rig) {
				r.do("SET", counter, strconv.FormatInt(floor, 10))
				take, before := newTake(), time.Now().UnixMicro()
				fence := r.take(take, keys).Fence
				r.wantHeld(keys, take, scriptTTL-time.Second)

				if stored := r.do("GET", counter); fence <= floor || fence < before || stored != strconv.FormatInt(fence, 10) {
					r.Errorf("%q at %d, after %d: the fence is %d, and the counter %s", keys, before, floor, fence, stored)
				}
				form := regexp.MustCompile(`^` + string(take.Value) + `\n@(\d+) 60000$`)
				text := r.do("GET", "a")
				granted, _ := strconv.ParseInt(form.ReplaceAllString(text, "$1"), 10, 64)
				if granted < before || granted > time.Now().UnixMicro() {
					r.Errorf("%q at %d: the key holds %q", keys, before, text)
				}
			})
		}
	}
}

func TestLoneReleaseKeepsItsReceiptAsAnyOtherDoes(t *testing.T) {
	for _, keys := range loneAndNot {
		withScripts(t, func(r *rig) {
			takeAndRelease := func(serial int64) ReleaseRequest {
				take := newTake()
				r.take(take, keys)
				release := ReleaseRequest{Value: take.Value, Receipt: Receipt{Box: 1, Serial: serial}}
				r.release(release, keys)
				return release
			}
			later := takeAndRelease(2)
			takeAndRelease(1)
			if gone := r.release(later, keys); gone != "" {
				r.Errorf("%q: a late release has undone the verdict of the next", keys)
			}
			time.Sleep(ReceiptLife + time.Second)
			if gone := r.release(later, keys); gone == "" {
				r.Errorf("%q: the receipt never runs out", keys)
			}
		})
	}
}
