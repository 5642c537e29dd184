package invalidator

import (
	"context"
	"errors"
	"fmt"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// dispatch evicts the exact keys of invalidations and enqueues their slower work. It does not
// modify invalidations, which the second pass reuses. blocksNextBatch means that no other batch is applied
// until dispatch returns.
func (s *session) dispatch(ctx context.Context, invalidations []*routing.CacheInvalidation, baseHolds progressHolds, blocksNextBatch bool) error {
	caches := s.rules.Load().Caches
	index := s.patternIndex.newReader(ctx)
	var evictions []string
	var emptied []*routing.Cache
	for _, invalidation := range invalidations {
		c, holds := caches[invalidation.Cache.Index], baseHolds
		holds.emptiesCache = invalidation.EmptiesCache
		if holds.heartbeat != nil {
			if err := s.updateBloomFilter(ctx, c, invalidation); err != nil && !errors.Is(err, redisconn.ErrShardDown) {
				return err
			}
		}
		refreshing := c.OnChange != config.Evict && c.SchemaError == nil
		// A later change that no longer finds these keys in the index relies on this work. They may
		// therefore be removed from the index only if the work holds the heartbeat, or completes before
		// the next batch is applied.
		indexedKeys, unresolved := index.resolvePatterns(c, invalidation.Patterns, func(swept bool) bool {
			return holds.heartbeat != nil || blocksNextBatch && !refreshing && !swept
		})
		previousCount := len(evictions)
		if refreshing {
			found, unparsed := c.ParseKeys(indexedKeys)
			evictions = append(evictions, unparsed...)
			s.requestRefresh(c, holds, refreshWork{invalidation.StaleKeys, invalidation.MirroredKeys})
			s.requestRefresh(c, holds, refreshWork{stale: found})
		} else {
			evictions = invalidation.AppendKeys(append(evictions, indexedKeys...), c.Template)
		}
		s.stats.caches[c.Index].evictions.Add(int64(len(evictions) - previousCount))
		if invalidation.ResetsVerifiedRows || len(invalidation.Patterns) > 0 {
			evictions = append(evictions, s.getVerificationKeys(c)...)
		}
		s.requestLookups(c, holds, invalidation.Lookups)
		s.requestVariants(c, holds, invalidation)
		if len(unresolved) > 0 {
			s.requestSweep(c, holds, unresolved)
		} else if invalidation.EmptiesCache {
			emptied = append(emptied, c)
		}
	}
	if err := s.keyspace.Evict(ctx, evictions); err != nil {
		return fmt.Errorf("evicting: %w", err)
	}
	for _, c := range emptied {
		if err := s.markEmptied(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

// updateBloomFilter keeps c's Bloom filter from reporting inserted rows as absent.
func (s *session) updateBloomFilter(ctx context.Context, c *routing.Cache, invalidation *routing.CacheInvalidation) error {
	switch {
	case invalidation.HasUnknownInserts:
		return s.keyspace.Bloom(c.Name).Drop(ctx)
	case invalidation.InsertedKeys.Count > 0:
		return s.keyspace.Bloom(c.Name).Add(ctx, invalidation.InsertedKeys.AppendKeys(nil, c.Template))
	}
	return nil
}

// markEmptied requests a reload of c, if c is warmed, scheduled or mirrored.
func (s *session) markEmptied(ctx context.Context, c *routing.Cache) error {
	if c.Warm == nil && c.Schedule == "" && c.OnChange != config.Mirror {
		return nil
	}
	if s.redis.OutageError() != nil { // the marker's shard may be down; the replay after the outage sets it
		return nil
	}
	return s.opts.Store.State.StartGeneration(ctx, c.Name)
}

// getVerificationKeys returns the keys whose eviction makes c's writers verify their rows again.
func (s *session) getVerificationKeys(c *routing.Cache) []string {
	if c.WriteBack == nil {
		return nil
	}
	key, _ := c.BuildSharedTagKey() // with several logs, writers cache no verified rows
	return []string{s.opts.Store.Logs.GetLog(c.Name, key).VerificationKey()}
}
