package bulk

import (
	"context"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/loader"
)

// ForEachBatch splits refs into batches sized for the cache, and calls process for each while holding one of the
// Runner's connections. It returns the refs that are too large to load.
func (r *Runner) ForEachBatch(ctx context.Context, cache *catalog.Cache, refs []catalog.Ref, process func([]catalog.Ref) error) (tooLarge []catalog.Ref, err error) {
	return r.batchSizers[cache.Index].ForEachBatch(cache, refs, func(batch []catalog.Ref) error {
		return r.withConnection(ctx, func() error { return process(batch) })
	})
}

// LoadValues returns the values that a fill would store for batch, which must come from ForEachBatch.
func (r *Runner) LoadValues(ctx context.Context, cache *catalog.Cache, batch []catalog.Ref) ([]loader.Value, error) {
	return r.batchSizers[cache.Index].MeasureLoad(ctx, cache, len(batch), func(ctx context.Context) ([]loader.Value, error) {
		return r.filler.LoadCurrent(ctx, cache, batch, loader.New(cache).Load)
	})
}
