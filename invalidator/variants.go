package invalidator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// maxVariantBacklogBytes bounds the queued work, which grows while the index is being built. Above
// it, every variant of a cache is evicted.
const maxVariantBacklogBytes = 16 << 20

// variantWork holds the keys and patterns of one cache whose collation variants must be evicted.
type variantWork struct {
	keySet
	overflowed bool
}

// requestVariants enqueues the keys and patterns of invalidation on variantQueue, so that
// evictions of exact keys do not wait for the index.
func (s *session) requestVariants(c *routing.Cache, holds progressHolds, invalidation *routing.CacheInvalidation) {
	if c.Variants.Mask == 0 || invalidation.Patterns.CoversWholeCache() {
		return
	}
	var patterns []routing.Pattern
	for _, pattern := range invalidation.Patterns {
		if pattern.Bound()&c.Variants.Mask != 0 {
			patterns = append(patterns, pattern)
		}
	}
	if invalidation.StaleKeys.Count+len(patterns) == 0 {
		return
	}
	overflowed := s.variantQueue.hasBacklog(maxVariantBacklogBytes)
	s.variantQueue.enqueue(c, holds, len(invalidation.StaleKeys.Data)+routing.PatternBytes*len(patterns), func(w *variantWork) {
		if overflowed || w.overflowed {
			*w = variantWork{overflowed: true}
		} else {
			w.add(&invalidation.StaleKeys, patterns)
		}
	})
}

// evictVariants waits while the index is being built, and scans Redis only if the build fails.
func (s *session) evictVariants(ctx context.Context, tasks map[int]*task[variantWork]) error {
	g, built, err := s.variantIndex.acquireGeneration(ctx)
	for errors.Is(err, errVariantsBuilding) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-built:
		}
		g, built, err = s.variantIndex.acquireGeneration(ctx)
	}
	if err != nil {
		return s.sweepVariants(ctx, tasks, err)
	}
	var evictions []string
	for i, t := range tasks {
		found := g.findVariants(i, &t.work)
		evictions = append(evictions, found...)
		s.stats.caches[i].evictions.Add(int64(len(found)))
	}
	if err := s.keyspace.Evict(ctx, evictions); err != nil {
		return fmt.Errorf("evicting: %w", err)
	}
	return nil
}

// sweepVariants scans Redis once for the variants of all tasks.
func (s *session) sweepVariants(ctx context.Context, tasks map[int]*task[variantWork], cause error) error {
	hasher, queries, records := newKeyHasher(s.Invalidator), map[int]variantQuery{}, map[int]*sweepRecord{}
	var prefixes []string
	for i, t := range tasks {
		queries[i], prefixes = hasher.buildQuery(ctx, t.cache, &t.work), append(prefixes, t.cache.Template.Prefix())
		if t.pending.heartbeat != nil {
			reasons := routing.PatternSet{{Bound: t.cache.Variants.Mask}: {Reason: cdc.CollationVariants, Detail: cause.Error()}}
			records[i] = s.stats.beginSweep(t.cache, reasons, s.opts.Log)
			defer s.stats.endSweep(records[i])
		}
	}
	return s.scanKeys(ctx, cachestore.BuildPrefixGlob(prefixes), func(found []string) error {
		evictions := slices.DeleteFunc(found, func(key string) bool {
			for i, t := range tasks {
				if hasher.matchesKey(ctx, t.cache, queries[i], key) {
					s.stats.countSweptKey(t.cache, records[i])
					return false
				}
			}
			return true
		})
		if err := s.keyspace.Evict(ctx, evictions); err != nil {
			return err
		}
		return s.waitForSweepRate(ctx, len(evictions)+scanCost)
	})
}
