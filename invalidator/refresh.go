package invalidator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

const (
	// maxRefreshBacklog is the size, in bytes, of the queued keys at which the session pauses
	// consuming changes: about 80,000 short keys, enough for large batches in many caches.
	maxRefreshBacklog = 3 << 20
	// refreshTimeout is how long a batch of refreshes may leave keys stale. Keys that are not reloaded
	// by then are evicted, unless they are mirrored.
	refreshTimeout = 2 * time.Second
	// maxMirrorAttempts bounds the loads of a mirrored key whose lease keeps being revoked.
	maxMirrorAttempts = 3
)

// refreshWork holds keys to reload. It may contain duplicates.
type refreshWork struct{ stale, mirrored routing.Tuples }

func (s *session) requestRefresh(c *routing.Cache, holds progressHolds, work refreshWork) {
	if size := work.stale.EstimateKeyBytes() + work.mirrored.EstimateKeyBytes(); size > 0 {
		s.refreshQueue.enqueue(c, holds, size, func(w *refreshWork) {
			w.stale.Extend(&work.stale)
			w.mirrored.Extend(&work.mirrored)
		})
	}
}

// splitChunks yields each key once, since two fills of one key would revoke each other's leases.
func (w *refreshWork) splitChunks(c *routing.Cache, sizer *fill.BatchSizer) iter.Seq2[cachestore.Mode, []catalog.Ref] {
	return func(yield func(cachestore.Mode, []catalog.Ref) bool) {
		seen := make(catalog.KeySet, w.stale.Count+w.mirrored.Count)
		yieldChunks := func(mode cachestore.Mode, keys routing.Tuples) bool {
			for keys.Count > 0 {
				chunk := keys.TakeFirst(sizer.GetChunkSize(c.Cache), len(c.Template.Placeholders()))
				if refs := seen.Deduplicate(chunk.BuildRefs(c.Template)); len(refs) > 0 && !yield(mode, refs) {
					return false
				}
			}
			return true
		}
		_ = yieldChunks(cachestore.Force, w.mirrored) && yieldChunks(cachestore.ForceCached, w.stale)
	}
}

// runRefreshes reloads the keys of tasks on up to half of the MySQL connections.
func (s *session) runRefreshes(ctx context.Context, tasks map[int]*task[refreshWork]) error {
	deadline := time.Now().Add(refreshTimeout)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(max(s.opts.Config.MySQL.MaxConnections/2, 1))
	for _, t := range tasks {
		for mode, chunk := range t.work.splitChunks(t.cache, &s.batchSizers[t.cache.Index]) {
			group.Go(func() error { return s.refreshChunk(ctx, t.cache, mode, chunk, deadline) })
		}
	}
	return group.Wait()
}

// refreshChunk reloads chunk in batches. Keys that are overdue at deadline are evicted together,
// since failing loads reduce the batch size to one key.
func (s *session) refreshChunk(ctx context.Context, c *routing.Cache, mode cachestore.Mode, chunk []catalog.Ref, deadline time.Time) error {
	var overdue []catalog.Ref
	tooLarge, err := s.batchSizers[c.Index].ForEachBatch(c.Cache, chunk, func(batch []catalog.Ref) error {
		if mode == cachestore.ForceCached && time.Now().After(deadline) {
			overdue = append(overdue, batch...)
			return nil
		}
		return s.reloadKeys(ctx, c, mode, batch)
	})
	return cmp.Or(err, s.evictUnrefreshed(ctx, c, append(overdue, tooLarge...)))
}

func (s *session) reloadKeys(ctx context.Context, c *routing.Cache, mode cachestore.Mode, refs []catalog.Ref) error {
	filler, stats := fill.New(s.redis.Executor, s.opts.Config), &s.stats.caches[c.Index]
	for attempt := 1; len(refs) > 0; attempt++ {
		outcome, err := filler.Fill(ctx, c.Cache, mode, refs, &s.batchSizers[c.Index])
		if errors.Is(err, loader.ErrTooLarge) {
			return err
		}
		if err != nil {
			stats.failures.Add(1)
			if ctx.Err() == nil {
				stats.refreshErrorLog.Do(func() { s.opts.Log.Warn("evicting instead of refreshing", "cache", c.Name, "cause", err) })
			}
			break
		}
		stats.refreshes.Add(int64(outcome.CompletedCount))
		refs = outcome.Revoked
		if mode != cachestore.Force || attempt == maxMirrorAttempts {
			break
		}
	}
	return s.evictUnrefreshed(ctx, c, refs)
}

// evictUnrefreshed evicts keys that could not be refreshed and may still hold old values. If the
// refresh failed because of Redis, the eviction fails too and ends the session.
func (s *session) evictUnrefreshed(ctx context.Context, c *routing.Cache, refs []catalog.Ref) error {
	if len(refs) == 0 {
		return nil
	}
	if err := s.keyspace.Evict(ctx, fill.CollectKeys(refs)); err != nil {
		return fmt.Errorf("evicting: %w", err)
	}
	s.stats.caches[c.Index].evictions.Add(int64(len(refs)))
	if c.OnChange == config.Mirror {
		return s.markEmptied(ctx, c)
	}
	return nil
}
