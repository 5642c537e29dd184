package client

import (
	"context"
	"fmt"

	"github.com/freshet-cache/freshet/internal/budget"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
)

// maxKeys limits the keys in one GetMany call.
const maxKeys = 10_000

// Options are the settings of one read.
type Options struct {
	// AllowStale accepts the stale copy (stale_ttl) or the fallback.
	AllowStale bool
	// Corrupt forces a reload, because the caller could not decode the cached value.
	Corrupt bool
	// Load is the caller's own loader, for a cache without `store`.
	Load Loader
	// Memory, if not nil, is the account in which each value is reserved before it is read. The
	// reservations are still held when the call returns.
	Memory *budget.Account
}

// Loader returns the value of one key, or ErrNotFound.
type Loader func(context.Context) ([]byte, error)

// Get returns a key's value. inputs has a value for each placeholder, in order.
func (c *Cache) Get(ctx context.Context, inputs []string, opts Options) (Result, error) {
	if err := c.checkLoader(opts); err != nil {
		return Result{}, err
	}
	r := c.newRequest(opts)
	t, err := c.buildTarget(r.bound, inputs)
	if err != nil {
		return Result{}, err
	}
	if result, ok := r.getLocalResult(t); ok {
		return result, nil
	}
	if t.usesRedis && !opts.Corrupt {
		read, version := r.buildRead(t)
		if result := r.acceptReply(ctx, t, read, version, r.fetchWithinBudget(ctx, read)); result.Found {
			return result, nil
		}
	}
	results, err := r.loadMisses(ctx, []target{t})
	if err != nil {
		return Result{}, err
	}
	return results[0], nil
}

// GetMany is Get for many keys, with one read of Redis and, for a table cache,
// one query for each 1,024 misses.
func (c *Cache) GetMany(ctx context.Context, keys [][]string, opts Options) ([]Result, error) {
	if err := c.checkLoader(opts); err != nil {
		return nil, err
	}
	if len(keys) > maxKeys {
		return nil, fmt.Errorf("cache %s: %d keys are too many for one call; ask for at most %d", c.Settings.Name, len(keys), maxKeys)
	}
	r := c.newRequest(opts)
	results, targets := make([]Result, len(keys)), make([]target, len(keys))
	reads, versions, readIndexes := make([]cachestore.ReadRequest, 0, len(keys)), make([]readVersion, 0, len(keys)), make([]int, 0, len(keys))
	for i, inputs := range keys {
		var err error
		if targets[i], err = c.buildTarget(r.bound, inputs); err != nil {
			return nil, err
		}
		results[i], _ = r.getLocalResult(targets[i])
		if !results[i].Found && targets[i].usesRedis && !opts.Corrupt {
			read, version := r.buildRead(targets[i])
			reads, versions, readIndexes = append(reads, read), append(versions, version), append(readIndexes, i)
		}
	}
	if len(reads) > 0 {
		for j, reply := range r.readWithinBudget(ctx, reads) {
			results[readIndexes[j]] = r.acceptReply(ctx, targets[readIndexes[j]], reads[j], versions[j], reply)
		}
		c.counts.readTime.observe(readClock() - r.startedAt)
	}

	missed, indexes := targets[:0], readIndexes[:0]
	for i, result := range results {
		if !result.Found {
			missed, indexes = append(missed, targets[i]), append(indexes, i)
		}
	}
	if len(missed) == 0 {
		return results, nil
	}
	loaded, err := r.loadMisses(ctx, missed)
	if err != nil {
		return nil, err
	}
	for j, index := range indexes {
		results[index] = loaded[j]
	}
	return results, nil
}

// Fields returns the named fields of a hash, omitting those that are NULL. It fetches only those fields
// from Redis.
func (c *Cache) Fields(ctx context.Context, inputs, names []string) (map[string]string, error) {
	if c.Settings.Store != config.Hash {
		return nil, fmt.Errorf("cache %s has no fields to choose from; that needs `store: hash`", c.Settings.Name)
	}
	r := c.newRequest(Options{})
	t, err := c.buildTarget(r.bound, inputs)
	if err != nil {
		return nil, err
	}
	if t.usesRedis && !c.Settings.Local && len(names) > 0 {
		read, _ := r.buildRead(t)
		read.Fields = names
		if reply := r.fetchKey(ctx, read); r.checkReply(ctx, t, read, reply) {
			c.counts.redisHits.add()
			return r.selectFields(ctx, reply.Fields, names)
		}
	}
	result, err := c.Get(ctx, inputs, Options{})
	if err != nil {
		return nil, err
	} else if !result.Found {
		return nil, ErrNotFound
	}
	return r.selectFields(ctx, result.Fields, names)
}

