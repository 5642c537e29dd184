package cache

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/freshet-cache/freshet/internal/client"
)

// Stats holds one cache's counters since the client was opened. Each key that is read counts in
// exactly one of LocalHits, RedisHits, MissingHits, BloomDenials and Misses.
type Stats struct {
	// LocalHits and RedisHits count the keys found in process memory and in Redis.
	LocalHits, RedisHits uint64
	// MissingHits counts the keys whose absence from MySQL was cached (missing_ttl).
	MissingHits uint64
	// BloomDenials counts the keys that the Bloom filter reported as absent.
	BloomDenials uint64
	// Misses counts the keys that needed a load. Many misses can share one load.
	Misses uint64
	// Stale counts the misses that returned a stale value or the fallback.
	Stale uint64
	// Loads counts the calls to MySQL or to a loader, each for one key or many, and LoadErrors
	// counts those that failed.
	Loads, LoadErrors uint64
	// EarlyRefreshes counts the keys that were reloaded in the background before they expired.
	EarlyRefreshes uint64
	// RedisErrors counts the calls that continued without Redis after a Redis error.
	RedisErrors uint64

	RedisLatency, LoadLatency Latency
	// Trusted is true while a worker's heartbeat covers the cache and is within max_staleness.
	Trusted bool
	// BreakerOpen is true while the circuit breaker rejects the cache's loads.
	BreakerOpen bool
}

// Latency is a histogram of durations.
type Latency struct {
	Count uint64
	Total time.Duration
	// Within maps the upper bound of each bucket to the cumulative count of durations.
	Within map[time.Duration]uint64
}

// Mean returns the average duration, or 0 if Count is 0.
func (l Latency) Mean() time.Duration { return l.Total / time.Duration(max(l.Count, 1)) } //nolint:gosec // cannot overflow

// Stats returns this cache's counters.
func (c *Cache[T]) Stats() Stats { return exportStats(c.core.Stats()) }

// Stats returns the counters of every cache, by cache name.
func (c *Client) Stats() map[string]Stats {
	byName := map[string]Stats{}
	for name, stats := range c.core.Stats() {
		byName[name] = exportStats(stats)
	}
	return byName
}

// Collector exports Stats to Prometheus, as freshet_client_*.
func (c *Client) Collector() prometheus.Collector { return c.core }

func exportStats(s client.Stats) Stats {
	return Stats{
		LocalHits: s.LocalHits, RedisHits: s.RedisHits, MissingHits: s.MissingHits, BloomDenials: s.BloomDenials,
		Misses: s.Misses, Stale: s.Stale, Loads: s.Loads, LoadErrors: s.LoadErrors,
		EarlyRefreshes: s.EarlyRefreshes, RedisErrors: s.RedisErrors,
		RedisLatency: Latency(s.RedisLatency), LoadLatency: Latency(s.LoadLatency),
		Trusted: s.Trusted, BreakerOpen: s.BreakerOpen,
	}
}
