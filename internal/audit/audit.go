package audit

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

// Options configure one audit.
type Options struct {
	Caches []*catalog.Cache
	// Sample, unless zero, is how many keys of each cache to pick at random.
	Sample int
	Repair bool
	// OnFinding receives each stale key, and OnProgress the number of keys checked so far. The calls are never
	// concurrent.
	OnFinding  func(Finding)
	OnProgress func(checked int64)
}

// CacheCounts holds the audit's results for one cache.
type CacheCounts struct {
	Cache    string `json:"cache"`
	Checked  int64  `json:"checked"`
	Stale    int64  `json:"stale"`
	Repaired int64  `json:"repaired"`
	// NotComparable says why the cache is left out.
	NotComparable string `json:"not_comparable,omitempty"`
}

func (c *CacheCounts) add(finding Finding) {
	c.Stale++
	if finding.Repaired {
		c.Repaired++
	}
}

// explainNotComparable returns the reason that the keys of cache cannot be compared with MySQL, or "" if they can.
func explainNotComparable(cache *catalog.Cache) string {
	switch {
	case cache.Store == "":
		return "the application owns its values"
	case len(cache.Deps) == 0:
		return "it follows only its schedule, so it is meant to lag"
	case cache.Err != nil:
		return cache.Err.Error()
	case bulk.HasHashedKeys(cache.Cache) && cache.Query != "" && cache.Warm == nil:
		return "md5 or sha1 hides its keys' values, and it has no `warm` to list them"
	}
	return ""
}

// buildSelection returns the selection that lists the keys of cache from MySQL, without a rate limit.
func buildSelection(cache *catalog.Cache) config.Warm {
	if cache.Query == "" {
		return config.Warm{}
	}
	selection := *cache.Warm
	selection.Rate = 0
	return selection
}

// Run audits caches, and returns a count for each.
func Run(ctx context.Context, runner *bulk.Runner, opts Options) ([]CacheCounts, error) {
	counts, countIndexes := make([]CacheCounts, len(opts.Caches)), map[string]int{}
	var comparable []*catalog.Cache
	for i, cache := range opts.Caches {
		counts[i] = (CacheCounts{Cache: cache.Name, NotComparable: explainNotComparable(cache)})
		if counts[i].NotComparable == "" {
			comparable, countIndexes[cache.Name] = append(comparable, cache), i
		}
	}
	var (
		mu       sync.Mutex
		checked  int64
		reported = map[string]bool{} // SCAN can return a key twice
	)
	walk := func(source bulk.Source, check func(context.Context, *bulk.Runner, bulk.Page, bool) (pageResult, error)) error {
		if opts.Sample > 0 {
			source = newSampleSource(source, opts.Sample)
		}
		return runner.Walk(ctx, source, func(ctx context.Context, page bulk.Page) error {
			found, err := check(ctx, runner, page, opts.Repair)
			mu.Lock()
			defer mu.Unlock()
			count := &counts[countIndexes[page.Cache.Name]]
			count.Checked, checked = count.Checked+found.checked, checked+found.checked
			for _, finding := range found.stale {
				if !reported[finding.Key] {
					reported[finding.Key] = true
					count.add(finding)
					opts.OnFinding(finding)
				}
			}
			opts.OnProgress(checked)
			return err
		}, nil)
	}
	if err := walk(newAllKeysSource(runner, comparable), checkPage); err != nil {
		return counts, err
	}
	return counts, walk(newAllRowsSource(runner, selectFiltered(comparable)), checkFilter)
}

// newAllKeysSource scans Redis once for all the caches whose keys can be parsed, and lists the keys of the other
// caches from MySQL.
func newAllKeysSource(runner *bulk.Runner, caches []*catalog.Cache) bulk.Source {
	return func(ctx context.Context, yield func(bulk.Page) error) error {
		parsable, hashed := partitionByHashedKeys(caches)
		for _, cache := range hashed {
			if err := bulk.FilterSource(runner.NewListSource(cache, buildSelection(cache), ""), runner.Store.Keys.CheckKeyOrLease)(ctx, yield); err != nil {
				return err
			}
		}
		if len(parsable) == 0 {
			return nil
		}
		return bulk.NewScanSource(runner.Store.Keys.ScanWithMarkers, parsable...)(ctx, yield)
	}
}

func partitionByHashedKeys(caches []*catalog.Cache) (parsable, hashed []*catalog.Cache) {
	for _, cache := range caches {
		if bulk.HasHashedKeys(cache.Cache) {
			hashed = append(hashed, cache)
		} else {
			parsable = append(parsable, cache)
		}
	}
	return parsable, hashed
}

// newSampleSource yields a uniform random sample of sampleSize keys of each cache, by reservoir sampling.
func newSampleSource(source bulk.Source, sampleSize int) bulk.Source {
	return func(ctx context.Context, yield func(bulk.Page) error) error {
		samples, seen := map[string]bulk.Page{}, map[string]int{}
		err := source(ctx, func(page bulk.Page) error {
			name := page.Cache.Name
			kept := samples[name].Refs
			for _, ref := range page.Refs {
				ref.Values = slices.Clone(ref.Values) // otherwise the ref would keep its whole page in memory
				seen[name]++
				if len(kept) < sampleSize {
					kept = append(kept, ref)
				} else if i := rand.IntN(seen[name]); i < sampleSize { //nolint:gosec // a sample; no secret
					kept[i] = ref
				}
			}
			samples[name] = bulk.Page{Cache: page.Cache, Refs: kept}
			return nil
		})
		for _, sample := range samples {
			for refs := range slices.Chunk(catalog.DeduplicateRefs(sample.Refs), redisconn.ScanCount) {
				if err == nil {
					err = yield(bulk.Page{Cache: sample.Cache, Refs: refs})
				}
			}
		}
		return err
	}
}

// EstimateKeyCount returns roughly how many keys an audit will check, for a progress bar.
func EstimateKeyCount(ctx context.Context, runner *bulk.Runner, opts Options) int64 {
	keys := runner.Store.Keys.CountKeys(ctx)
	if opts.Sample > 0 {
		return min(keys, int64(opts.Sample)*int64(len(opts.Caches)))
	}
	return keys
}
