package lifetime

import (
	"testing"
	"time"
	"unsafe"
)

// onWallClock moves only the wall clock's reading, which package time gives no way to do.
func onWallClock(t *testing.T, reading time.Time, by time.Duration) time.Time {
	moved := reading.Add(by)
	type layout struct{ wall, monotonic int64 }
	(*layout)(unsafe.Pointer(&moved)).monotonic = (*layout)(unsafe.Pointer(&reading)).monotonic
	if moved.Sub(reading) != 0 || moved.Round(0).Sub(reading.Round(0)) != by {
		t.Fatal("time.Time has changed: make this test fit it again")
	}
	return moved
}

func TestTimeIsUpByWhicheverClockSaysSoFirst(t *testing.T) {
	sent := time.Now()
	deadline := Deadline(sent, 30*time.Second)
	for step, want := range map[time.Duration]time.Duration{
		0:                20 * time.Second,
		15 * time.Second: 5 * time.Second,
		time.Minute:      -40 * time.Second,
		-time.Hour:       20 * time.Second,
	} {
		now := onWallClock(t, sent.Add(4*time.Second), step)
		if left, recounted := Left(now, deadline), Recount(now, deadline).Sub(now); left != want || recounted != want {
			t.Errorf("after the wall clock moved by %v, %v is left and %v recounted, want %v", step, left, recounted, want)
		}
		if skipped := Skipped(sent, now); skipped != max(step, 0) {
			t.Errorf("after the wall clock moved by %v, %v was skipped", step, skipped)
		}
	}
}
