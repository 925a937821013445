package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/leasehold/leasehold/internal/embedded"
	"github.com/leasehold/leasehold/internal/redisurl"
	"github.com/leasehold/leasehold/internal/transport"
)

// This file is scaffolding. Your program needs only redis.NewClient.

func init() { logging.Disable() } // go-redis would print each failed dial

type server struct {
	name    string
	connect func() redis.UniversalClient
	close   func()
}

// openServer reaches the server at url, or starts one if url is empty.
func openServer(ctx context.Context, url, prefix string) (*server, error) {
	if url == "" {
		mini, err := embedded.Start()
		if err != nil {
			return nil, err
		}
		if err := mini.Prepare(prefix); err != nil {
			mini.Close()
			return nil, err
		}
		connect := func() redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: mini.Addr()}) }
		return &server{name: "an embedded miniredis", connect: connect, close: mini.Close}, nil
	}

	target, err := redisurl.Parse(url)
	if err != nil {
		return nil, err
	}
	connect := func() redis.UniversalClient { return target.Client(nil) }
	rdb := connect()
	if err := rdb.Ping(ctx).Err(); err != nil {
		rdb.Close()
		return nil, fmt.Errorf("connecting to Redis: %w", err)
	}
	return &server{name: "Redis", connect: connect, close: func() {
		sweep(rdb, prefix)
		rdb.Close()
	}}, nil
}

// sweep deletes the run's fence counters and other helper keys, which never expire. They do no harm,
// so it gives up quietly.
func sweep(rdb redis.UniversalClient, prefix string) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	nodes, _ := transport.Primaries(ctx, rdb)
	for _, node := range nodes {
		for key := range node.Scan(ctx, 0, prefix+"*", 1000).Iterator().Vals(ctx) {
			node.Del(ctx, key)
		}
	}
}
