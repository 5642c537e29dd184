package cachestore

import (
	"context"
	"math/rand/v2"

	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// ScanCursors is the state of an incremental scan that wraps around. Each cursor starts at a random
// value, so that short-lived workers do not all see the same keys.
type ScanCursors map[string]uint64 // by node address

// ScanNext advances cursors by one SCAN on each master. It returns the users' keys that it found,
// directly or by their lease keys.
func (s *Store) ScanNext(ctx context.Context, cursors ScanCursors) (keys []string, err error) {
	err = s.pool.ForEachMaster(ctx, func(node *redis.Client) error {
		cursor, started := cursors[node.Options().Addr]
		if !started {
			cursor = uint64(rand.Uint32()) //nolint:gosec // the start need not be unpredictable
		}
		names, cursor, err := node.Scan(ctx, cursor, "", redisconn.ScanCount).Result()
		if err == nil {
			cursors[node.Options().Addr], keys = cursor, append(keys, parseUserKeys(names)...)
		}
		return err
	})
	return keys, err
}

// CountKeys returns the number of keys of any kind in Redis, or 0 if DBSIZE fails.
func (s *Store) CountKeys(ctx context.Context) int64 { return s.pool.Client.DBSize(ctx).Val() }
