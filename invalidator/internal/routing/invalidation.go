package routing

import "github.com/freshet-cache/freshet/internal/keys"

// CacheInvalidation is the work that a group of changes requires of one cache.
type CacheInvalidation struct {
	Cache              *Cache
	StaleKeys          Tuples // keys to evict, or to refresh if they are cached
	MirroredKeys       Tuples // keys to load whether or not they are cached
	Patterns           PatternSet
	Lookups            map[*Target]*Tuples // changed rows, by the dependency that looks up their keys
	EmptiesCache       bool                // the cache needs warming after the sweeps
	ResetsVerifiedRows bool                // write-back writers must verify their rows again

	// For a cache with a Bloom filter:
	InsertedKeys      Tuples // keys of inserted rows
	HasUnknownInserts bool   // rows with unknown keys may have been inserted
}

// EstimateBytes returns the approximate memory use of the invalidation.
func (invalidation *CacheInvalidation) EstimateBytes() int {
	size := 256 + cap(invalidation.StaleKeys.Data) + cap(invalidation.MirroredKeys.Data) + cap(invalidation.InsertedKeys.Data) + PatternBytes*len(invalidation.Patterns)
	for _, rows := range invalidation.Lookups {
		size += cap(rows.Data)
	}
	return size
}

// AppendKeys appends the mirrored and stale keys to list.
func (invalidation *CacheInvalidation) AppendKeys(list []string, template *keys.Template) []string {
	return invalidation.StaleKeys.AppendKeys(invalidation.MirroredKeys.AppendKeys(list, template), template)
}
