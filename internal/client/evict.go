package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/time/rate"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

// invalidateLocalState makes this client's later reads see a change that it has just made to keys or to
// their rows. It removes keys from the local cache, and prevents later reads from joining any load that
// has already started.
func (c *Cache) invalidateLocalState(keys ...string) {
	if local := c.Client.local.Load(); local != nil && c.Settings.Local {
		local.invalidateKeys(keys)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.inflightLoads) > 0 {
		c.inflightLoads = map[string]*inflightLoad{}
	}
}

// Evict deletes a key or its missing-row marker, and revokes any lease on it.
func (c *Cache) Evict(ctx context.Context, inputs []string) error {
	bound, bindErr := c.GetBound()
	refs, err := c.buildOwnedRefs(bound, [][]string{inputs})
	if err != nil {
		return err
	}
	defer c.invalidateLocalState(fill.CollectKeys(refs)...)
	if err := c.evictRefs(ctx, refs); err != nil {
		return err
	}
	if bindErr != nil && len(refs) > 0 && !bound.IsStorable(refs[0]) {
		return fmt.Errorf("evicting from %s: the key format depends on the schema: %w", c.Settings.Name, bindErr)
	}
	return nil
}

// buildOwnedRefs returns the distinct refs of keys, omitting those that could belong to another cache.
func (c *Cache) buildOwnedRefs(bound *catalog.Cache, keys [][]string) (refs []catalog.Ref, err error) {
	seen := make(map[string]bool, len(keys))
	for _, inputs := range keys {
		ref, err := bound.BuildRefFromValues(slices.Clone(inputs))
		if err != nil {
			return nil, err
		}
		if bound.OwnsKey(ref) && !seen[ref.Key] {
			refs, seen[ref.Key] = append(refs, ref), true
		}
	}
	return refs, nil
}

func (c *Cache) evictRefs(ctx context.Context, refs []catalog.Ref) error {
	err := errors.Join(c.addToBloomFilter(ctx, refs), c.Client.Store.Keys.Evict(ctx, fill.CollectKeys(refs)))
	if err != nil {
		return fmt.Errorf("evicting from %s: %w", c.Settings.Name, err)
	}
	return nil
}

// addToBloomFilter adds refs, whose rows may be new, without waiting for the worker to add them.
func (c *Cache) addToBloomFilter(ctx context.Context, refs []catalog.Ref) error {
	if !c.Settings.Bloom {
		return nil
	}
	return c.Client.Store.Keys.Bloom(c.Settings.Name).Add(ctx, fill.CollectKeys(refs))
}

// Reload makes the next read of keys return their current rows. It evicts the keys that it cannot reload.
func (c *Cache) Reload(ctx context.Context, keys [][]string) error {
	r := c.newRequest(Options{})
	refs, err := c.buildOwnedRefs(r.bound, keys)
	if err != nil {
		return err
	}
	defer c.invalidateLocalState(fill.CollectKeys(refs)...)
	c.refreshHeartbeat()
	if c.Settings.Store == "" || r.bindErr != nil || c.getConflict() != nil || c.addToBloomFilter(ctx, refs) != nil {
		return c.evictRefs(ctx, refs)
	}
	var remaining []catalog.Ref
	for chunk := range slices.Chunk(refs, fill.MaxBatchSize(r.bound)) {
		// A revoked key is evicted, because the process that revoked the lease may not have replaced the
		// old value yet.
		outcome, err := r.reloadRefs(ctx, cachestore.Force, chunk)
		remaining = append(remaining, outcome.Revoked...)
		if err != nil {
			remaining = append(remaining, chunk...)
		}
	}
	return c.evictRefs(ctx, remaining)
}

// reloadRefs fills the refs that mode selects, even if they are cached.
func (r *request) reloadRefs(ctx context.Context, mode cachestore.Mode, refs []catalog.Ref) (outcome fill.Outcome, err error) {
	r.options.Memory = r.options.Memory.Fork() // an early refresh outlives its request
	defer r.options.Memory.Close()
	var redisErr error // kept separate, because the breaker must count only load errors
	err = r.cache.runGuardedLoad(ctx, func() error {
		filler := r.cache.newFiller()
		lease, _, refused, err := filler.Acquire(ctx, mode, refs)
		if err != nil || len(refused) > 0 {
			redisErr = err
			return errNoLoad
		}
		var values []loader.Value
		values, outcome, err = filler.Complete(ctx, r.bound, lease, refs, r.loadValues)
		if values != nil || ctx.Err() != nil {
			redisErr, err = err, nil
		}
		return err
	})
	if err == nil || errors.Is(err, errNoLoad) {
		err = redisErr
	}
	return outcome, err
}

// errNoLoad marks an attempt that the circuit breaker counts as neither a success nor a failure.
var errNoLoad = errors.New("there was nothing to load")

// EvictAll evicts every key that matches params, and returns the key pattern. Unless params identifies a
// single key, it scans Redis at sweep_rate.
func (c *Cache) EvictAll(ctx context.Context, params map[string]string) (pattern string, err error) {
	bound, bindErr := c.GetBound()
	keyPattern, err := bound.BuildKeyPattern(params)
	if err != nil {
		return "", err
	}
	if ref, err := bound.BuildRef(params); err == nil {
		return ref.Key, c.Evict(ctx, ref.Values)
	}
	if c.Client.DB == nil {
		bindErr = errors.New("set mysql.dsn")
	}
	if err := cmp.Or(bindErr, bound.Err); err != nil {
		return "", fmt.Errorf("sweeping %s: without its columns' types, other keys could be taken for its own: %w", c.Settings.Name, err)
	}
	defer c.invalidateLocalState()
	for err = redisconn.ErrResharded; errors.Is(err, redisconn.ErrResharded); {
		err = c.sweepPattern(ctx, keyPattern)
	}
	if err == nil {
		err = c.Client.Store.State.StartGeneration(ctx, c.Settings.Name)
	}
	if err != nil {
		return "", fmt.Errorf("sweeping %s: %w", c.Settings.Name, err)
	}
	return keyPattern.String(), nil
}

func (c *Cache) sweepPattern(ctx context.Context, keyPattern keys.KeyPattern) error {
	session, err := c.Client.Store.Pool.OpenSession(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	burst := max(c.Client.Config.SweepRate/10, 1)
	limiter := rate.NewLimiter(rate.Limit(c.Client.Config.SweepRate), burst)
	return cachestore.ScanWithFills(ctx, session, keyPattern.Glob(), func(found []string) error {
		found = slices.DeleteFunc(found, func(key string) bool { return !keyPattern.Match(key) })
		for chunk := range slices.Chunk(found, burst) {
			if err := limiter.WaitN(ctx, len(chunk)); err != nil {
				return err
			}
			err := cachestore.NewKeyspace(session.Executor).Evict(ctx, chunk)
			c.invalidateLocalState(chunk...)
			if err != nil {
				return err
			}
		}
		return nil
	})
}
