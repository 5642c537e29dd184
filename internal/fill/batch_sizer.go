package fill

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/loader"
)

const (
	// targetBatchBytes is the intended size of one load's result.
	targetBatchBytes = 1 << 20
	// maxBatchBytes aborts a multi-key load whose rows are much larger than the previous ones.
	maxBatchBytes   = 4 << 20
	maxGrowthFactor = 8
	// maxSparseFactor limits how much a table's batch is enlarged, to save round trips, when only some of
	// its keys are leased and loaded.
	maxSparseFactor = 4
)

// MaxBatchSize returns the maximum number of keys to load at once. A table's rows are loaded by one
// statement, but a query runs once per key, all within the lease TTL.
func MaxBatchSize(cache *catalog.Cache) int {
	if cache.Query != "" {
		return 16
	}
	return 1024
}

// BatchSizer adapts one cache's batch size to the size of its recent loads, which bounds their memory.
type BatchSizer struct{ batchSize atomic.Int64 } // zero before the first load

func (s *BatchSizer) getSize(cache *catalog.Cache) int {
	if keyCount := s.batchSize.Load(); keyCount > 0 {
		return int(keyCount)
	}
	if cache.Query != "" { // a query may be slow
		return 1
	}
	return MaxBatchSize(cache)
}

// GetChunkSize returns how many keys to pass to one ForEachBatch call.
func (s *BatchSizer) GetChunkSize(cache *catalog.Cache) int {
	return max(s.getSize(cache), MaxBatchSize(cache))
}

// ForEachBatch calls process for each batch of refs. It splits a batch that fails with loader.ErrTooLarge,
// and returns the keys that are too large individually.
func (s *BatchSizer) ForEachBatch(cache *catalog.Cache, refs []catalog.Ref, process func([]catalog.Ref) error) (tooLarge []catalog.Ref, err error) {
	for len(refs) > 0 {
		batch := refs[:min(s.getSize(cache), len(refs))]
		switch err := process(batch); {
		case err == nil:
		case !errors.Is(err, loader.ErrTooLarge):
			return nil, err
		case len(batch) == 1:
			tooLarge = append(tooLarge, batch[0])
		default:
			continue
		}
		refs = refs[len(batch):]
	}
	return tooLarge, nil
}

// MeasureLoad calls load for a batch of keyCount keys with a byte limit, and sets the next batch size from
// the result.
func (s *BatchSizer) MeasureLoad(ctx context.Context, cache *catalog.Cache, keyCount int, load func(context.Context) ([]loader.Value, error)) ([]loader.Value, error) {
	if keyCount > 1 {
		ctx = loader.WithByteLimit(ctx, maxBatchBytes)
	}
	values, err := load(ctx)
	if errors.Is(err, loader.ErrTooLarge) {
		s.setSize(1) // the next load measures a single row
		return values, err
	}
	if err != nil {
		s.halveSize(cache, keyCount)
		return values, err
	}
	bytes := 1
	for _, value := range values {
		bytes += len(value.Data)
		for _, field := range value.Fields {
			bytes += len(field) + 16 // with its string header
		}
	}
	loaded := max(len(values), 1)
	next := min(targetBatchBytes*loaded/bytes, MaxBatchSize(cache))
	if cache.Query == "" {
		next *= min(keyCount/loaded, maxSparseFactor)
	}
	s.setSize(min(next, maxGrowthFactor*s.getSize(cache)))
	return values, nil
}

// halveSize halves the batch size after a load of keyCount keys that may have been too slow.
func (s *BatchSizer) halveSize(cache *catalog.Cache, keyCount int) {
	s.setSize(min(keyCount/2, s.getSize(cache)))
}

func (s *BatchSizer) setSize(keyCount int) { s.batchSize.Store(int64(max(keyCount, 1))) }
