package protocol

import (
	"context"
	"iter"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Scan yields, a page at a time and from every primary, the names of the
// string keys under the prefix, without it. A name may come more than once.
// An error ends the sequence.
func (c *Conn) Scan(ctx context.Context) iter.Seq2[[]string, error] {
	pattern := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`).Replace(c.layout.prefix) + "*"
	return func(yield func([]string, error) bool) {
		nodes, err := interruptibly(ctx, c, func() ([]*redis.Client, error) { return Primaries(ctx, c.rdb) })
		if err != nil {
			yield(nil, err)
			return
		}
		for _, node := range nodes {
			for cursor, more := uint64(0), true; more; more = cursor != 0 {
				page, err := interruptibly(ctx, c, func() (*redis.ScanCmd, error) {
					page := node.ScanType(ctx, cursor, pattern, PartKeys, "string")
					return page, page.Err()
				})
				if err != nil {
					yield(nil, err)
					return
				}
				var keys []string
				keys, cursor = page.Val()
				if !yield(c.layout.callersNames(keys), nil) {
					return
				}
			}
		}
	}
}

func (l *layout) callersNames(keys []string) (names []string) {
	for _, key := range keys {
		if name, ok := strings.CutPrefix(key, l.prefix); ok && name != "" && !IsHelperKey(name) {
			names = append(names, name)
		}
	}
	return names
}

// interruptibly stops waiting for read when ctx ends or c closes, which
// go-redis does not. read's goroutine ends when read returns.
func interruptibly[T any](ctx context.Context, c *Conn, read func() (T, error)) (T, error) {
	var value, none T
	if c.ctx.Err() != nil {
		return none, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return none, err
	}
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-c.ctx.Done():
		return none, ErrClosed
	}
}
