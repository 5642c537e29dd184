package invalidator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

const (
	// maxIndexedKeys bounds the keys in the index, at about 100 bytes each.
	maxIndexedKeys = 400_000
	// maxKeysPerPattern is the most keys that one pattern evicts immediately. A larger pattern is
	// swept at sweep_rate.
	maxKeysPerPattern = 20_000

	rebuildInterval       = time.Second
	overflowRetryInterval = 5 * time.Minute
)

var (
	errIndexFull     = errors.New("the index is full")
	errIndexOutdated = errors.New("the index has no partition for a key pattern")
)

// patternIndex maps key patterns to the keys in Redis, so that evicting a pattern takes time
// proportional to its own keys, not to the keyspace. One scan fills the index, and Redis's
// tracking notifications keep it complete. Notifications do not distinguish writes from deletions,
// so the index holds a superset of the keys and is rebuilt when full. While it is not ready,
// patterns are swept.
type patternIndex struct {
	inv   *Invalidator
	redis *redisconn.Session
	stale chan error // receives the reason for a rebuild

	mu         sync.Mutex
	partitions map[int][]*indexPartition // by cache index
	keyCount   int
	watch      *cachestore.Watch // nil unless the index is complete
	failure    error             // why the last build failed, or nil
}

// indexPartition groups one cache's keys by the values of the placeholders in bound.
type indexPartition struct {
	template      *keys.Template
	bound         keys.Mask
	keysByPattern map[string][]string // by pattern ID; nil until a build includes the partition
}

func newPatternIndex(inv *Invalidator, redis *redisconn.Session) *patternIndex {
	x := &patternIndex{inv: inv, redis: redis, stale: make(chan error, 1), partitions: map[int][]*indexPartition{}}
	for _, c := range inv.rules.Load().Caches {
		for _, dep := range c.Deps {
			var bound keys.Mask
			for i, b := range dep.Bind {
				if b.Column != "" && dep.Lookup == nil || b.Capture >= 0 {
					bound |= 1 << i
				}
			}
			if dep.Lookup != nil {
				bound |= dep.Lookup.ReturnedPlaceholders()
			}
			if bound != routing.BindAll(c.Template.Placeholders()) && x.findPartition(c, bound) == nil {
				x.partitions[c.Index] = append(x.partitions[c.Index], &indexPartition{template: c.Template, bound: bound})
			}
		}
	}
	return x
}

func (x *patternIndex) findPartition(c *routing.Cache, bound keys.Mask) *indexPartition {
	for _, partition := range x.partitions[c.Index] {
		if partition.bound == bound {
			return partition
		}
	}
	return nil
}

func (x *patternIndex) markStale(cause error) {
	x.watch = nil
	select {
	case x.stale <- cause:
	default:
	}
}

// run builds the index, and rebuilds it whenever it becomes stale, until ctx is cancelled.
func (x *patternIndex) run(ctx context.Context) error {
	for {
		built, err := x.buildAndWait(ctx)
		delay := rebuildInterval
		if !built && errors.Is(err, errIndexFull) {
			delay = overflowRetryInterval
		}
		if !built && ctx.Err() == nil && !errors.Is(err, errIndexOutdated) {
			x.mu.Lock()
			x.failure = fmt.Errorf("key patterns cannot be indexed: %w", err)
			x.mu.Unlock()
			x.inv.stats.indexErrorLog.Do(func() {
				x.inv.opts.Log.Warn("the key pattern index is unavailable; patterns are swept instead", "cause", err)
			})
		}
		if !idle.Sleep(ctx, delay) {
			return ctx.Err()
		}
	}
}

// getFailure returns why the last build failed, or nil.
func (x *patternIndex) getFailure() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.failure
}

// buildAndWait builds the index and blocks until it becomes stale.
func (x *patternIndex) buildAndWait(ctx context.Context) (built bool, err error) {
	var ended <-chan struct{}
	if prefixes := x.resetPartitions(true); len(prefixes) > 0 {
		defer x.resetPartitions(false)
		watch, err := x.inv.opts.Store.Keys.Watch(ctx, prefixes, true, x.addKeys)
		if err != nil {
			return false, err
		}
		defer watch.Close()
		if err := x.scanExistingKeys(ctx, watch, prefixes); err != nil {
			return false, err
		}
		ended = watch.Done()
	}
	select {
	case <-ctx.Done():
	case <-ended:
	case err = <-x.stale:
	}
	return true, err
}

