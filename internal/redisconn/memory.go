package redisconn

import (
	"context"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// MemoryStats is the memory usage of all masters, summed.
type MemoryStats struct {
	Used int64 `json:"used_bytes"`
	// Limit is 0 if any master has no maxmemory.
	Limit  int64  `json:"limit_bytes"`
	Policy string `json:"policy"`
	Keys   int64  `json:"keys"`
	// Evicted counts the keys that Redis has evicted at maxmemory.
	Evicted int64 `json:"evicted_keys"`
}

// ReadMemoryStats reads INFO and DBSIZE from every master.
func (p *Pool) ReadMemoryStats(ctx context.Context) (m MemoryStats, err error) {
	unlimited := false
	err = p.ForEachMaster(ctx, func(node *redis.Client) error {
		info := node.InfoMap(ctx, "memory", "stats")
		if err := info.Err(); err != nil {
			return fmt.Errorf("reading Redis memory statistics: %w", err)
		}
		parseItem := func(section, name string) int64 {
			n, _ := strconv.ParseInt(info.Item(section, name), 10, 64) // 0 where a hosted Redis hides it
			return n
		}
		limit := parseItem("Memory", "maxmemory")
		m.Used += parseItem("Memory", "used_memory")
		m.Evicted += parseItem("Stats", "evicted_keys")
		m.Keys += node.DBSize(ctx).Val()
		m.Limit, m.Policy, unlimited = m.Limit+limit, info.Item("Memory", "maxmemory_policy"), unlimited || limit == 0
		return nil
	})
	if unlimited {
		m.Limit = 0
	}
	return m, err
}
