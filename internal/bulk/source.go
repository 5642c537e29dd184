package bulk

import (
	"context"
	"regexp"
	"strings"

	"golang.org/x/time/rate"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

// batchesPerPage amortises the cost of a listing query over several loads.
const batchesPerPage = 4

// GetWarmSet returns the selection of keys that cache keeps loaded, or false if it has none.
func GetWarmSet(cache *config.Cache) (config.Warm, bool) {
	if cache.Warm != nil {
		return *cache.Warm, true
	}
	return config.Warm{}, cache.OnChange == config.Mirror
}

// NewListSource yields the keys that selection matches in MySQL, at selection.Rate. after is empty or a Page.Next.
func (r *Runner) NewListSource(cache *catalog.Cache, selection config.Warm, after string) Source {
	size, limiter := batchesPerPage*fill.MaxBatchSize(cache), rate.NewLimiter(rate.Inf, 0)
	if selection.Rate > 0 {
		size = min(size, max(selection.Rate/10, 1))
		limiter = rate.NewLimiter(rate.Limit(selection.Rate), size)
	}
	return func(ctx context.Context, yield func(Page) error) error {
		for next, more := after, true; more; more = next != "" {
			page, err := r.ListPage(ctx, cache, selection, next, size)
			if err != nil {
				return err
			}
			if err := limiter.WaitN(ctx, len(page.Refs)); err != nil {
				return err
			}
			if err := yield(page); err != nil {
				return err
			}
			next = page.Next
		}
		return nil
	}
}

// ListPage returns one page of up to size keys.
func (r *Runner) ListPage(ctx context.Context, cache *catalog.Cache, selection config.Warm, after string, size int) (Page, error) {
	page := Page{Cache: r.Catalog.Cache(cache.Name)}
	err := r.withConnection(ctx, func() (err error) {
		page.Refs, page.Next, err = r.lister.List(ctx, cache, selection, after, size)
		return err
	})
	if selection.Query != "" || len(selection.Params) > 0 { // a table names each key once
		page.Refs = catalog.DeduplicateRefs(page.Refs)
	}
	return page, err
}

// EstimateKeyCount returns the approximate number of keys that selection matches, or 0 if it is unknown.
func (r *Runner) EstimateKeyCount(ctx context.Context, cache *catalog.Cache, selection config.Warm) (keys int64) {
	_ = r.withConnection(ctx, func() error { // it fails only when ctx ends
		keys = loader.EstimateKeyCount(ctx, cache, selection)
		return nil
	})
	return keys
}

var digestFilter = regexp.MustCompile(`\|\s*(md5|sha1)\s*[|}]`)

// HasHashedKeys reports whether the cache's key template applies md5 or sha1. Such keys cannot be parsed, so they
// can be found only by listing rows in MySQL.
func HasHashedKeys(cache *config.Cache) bool { return digestFilter.MatchString(cache.Key) }

// BuildGlob returns a pattern that covers the keys of one or more caches.
func BuildGlob(caches []*catalog.Cache) string {
	var prefixes []string
	for _, cache := range caches {
		prefixes = append(prefixes, cache.Template.Prefix())
	}
	return cachestore.BuildPrefixGlob(prefixes)
}

// GroupByCache returns one page for each of caches that owns some of keys.
func GroupByCache(caches []*catalog.Cache, keys []string) (pages []Page) {
	for _, cache := range caches {
		page, prefix := Page{Cache: cache}, cache.Template.Prefix()
		for _, key := range keys {
			if !strings.HasPrefix(key, prefix) {
				continue
			}
			if ref, ok := cache.ParseKey(key); ok {
				page.Refs = append(page.Refs, ref)
			}
		}
		page.Refs = catalog.DeduplicateRefs(page.Refs)
		if len(page.Refs) > 0 {
			pages = append(pages, page)
		}
	}
	return pages
}

// Scanner is a function that scans Redis for the keys that match glob.
type Scanner func(ctx context.Context, glob string, visit redisconn.Visitor) error

// NewScanSource yields the keys of one or more caches that a scan of Redis finds.
func NewScanSource(scan Scanner, caches ...*catalog.Cache) Source {
	return func(ctx context.Context, yield func(Page) error) error {
		var found []string
		flush := func() error {
			for _, page := range GroupByCache(caches, found) {
				if err := yield(page); err != nil {
					return err
				}
			}
			found = found[:0]
			return nil
		}
		err := scan(ctx, BuildGlob(caches), func(keys []string) error {
			found = append(found, keys...)
			if len(found) < batchesPerPage*redisconn.ScanCount {
				return nil
			}
			return flush()
		})
		if err != nil {
			return err
		}
		return flush()
	}
}

// NewCachedSource yields the keys of a cache that Redis now holds.
func (r *Runner) NewCachedSource(cache *catalog.Cache) Source {
	if HasHashedKeys(cache.Cache) {
		return FilterSource(r.NewListSource(cache, config.Warm{}, ""), r.Store.Keys.CheckCached)
	}
	return NewScanSource(r.Store.Keys.Scan, cache)
}

// FilterSource yields the keys of source for which keep returns true.
func FilterSource(source Source, keep func(ctx context.Context, keys []string) ([]bool, error)) Source {
	return func(ctx context.Context, yield func(Page) error) error {
		return source(ctx, func(page Page) error {
			answers, err := keep(ctx, fill.CollectKeys(page.Refs))
			if err != nil {
				return err
			}
			page.Refs, _ = fill.PartitionRefs(page.Refs, answers)
			return yield(page)
		})
	}
}
