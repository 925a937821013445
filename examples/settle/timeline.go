package main

import (
	"fmt"
	"io"
	"sync"
	"time"
)

// A timeline prints what each worker does, and when.
type timeline struct {
	mu    sync.Mutex
	out   io.Writer
	began time.Time
}

func newTimeline(out io.Writer) *timeline { return &timeline{out: out, began: time.Now()} }

func (t *timeline) printf(who, format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintf(t.out, "%5.2fs  %s  %s\n", time.Since(t.began).Seconds(), who, fmt.Sprintf(format, args...))
}
