package client

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"
)

// Stats is a snapshot of one cache's counters. The public cache.Stats documents the fields.
type Stats struct {
	LocalHits, RedisHits, MissingHits, BloomDenials, Misses, Stale uint64
	Loads, LoadErrors, EarlyRefreshes, RedisErrors                 uint64
	RedisLatency, LoadLatency                                      Latency
	Trusted, BreakerOpen                                           bool
}

// Latency is a histogram of durations.
type Latency struct {
	Count uint64
	Total time.Duration
	// Within maps the upper bound of each bucket to the cumulative count of durations.
	Within map[time.Duration]uint64
}

// Stats returns the counts of every cache, by name.
func (c *Client) Stats() map[string]Stats {
	all := make(map[string]Stats, len(c.caches))
	for _, cache := range c.caches {
		all[cache.Settings.Name] = cache.Stats()
	}
	return all
}

// Stats returns the cache's counts.
func (c *Cache) Stats() Stats {
	n := &c.counts
	s := Stats{
		LocalHits: n.localHits.sum(), RedisHits: n.redisHits.sum(), MissingHits: n.missingHits.Load(),
		BloomDenials: n.bloomDenials.Load(), Misses: n.misses.Load(), Stale: n.stale.Load(),
		LoadErrors: n.loadErrors.Load(), EarlyRefreshes: n.earlyRefreshes.Load(), RedisErrors: n.redisErrors.Load(),
		RedisLatency: n.readTime.snapshot(), LoadLatency: n.loadTime.snapshot(),
		Trusted: c.isCoveredByHeartbeat(readClock()), BreakerOpen: c.breaker.State() == gobreaker.StateOpen,
	}
	s.Loads = s.LoadLatency.Count
	return s
}

type counters struct {
	localHits, redisHits                     stripedCounter
	missingHits, bloomDenials, misses, stale atomic.Uint64
	loadErrors, earlyRefreshes, redisErrors  atomic.Uint64
	readTime, loadTime                       histogram
}

// recordOutcome counts one key that an in-flight load supplied.
func (n *counters) recordOutcome(o outcome) {
	switch o.source {
	case fromMissingMarker:
		n.missingHits.Add(1)
	case fromBloomFilter:
		n.bloomDenials.Add(1)
	case fromLoad:
		n.misses.Add(1)
	}
	if o.result.Stale {
		n.stale.Add(1)
	}
}

// stripedCounter is a counter spread over CPU cache lines, to avoid contention between cores.
type stripedCounter [16]struct {
	_ [56]byte
	n atomic.Uint64
}

func (s *stripedCounter) add() { s[rand.Uint32()%uint32(len(s))].n.Add(1) } //nolint:gosec // not security-sensitive

func (s *stripedCounter) sum() (total uint64) {
	for i := range s {
		total += s[i].n.Load()
	}
	return total
}

var latencyBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond,
	5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
	time.Second, 5 * time.Second,
}

type histogram struct {
	buckets [len(latencyBounds) + 1]atomic.Uint64
	total   atomic.Int64
}

func (h *histogram) observe(d time.Duration) {
	bucket, _ := slices.BinarySearch(latencyBounds[:], d)
	h.buckets[bucket].Add(1)
	h.total.Add(int64(d))
}

func (h *histogram) snapshot() Latency {
	l := Latency{Total: time.Duration(h.total.Load()), Within: make(map[time.Duration]uint64, len(latencyBounds))}
	for i := range h.buckets {
		l.Count += h.buckets[i].Load()
		if i < len(latencyBounds) {
			l.Within[latencyBounds[i]] = l.Count
		}
	}
	return l
}
