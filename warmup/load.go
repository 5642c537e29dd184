package warmup

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
)

// Progress counts the keys that a warm-up has processed.
type Progress struct {
	bulk.Counts
	// Estimate is roughly how many keys there are in all, or 0 if that is unknown.
	Estimate int64 `json:"estimate"`
}

// Load loads the uncached keys of the cache's warm set once. It resumes an unfinished warm-up from any process,
// and calls report after each page.
func Load(ctx context.Context, runner *bulk.Runner, cache *catalog.Cache, report func(Progress)) error {
	return loadWarmSet(ctx, runner, cache, report, func(context.Context) error { return nil })
}

// loadWarmSet is Load with a hook, beforePage, that is called before each page.
func loadWarmSet(ctx context.Context, runner *bulk.Runner, cache *catalog.Cache, report func(Progress), beforePage func(context.Context) error) error {
	selection, ok := bulk.GetWarmSet(cache.Cache)
	if !ok {
		return cache.Locate().Errorf("cache %s has nothing to warm; give it `warm` or `on_change: mirror`", cache.Name)
	}
	jobStates, err := runner.Store.State.ReadJobStates(ctx, jobName, []string{cache.Name})
	if err != nil {
		return fmt.Errorf("reading the warm-up's progress from Redis: %w", err)
	}
	settings := hashSettings(cache.Cache)
	record, ok := decodeProgress(jobStates[0].Bookmark, settings)
	current := ok && record.Generation == jobStates[0].Generation
	// A repeated warm-up saves no intermediate progress, which would make the cache appear cold to new workers.
	isRepeat := current && !record.Finished.IsZero()
	if !current || isRepeat {
		record = progressRecord{Format: progressFormat, Generation: jobStates[0].Generation, Settings: settings}
	}

	var mu sync.Mutex
	progress := Progress{Counts: record.Counts, Estimate: runner.EstimateKeyCount(ctx, cache, selection)}
	report(progress)
	pageCounts := map[string]bulk.Counts{} // the counts of pages past the saved cursor, keyed by Page.Next
	visit := func(ctx context.Context, page bulk.Page) error {
		if err := beforePage(ctx); err != nil {
			return err
		}
		counts, err := runner.FillPage(ctx, cachestore.IfAbsent, page)
		mu.Lock()
		defer mu.Unlock()
		pageCounts[page.Next] = counts
		progress.Add(counts)
		report(progress)
		return err
	}
	saveProgress := func(page bulk.Page) {
		mu.Lock()
		record.Add(pageCounts[page.Next])
		delete(pageCounts, page.Next)
		mu.Unlock()
		record.Cursor = page.Next
		if record.Cursor != "" && !isRepeat {
			_ = runner.Store.State.SetBookmark(ctx, jobName+":"+cache.Name, encodeJSON(record)) // a failed save only repeats work
		}
	}
	if err := runner.Walk(ctx, runner.NewListSource(cache, selection, record.Cursor), visit, saveProgress); err != nil {
		return err
	}
	record.Finished = time.Now()
	return runner.Store.State.SetBookmark(ctx, jobName+":"+cache.Name, encodeJSON(record))
}
