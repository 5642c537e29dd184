package client

import (
	"context"
	"hash/maphash"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/idle"
)

const (
	// entryOverhead is the approximate size of an entry in bytes, excluding its key and value.
	entryOverhead = 320
	// An entry expires localExpiryMarginLoads load durations before its Redis key, so that reads reach
	// Redis and one of them refreshes the key early.
	localExpiryMarginLoads = 8
	// accessRecordInterval limits how often the hits on one entry are reported to the eviction policy. A
	// report costs more than the rest of a hit.
	accessRecordInterval = 250 * time.Millisecond
)

// localCache holds values in process memory. It is valid only while its watch, the subscription to Redis's
// invalidation messages, stays connected.
type localCache struct {
	watch *cachestore.Watch
	// entries is indexed by key hash, so that a hit need not allocate the key string.
	entries *otter.Cache[uint64, *Entry]

	// versions prevents this race: a reader gets a value from Redis, the key changes, the invalidation
	// finds no entry to remove, and the reader then stores the old value permanently. An invalidation
	// increments the key's version, and a value is stored only if the version is unchanged since before
	// the read. Keys share counters, to bound memory.
	mu       sync.Mutex
	seed     maphash.Seed
	versions [4096]atomic.Uint32
}

// Entry is a value in the local cache. Do not modify it.
type Entry struct {
	cache     *Cache
	values    []string
	expiresAt monotonicTime
	// recentUntil is the time until which the entry is within max_staleness without a heartbeat.
	recentUntil      monotonicTime
	accessRecordedAt atomic.Int64 // when a hit was last reported to the eviction policy

	// Decoded is the value passed to StoreDecoded, or nil.
	Decoded any
	Result
	hash uint64
	size int
}

// readVersion is a key's version before a Redis read. local is nil if the read bypasses the local cache.
type readVersion struct {
	local  *localCache
	number uint32
}

func (local *localCache) hashKey(key string) uint64 { return maphash.String(local.seed, key) }

func (local *localCache) getVersion(hash uint64) *atomic.Uint32 {
	return &local.versions[hash%uint64(len(local.versions))]
}

func (local *localCache) invalidateKeys(keys []string) {
	local.mu.Lock()
	defer local.mu.Unlock()
	for _, key := range keys {
		hash := local.hashKey(key)
		local.getVersion(hash).Add(1)
		local.entries.Invalidate(hash)
	}
}

func (local *localCache) invalidateAll() {
	local.mu.Lock()
	defer local.mu.Unlock()
	for i := range local.versions {
		local.versions[i].Add(1)
	}
	local.entries.InvalidateAll()
}

func weighEntry(_ uint64, e *Entry) uint32 {
	return uint32(min(e.size, math.MaxInt32)) //nolint:gosec // bounded here
}

// startLocalCache maintains the local cache if any cache has `local: true`, and replaces it with an empty
// one whenever an invalidation may have been missed. It returns after the first attempt to subscribe.
func (c *Client) startLocalCache(ctx context.Context) {
	var prefixes []string
	for _, cache := range c.binding.Load().Caches() {
		if cache.Local {
			prefixes = append(prefixes, cache.Template.Prefix())
		}
	}
	if prefixes == nil {
		return
	}
	firstAttemptDone := make(chan struct{})
	c.startTask(func() {
		ready, warned := sync.OnceFunc(func() { close(firstAttemptDone) }), false
		for again := true; again; again = idle.Sleep(c.ctx, retryInterval) {
			wasEnabled, err := c.runLocalCache(prefixes, ready)
			ready()
			if c.ctx.Err() == nil && (wasEnabled || !warned) {
				c.log.Warn("the local cache is disabled until the Redis invalidation subscription reconnects", "error", err)
				warned = true
			}
		}
	})
	select {
	case <-firstAttemptDone:
	case <-ctx.Done():
	}
}

// runLocalCache installs an empty local cache, and removes it when its watch ends. wasEnabled is false if
// the watch could not start.
func (c *Client) runLocalCache(prefixes []string, ready func()) (wasEnabled bool, err error) {
	local := &localCache{seed: maphash.MakeSeed(), entries: otter.Must(&otter.Options[uint64, *Entry]{
		MaximumWeight: uint64(c.Config.Client.LocalBytes), Weigher: weighEntry, //nolint:gosec // positive
	})}
	if local.watch, err = c.Store.Keys.Watch(c.ctx, prefixes, false, local.invalidateKeys); err != nil {
		return false, err
	}
	defer local.watch.Close()
	c.local.Store(local)
	ready()
	<-local.watch.Done()
	c.local.Store(nil)
	return true, local.watch.Err()
}