// selectFields returns the entries of hash that are in names. An absent name is either a NULL column,
// which is omitted, or an unknown column, which is an error.
func (r *request) selectFields(ctx context.Context, hash map[string]string, names []string) (map[string]string, error) {
	fields := make(map[string]string, len(names))
	for _, name := range names {
		if value, ok := hash[name]; ok {
			fields[name] = value
		} else if err := r.bound.CheckField(ctx, name); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

func (c *Cache) checkLoader(opts Options) error {
	switch {
	case c.Settings.Store == "" && opts.Load == nil:
		return fmt.Errorf("cache %s: %w", c.Settings.Name, ErrNotStored)
	case c.Settings.Store != "" && opts.Load != nil:
		return fmt.Errorf("cache %s has `store`, so Freshet loads its values; use Get, or remove `store`", c.Settings.Name)
	}
	return nil
}

// request holds the state of one read call.
type request struct {
	cache     *Cache
	options   Options
	startedAt monotonicTime
	bound     *catalog.Cache
	bindErr   error // set if bound has no schema yet, and so cannot load
	// redisErr is the call's last Redis error. Once it is set, the call does not wait for Redis again.
	redisErr error
	// budgetErr is the error of the first failed reservation in options.Memory.
	budgetErr error
}

func (c *Cache) newRequest(opts Options) request {
	r := request{cache: c, options: opts, startedAt: readClock()}
	r.bound, r.bindErr = c.GetBound()
	return r
}

// buildRead returns the Redis read for t, and the key's local cache version from before that read.
func (r *request) buildRead(t target) (cachestore.ReadRequest, readVersion) {
	read := cachestore.ReadRequest{Key: t.Key, Hash: r.cache.Settings.Store == config.Hash, WithMarker: !r.cache.isCoveredByHeartbeat(r.startedAt)}
	version := r.getReadVersion(t.Key)
	read.WithTTL = version.local != nil || !read.WithMarker && r.cache.Settings.TTL > 0 && shouldSampleTTL()
	return read, version
}

func (r *request) fetchKey(ctx context.Context, read cachestore.ReadRequest) (reply cachestore.ReadResult) {
	if r.cache.hasLargeValues.Load() {
		reply = r.cache.Client.readOne(ctx, read)
	} else {
		client := r.cache.Client
		reply = client.readBatchers[client.Store.Pool.GetShardIndex(read.Key)%len(client.readBatchers)].readKey(ctx, read)
	}
	r.cache.counts.readTime.observe(readClock() - r.startedAt)
	return reply
}

// isFresh reports whether reply holds a value within max_staleness. It checks the heartbeat again after the read,
// because the read may have been the first command to reach a replacement server.
func (c *Cache) isFresh(read cachestore.ReadRequest, reply cachestore.ReadResult, requestedAt monotonicTime) bool {
	// A recent-fill marker outlives max_staleness if Redis's clock has stepped back since it was set.
	isRecent := reply.Recent && reply.RecentTTL <= c.Client.Config.MaxStaleness
	return reply.Err == nil && reply.Found && (isRecent || !read.WithMarker && c.isCoveredByHeartbeat(requestedAt))
}

// checkReply reports whether reply is fresh. It also records a Redis error, and starts an early refresh of
// a key that is about to expire.
func (r *request) checkReply(ctx context.Context, t target, read cachestore.ReadRequest, reply cachestore.ReadResult) bool {
	if reply.Err != nil {
		if r.redisErr == nil && getContextError(ctx) == nil {
			r.cache.recordRedisError(reply.Err)
		}
		r.redisErr = reply.Err
		return false
	}
	if !r.cache.isFresh(read, reply, r.startedAt) {
		return false
	}
	if read.WithTTL && !read.WithMarker && r.cache.isRefreshDue(reply.TTL) {
		r.refreshEarly(ctx, t)
	}
	return true
}

// acceptReply decodes reply and stores it in the local cache. The result is not Found if reply is absent,
// stale or corrupt.
func (r *request) acceptReply(ctx context.Context, t target, read cachestore.ReadRequest, version readVersion, reply cachestore.ReadResult) Result {
	if !r.checkReply(ctx, t, read, reply) {
		return Result{}
	}
	if large := len(reply.Text) >= largeValueBytes; large != r.cache.hasLargeValues.Load() {
		r.cache.hasLargeValues.Store(large)
	}
	result := r.decodeResult(r.bound, reply.Text, reply.Fields)
	if result.Found {
		r.cache.counts.redisHits.add()
		r.storeLocal(version, t, result, reply)
	}
	return result
}