// resetPartitions empties the partitions and returns their key prefixes. Afterwards they ignore
// new keys unless acceptKeys is true.
func (x *patternIndex) resetPartitions(acceptKeys bool) (prefixes []string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	select {
	case <-x.stale: //nolint:errcheck // this rebuild handles the pending request
	default:
	}
	x.watch, x.keyCount = nil, 0
	for i, partitions := range x.partitions {
		for _, partition := range partitions {
			partition.template, partition.keysByPattern = x.inv.rules.Load().Caches[i].Template, nil
			if acceptKeys {
				partition.keysByPattern = map[string][]string{}
			}
			prefixes = append(prefixes, partition.template.Prefix())
		}
	}
	return prefixes
}

func (x *patternIndex) scanExistingKeys(ctx context.Context, watch *cachestore.Watch, prefixes []string) error {
	err := cachestore.ScanWithFills(ctx, x.redis, cachestore.BuildPrefixGlob(prefixes), func(found []string) error {
		x.addKeys(found)
		if len(x.stale) > 0 {
			return <-x.stale
		}
		return x.inv.waitForSweepRate(ctx, scanCost)
	})
	x.mu.Lock()
	defer x.mu.Unlock()
	if err == nil && len(x.stale) == 0 {
		x.watch, x.failure = watch, nil
	}
	return err
}

// addKeys indexes keys that may exist in Redis.
func (x *patternIndex) addKeys(found []string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, partitions := range x.partitions {
		for _, partition := range partitions {
			for _, key := range found {
				if x.keyCount >= maxIndexedKeys {
					x.markStale(errIndexFull)
					return
				}
				x.keyCount += partition.addKey(key)
			}
		}
	}
}

// addKey indexes key and returns the change in the partition's key count.
func (partition *indexPartition) addKey(key string) (addedCount int) {
	if partition.keysByPattern == nil || !strings.HasPrefix(key, partition.template.Prefix()) {
		return 0
	}
	for _, id := range partition.template.FindPatternIDs(key, partition.bound) {
		indexedKeys := partition.keysByPattern[id]
		if slices.Contains(indexedKeys[max(len(indexedKeys)-16, 0):], key) {
			continue
		}
		previousCount := len(indexedKeys)
		if previousCount == cap(indexedKeys) && previousCount > 16 { // remove duplicates before growing
			slices.Sort(indexedKeys)
			indexedKeys = slices.Grow(slices.Compact(indexedKeys), previousCount/4)
		}
		partition.keysByPattern[id] = append(indexedKeys, key)
		addedCount += len(indexedKeys) + 1 - previousCount
	}
	return addedCount
}

// indexReader resolves patterns to keys for one dispatch.
type indexReader struct {
	*patternIndex
	maxKeys int // a pattern with more keys is not resolved
	// getSyncedWatch returns the watch once it has delivered every notification from before the
	// dispatch, or nil if the index is not ready.
	getSyncedWatch func() *cachestore.Watch
}

func (x *patternIndex) newReader(ctx context.Context) indexReader {
	return indexReader{x, maxKeysPerPattern, sync.OnceValue(func() *cachestore.Watch {
		x.mu.Lock()
		watch := x.watch
		x.mu.Unlock()
		if watch == nil || watch.Barrier(ctx) != nil {
			return nil
		}
		return watch
	})}
}

// resolvePatterns returns the keys of patterns, which the caller must evict or refresh, and the
// unresolved patterns, which it must sweep. A pattern's keys are removed from the index if
// canRemove returns true.
func (r indexReader) resolvePatterns(c *routing.Cache, patterns routing.PatternSet, canRemove func(swept bool) bool) (resolvedKeys []string, unresolved []routing.Pattern) {
	if len(patterns) == 0 {
		return nil, nil
	}
	watch := r.getSyncedWatch()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pattern := range patterns {
		partition := r.findPartition(c, pattern.Bound())
		if partition == nil && pattern.Reason == cdc.Unbound { // after a schema change, or for a cascade's pattern
			r.partitions[c.Index] = append(r.partitions[c.Index], &indexPartition{bound: pattern.Bound()})
			r.markStale(errIndexOutdated)
		}
		if partition != nil && r.watch != nil && !partition.template.Equal(c.Template) { // a key column changed its type
			r.markStale(errIndexOutdated)
		}
		if partition == nil || watch == nil || watch != r.watch || !pattern.MatchesTemplate() {
			if pattern.Reason == cdc.Unbound {
				pattern.Detail = cmp.Or(pattern.Detail, "the key pattern index is not ready")
			}
			unresolved = append(unresolved, pattern)
			continue
		}
		indexedKeys := partition.keysByPattern[pattern.ID()]
		swept := len(indexedKeys) > r.maxKeys
		if canRemove(swept) {
			delete(partition.keysByPattern, pattern.ID())
			r.keyCount -= len(indexedKeys)
		}
		if swept {
			unresolved = append(unresolved, pattern)
		} else {
			resolvedKeys = append(resolvedKeys, indexedKeys...)
		}
	}
	return resolvedKeys, unresolved
}