// syncLocalCache returns once the local cache holds no value that has changed in Redis.
func (c *Client) syncLocalCache(ctx context.Context) {
	if local := c.local.Load(); local != nil && (local.watch.CheckMasters(ctx) != nil || local.watch.Barrier(ctx) != nil) {
		local.invalidateAll()
	}
}

func (r *request) getLocalCache() *localCache {
	if !r.cache.Settings.Local || r.options.Corrupt {
		return nil
	}
	return r.cache.Client.local.Load()
}

func (r *request) getReadVersion(key string) readVersion {
	local := r.getLocalCache()
	if local == nil {
		return readVersion{}
	}
	return readVersion{local, local.getVersion(local.hashKey(key)).Load()}
}

// GetLocal returns the local cache's entry for inputs, or nil, without allocating. inputs need no
// validation, because they match only if they equal the entry's validated values.
func (c *Cache) GetLocal(inputs []string) *Entry {
	local := c.Client.local.Load()
	bound, _ := c.GetBound()
	if local == nil || len(inputs) != len(bound.Template.Placeholders()) {
		return nil
	}
	var buffer [128]byte
	return c.lookUpEntry(local, maphash.Bytes(local.seed, bound.Template.Append(buffer[:0], inputs)), inputs, readClock())
}

func (r *request) getLocalResult(target target) (Result, bool) {
	if local := r.getLocalCache(); local != nil {
		if e := r.cache.lookUpEntry(local, local.hashKey(target.Key), target.Values, r.startedAt); e != nil {
			return e.Result, true
		}
	}
	return Result{}, false
}

func (c *Cache) lookUpEntry(local *localCache, hash uint64, values []string, now monotonicTime) *Entry {
	found, ok := local.entries.GetEntryQuietly(hash)
	e := found.Value
	if !ok || e.cache != c || now >= e.expiresAt || !slices.Equal(e.values, values) {
		return nil
	}
	if now >= e.recentUntil && now-monotonicTime(c.localWatermark.Load()) >= c.Client.Config.MaxStaleness {
		return nil
	}
	if now-monotonicTime(e.accessRecordedAt.Load()) > accessRecordInterval {
		e.accessRecordedAt.Store(int64(now))
		local.entries.GetIfPresent(hash)
	}
	c.counts.localHits.add()
	return e
}

// StoreDecoded attaches value to e, so that later hits need not decode e.Text. It does nothing if e has
// been removed. size is the size of value in bytes, excluding the strings that it references.
func (c *Cache) StoreDecoded(e *Entry, value any, size int) {
	local := c.Client.local.Load()
	if local == nil {
		return
	}
	local.mu.Lock()
	defer local.mu.Unlock()
	if current, _ := local.entries.GetEntryQuietly(e.hash); current.Value == e {
		local.entries.Set(e.hash, &Entry{
			cache: c, values: e.values, expiresAt: e.expiresAt, recentUntil: e.recentUntil,
			Decoded: value, Result: e.Result, hash: e.hash, size: e.size + size + len(e.Text),
		})
	}
}

// storeLocal adds result to the local cache, unless the key has been invalidated since version was read.
func (r *request) storeLocal(version readVersion, target target, result Result, reply cachestore.ReadResult) {
	local := version.local
	if local == nil {
		return
	}
	e := &Entry{cache: r.cache, values: target.Values, expiresAt: math.MaxInt64, Result: result, hash: local.hashKey(target.Key)}
	e.size = entryOverhead + len(target.Key) + len(result.Text)
	for name, value := range result.Fields {
		e.size += 48 + len(name) + len(value)
	}
	if reply.TTL >= 0 { // Redis may send the invalidation for an expired key late
		e.expiresAt = r.startedAt + reply.TTL - r.cache.getRefreshMargin(localExpiryMarginLoads)
	}
	if reply.Recent {
		e.recentUntil = r.startedAt + min(reply.RecentTTL, r.cache.Client.Config.MaxStaleness) - time.Millisecond
	}
	local.mu.Lock()
	defer local.mu.Unlock()
	if e.expiresAt > r.startedAt && local.getVersion(e.hash).Load() == version.number {
		local.entries.Set(e.hash, e)
	}
}
