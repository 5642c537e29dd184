package cachestore

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// Database returns the database number in use.
func (s *Store) Database() int {
	if client, ok := s.pool.Client.(*redis.Client); ok {
		return client.Options().DB
	}
	return 0
}

// ListOtherDatabases returns the other database numbers that hold keys.
func (s *Store) ListOtherDatabases(ctx context.Context) (numbers []int, err error) {
	if s.IsCluster {
		return nil, nil
	}
	info := redis.NewInfoCmd(ctx, "info", "keyspace")
	if err := s.pool.Client.Process(ctx, info); err != nil {
		return nil, err
	}
	for name := range info.Val()["Keyspace"] {
		if n, err := strconv.Atoi(strings.TrimPrefix(name, "db")); err == nil && n != s.Database() {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, nil
}

// ScanDatabase passes the keys of database to visit, one SCAN reply at a time, until visit returns
// false. It skips Freshet's own keys, and reports whether the scan was complete. Unlike Scan, it may
// miss keys during a resharding or a failover.
func (s *Store) ScanDatabase(ctx context.Context, database int, visit func(keys []string) bool) (complete bool, err error) {
	complete = true
	err = s.pool.ForEachMaster(ctx, func(node *redis.Client) error {
		if database != s.Database() {
			other, err := s.pool.NewPinnedClient("", func(ctx context.Context, conn *redis.Conn) error { return conn.Select(ctx, database).Err() })
			if err != nil {
				return err
			}
			defer other.Close()
			node = other
		}
		for cursor := uint64(0); ; {
			names, next, err := node.Scan(ctx, cursor, "", redisconn.ScanCount).Result()
			if err != nil {
				return fmt.Errorf("scanning Redis's database %d: %w", database, err)
			}
			more := visit(slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, redisconn.ReservedPrefix) }))
			cursor = next
			if cursor == 0 || !more {
				complete = complete && cursor == 0
				return nil
			}
		}
	})
	return complete, err
}
