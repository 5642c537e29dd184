package audit

import (
	"context"
	"fmt"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/fill"
)

const deniedByFilter = "the Bloom filter denies it, but its row exists"

// checkFilter finds the rows of page that the cache's Bloom filter wrongly denies, as after an insert that
// bypassed the binlog. Such a row has no key in Redis for checkPage to find.
//
// The repair drops the filter, and the leader rebuilds it. The rebuild also adds any other unlogged rows and their
// collation variants.
func checkFilter(ctx context.Context, runner *bulk.Runner, page bulk.Page, repair bool) (pageResult, error) {
	c := checker{Runner: runner, cache: page.Cache}
	denied, err := c.selectDenied(ctx, page.Refs)
	if err != nil || len(denied) == 0 {
		return pageResult{}, err
	}
	if err := c.waitUntilApplied(ctx); err != nil { // a logged insert may not be applied yet
		return pageResult{}, err
	}
	if denied, err = c.selectDenied(ctx, denied); err != nil {
		return pageResult{}, err
	}
	_, err = c.ForEachBatch(ctx, c.cache, denied, func(batch []catalog.Ref) error {
		values, err := c.LoadValues(ctx, c.cache, batch)
		if err != nil {
			return err
		}
		for i, value := range values {
			if value.Found { // else it was deleted since the listing
				c.stale = append(c.stale, Finding{Cache: c.cache.Name, Key: batch[i].Key, Problem: deniedByFilter, Repaired: repair})
			}
		}
		return nil
	})
	if err == nil && repair && len(c.stale) > 0 {
		err = c.Store.Keys.Bloom(c.cache.Name).Drop(ctx)
	}
	if err != nil {
		return pageResult{}, fmt.Errorf("auditing the Bloom filter of %s: %w", c.cache.Name, err)
	}
	c.checked = int64(len(c.stale))
	return c.pageResult, nil
}

func (c *checker) selectDenied(ctx context.Context, refs []catalog.Ref) ([]catalog.Ref, error) {
	answers, err := c.Store.Keys.Bloom(c.cache.Name).CheckAbsent(ctx, fill.CollectKeys(refs))
	if err != nil {
		return nil, fmt.Errorf("reading the Bloom filter of %s: %w", c.cache.Name, err)
	}
	denied, _ := fill.PartitionRefs(refs, answers)
	return denied, nil
}

func selectFiltered(caches []*catalog.Cache) (filtered []*catalog.Cache) {
	for _, cache := range caches {
		if cache.Bloom && explainNotComparable(cache) == "" {
			filtered = append(filtered, cache)
		}
	}
	return filtered
}

// newAllRowsSource lists the keys of every row of each cache's table.
func newAllRowsSource(runner *bulk.Runner, caches []*catalog.Cache) bulk.Source {
	return func(ctx context.Context, yield func(bulk.Page) error) error {
		for _, cache := range caches {
			if err := runner.NewListSource(cache, buildSelection(cache), "")(ctx, yield); err != nil {
				return err
			}
		}
		return nil
	}
}
