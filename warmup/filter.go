package warmup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/idle"
)

const (
	// minFilterCapacity avoids a rebuild each time a small table doubles in size.
	minFilterCapacity = 10_000
	// filterPollInterval can be long, since a missing filter only sends more misses to MySQL.
	filterPollInterval = time.Second
	// unknownVariantsRetryDelay is the delay before another build after errUnknownVariants.
	unknownVariantsRetryDelay = 10 * time.Minute
)

// FilterStatus describes one cache's Bloom filter.
type FilterStatus struct {
	Cache    string `json:"cache"`
	State    string `json:"state"` // waiting, loading, retrying or done
	Keys     int64  `json:"keys"`
	Capacity int64  `json:"capacity"`
	Problem  string `json:"problem,omitempty"`
}

// FilterBuilder builds the Bloom filter of each cache that has `bloom`. The invalidator adds the rows that are
// inserted after a build has begun.
type FilterBuilder struct {
	runner    *bulk.Runner
	isSettled func(cache string) bool
	log       *slog.Logger

	mu       sync.Mutex
	statuses []FilterStatus
}

// NewFilterBuilder returns a builder that starts a build only when isSettled reports that the cache has no pending
// sweep.
func NewFilterBuilder(runner *bulk.Runner, isSettled func(cache string) bool, log *slog.Logger) *FilterBuilder {
	f := &FilterBuilder{runner: runner, isSettled: isSettled, log: log}
	for _, cache := range runner.Config.Caches {
		if cache.Bloom {
			f.statuses = append(f.statuses, FilterStatus{Cache: cache.Name, State: stateWaiting})
		}
	}
	return f
}

// Status returns the last observed status of each filter.
func (f *FilterBuilder) Status() []FilterStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.statuses)
}

// Run builds each filter that is missing, unfinished or over capacity, until ctx is cancelled. Only the leader
// calls it.
func (f *FilterBuilder) Run(ctx context.Context) error {
	var group sync.WaitGroup
	defer group.Wait()
	for i, status := range f.Status() {
		group.Go(func() {
			f.maintainFilter(ctx, status.Cache, func(status FilterStatus) {
				f.mu.Lock()
				defer f.mu.Unlock()
				f.statuses[i] = status
			})
		})
	}
	// A disabled filter receives no inserts. Drop it, so that it cannot deny new rows if it is enabled again.
	for _, cache := range f.runner.Config.Caches {
		if !cache.Bloom && cache.Table != "" {
			drop := func() (any, error) { return nil, f.runner.Store.Keys.Bloom(cache.Name).Drop(ctx) }
			_, _ = backoff.Retry(ctx, drop, backoff.WithBackOff(bulk.NewBackoff()), backoff.WithMaxElapsedTime(0)) // until ctx ends
		}
	}
	return nil
}

func (f *FilterBuilder) maintainFilter(ctx context.Context, name string, report func(FilterStatus)) {
	retries := bulk.NewBackoff()
	for delay := time.Duration(0); idle.Sleep(ctx, delay); {
		state, err := f.runner.Store.Keys.Bloom(name).ReadState(ctx)
		status := FilterStatus{Cache: name, State: stateDone, Keys: state.Keys, Capacity: state.Capacity}
		delay = pollInterval
		switch {
		case err != nil: // the invalidator logs outages
			continue
		case state.Ready && (state.Keys <= state.Capacity || state.Capacity == cachestore.MaxBloomCapacity):
			delay = filterPollInterval
			retries.Reset()
		case !f.isSettled(name):
			status.State = stateWaiting
		default:
			status.State = stateLoading
			report(status)
			if err = f.buildFilter(ctx, f.runner.Catalog.Cache(name), state); err == nil || ctx.Err() != nil {
				delay = 0
				continue
			}
			delay = retries.NextBackOff()
			if errors.Is(err, errUnknownVariants) {
				delay = unknownVariantsRetryDelay
			}
			status.State, status.Problem = stateRetrying, err.Error()
			f.log.Warn("the Bloom filter could not be built, and denies nothing until it is", "cache", name, "cause", err)
		}
		report(status)
	}
}

// buildFilter creates the filter before it lists the rows. Each row is therefore either listed, or inserted later
// and added by the invalidator.
func (f *FilterBuilder) buildFilter(ctx context.Context, cache *catalog.Cache, old cachestore.BloomState) error {
	if cache.Err != nil {
		return cache.Err
	}
	rows := f.runner.EstimateKeyCount(ctx, cache, config.Warm{})
	// An overfull filter undercounts its keys, and the estimate may be out of date.
	if old.Keys > old.Capacity {
		rows = max(rows, old.Keys)
	}
	filter := f.runner.Store.Keys.Bloom(cache.Name)
	build, err := filter.StartBuild(ctx, max(2*rows, minFilterCapacity))
	if err != nil {
		return fmt.Errorf("allocating the filter in Redis: %w", err)
	}
	var receipts atomic.Uint32
	expander := newVariantExpander(f.runner.Catalog, cache)
	err = f.runner.Walk(ctx, f.runner.NewListSource(cache, config.Warm{}, ""), func(ctx context.Context, page bulk.Page) error {
		keys, err := expander.listKeys(page.Refs)
		if err != nil {
			return err
		}
		receipt, err := filter.AddToBuild(ctx, keys)
		receipts.Add(receipt)
		return err
	}, nil)
	if err != nil {
		return err
	}
	finished, err := filter.FinishBuild(ctx, build+receipts.Load())
	if err == nil && !finished {
		return errors.New("it was dropped, or Redis lost part of it, during the build")
	}
	return err
}
