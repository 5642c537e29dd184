package client

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

const (
	pollInterval = 500 * time.Millisecond
	// maxBloomLag is the maximum age of the watermark at which the Bloom filter is still used. The worker
	// writes a heartbeat every second.
	maxBloomLag = 3 * time.Second
	noWatermark = math.MinInt64 / 2
)

// isCoveredByHeartbeat reports whether the worker's heartbeat covers every key of the cache in Redis. If not, only
// keys with a recent-fill marker are within max_staleness. A heartbeat does not cover a server that has
// replaced the one that it was read from.
func (c *Cache) isCoveredByHeartbeat(at monotonicTime) bool {
	return c.Client.polledTopologyVersion.Load() == c.Client.Store.Pool.ReplacementCount() && c.hasRecentHeartbeat(at)
}

// hasRecentHeartbeat reports whether the last polled watermark is within max_staleness of at.
func (c *Cache) hasRecentHeartbeat(at monotonicTime) bool {
	return at-monotonicTime(c.redisWatermark.Load()) < c.Client.Config.MaxStaleness
}

func (c *Cache) resetWatermarks() {
	c.redisWatermark.Store(noWatermark)
	c.localWatermark.Store(noWatermark)
}

// newFiller returns a filler that sets recent-fill markers if the cache is not trusted.
func (c *Cache) newFiller() fill.Filler {
	filler := fill.New(c.Client.Store.Pool.Executor, c.Client.Config)
	if !c.isCoveredByHeartbeat(readClock()) {
		filler.RecentTTL = c.Client.Config.MaxStaleness
	}
	return filler
}

func (c *Client) runHeartbeatPolls() {
	for idle.Sleep(c.ctx, min(pollInterval, c.Config.MaxStaleness/4)) {
		c.pollHeartbeat(c.ctx)
	}
}

// runAddressChecks checks which server the Redis address resolves to while the heartbeat is late, because
// the worker may have moved to a new master while the old one is still up.
func (c *Client) runAddressChecks() {
	isOnTime := func(cache *Cache) bool {
		return readClock()-monotonicTime(cache.redisWatermark.Load()) < workerstate.AddressProbeLag
	}
	for idle.Sleep(c.ctx, workerstate.AddressProbeLag) {
		if !slices.ContainsFunc(c.caches, isOnTime) {
			c.Store.Pool.ProbeAddress(c.ctx)
		}
	}
}

// refreshHeartbeat polls the heartbeat immediately if Redis may have been replaced since the last poll.
// Usually it has not been, and the poll then avoids reloading keys. It also polls if the process has been
// suspended, because the worker's settings may have changed meanwhile.
//
// A pool keeps redialling a hanging shard, and callers would queue here for polls that each time out. A
// possible replacement therefore causes a poll only if the cache has a recent heartbeat.
func (c *Cache) refreshHeartbeat() {
	client := c.Client
	isOutdated := func() bool {
		return client.polledTopologyVersion.Load() != client.Store.Pool.ReplacementCount() && c.hasRecentHeartbeat(readClock()) || readClock()-monotonicTime(client.lastPollEnd.Load()) > workerstate.MaxCoverageAge
	}
	if !isOutdated() {
		return
	}
	client.heartbeatMu.Lock()
	defer client.heartbeatMu.Unlock()
	if isOutdated() {
		client.pollHeartbeat(client.ctx)
	}
}

// pollHeartbeat reads the worker's heartbeat, and updates the watermarks, coverage errors and redisOutage.
func (c *Client) pollHeartbeat(ctx context.Context) {
	pollCtx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	replacements := c.Store.Pool.ReplacementCount()
	freshness, err := c.Store.State.ReadFreshness(pollCtx)
	if latest := c.Store.Pool.ReplacementCount(); latest != replacements { // the answer may be from either server
		replacements = latest
		freshness, err = c.Store.State.ReadFreshness(pollCtx)
	}
	if err != nil && getContextError(ctx) != nil {
		return
	}
	c.recordRedisStatus(err)
	if err == nil && !freshness.HasWorker {
		_ = c.Store.State.RegisterReader(pollCtx) // the next poll tries again
	}
	applied := freshness.Applied
	for _, cache := range c.caches {
		// FLUSHALL removes the heartbeat briefly while the worker still runs, so a missing heartbeat does
		// not clear a coverage error before coverageErrorTTL.
		if cause := freshness.Uncovered[cache.Settings.Name]; cause != nil || err == nil && freshness.HasWorker || cache.isCoverageErrorExpired() {
			cache.setCoverageError(cause)
		}
		if watermark, isCovered := applied[cache.Settings.Name]; isCovered {
			cache.redisWatermark.Store(int64(watermark.Sub(epoch)))
		} else {
			cache.resetWatermarks()
		}
	}
	c.polledTopologyVersion.Store(replacements)
	c.lastPollEnd.Store(int64(readClock()))
	// Invalidations arrive on a separate connection, which may lag. localWatermark advances only after a
	// barrier on that connection.
	if local := c.local.Load(); local != nil && local.watch.Barrier(pollCtx) != nil {
		return
	}
	for _, cache := range c.caches {
		if watermark, isCovered := applied[cache.Settings.Name]; isCovered {
			cache.localWatermark.Store(int64(watermark.Sub(epoch)))
		}
	}
}

// recordRedisStatus sets or clears redisOutage from a poll's err. While it is set, reads skip Redis
// instead of each waiting for a timeout.
func (c *Client) recordRedisStatus(err error) {
	isRefused := redisconn.IsServerError(err)
	wasRefused := c.isRefused.Swap(isRefused)
	if isRefused && !wasRefused {
		c.log.Error("Redis rejected the read of the worker's heartbeat", "error", err)
	}
	if err == nil || isRefused || c.Store.Logs.Clustered() {
		if c.redisOutage.Swap(nil) != nil {
			c.log.Info("Redis is reachable again")
		}
	} else if c.redisOutage.Swap(&err) == nil {
		c.log.Warn("Redis is down, so reads go to MySQL", "error", err)
	}
}

// recordRedisError counts err. If Redis did not respond, it also makes the cache untrusted until the next
// poll, because the next server to respond may have started from an old snapshot.
func (c *Cache) recordRedisError(err error) {
	c.counts.redisErrors.Add(1)
	if !redisconn.IsServerError(err) {
		c.resetWatermarks()
	}
}
