package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/freshet-cache/freshet/internal/budget"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/loader"
)

// leaseRenewalThreshold is how long a job may wait for loadSemaphore before it must renew its lease, which has to
// outlast the load.
const leaseRenewalThreshold = 250 * time.Millisecond

// loadJob executes a batch of in-flight loads. It is a copy of the request that started it, because it can
// outlive that request.
type loadJob struct {
	request // options.Memory is the job's own account
	// requestMemory is the account of the request that started the job.
	requestMemory *budget.Account
}

// runLoads completes every one of loads, with a value or an error.
func (j *loadJob) runLoads(ctx context.Context, loads []*inflightLoad) {
	var leasable, unleasable []*inflightLoad
	for _, load := range loads {
		if load.usesRedis && j.redisErr == nil {
			leasable = append(leasable, load)
		} else {
			unleasable = append(unleasable, load)
		}
	}
	j.loadUnleased(ctx, unleasable)

	// The timeout allows one abandoned lease to expire, and the next lease holder to queue and load.
	timeout := 3 * (j.cache.Client.Config.MySQL.QueryTimeout + time.Second)
	retryBackoff := backoff.ExponentialBackOff{InitialInterval: time.Millisecond, Multiplier: 1.3, MaxInterval: 20 * time.Millisecond}
	startedAt := readClock()
	for pending := j.claimAndLoad(ctx, j.applyBloomFilter(ctx, leasable)); len(pending) > 0; pending = j.claimAndLoad(ctx, pending) {
		if readClock()-startedAt > timeout || !idle.Sleep(ctx, retryBackoff.NextBackOff()) {
			j.failLoads(pending, fmt.Errorf("timed out after %v waiting for another process's lease on key %q", timeout, pending[0].Key))
			return
		}
	}
}

// applyBloomFilter completes the loads whose rows the Bloom filter reports as absent, and returns the
// rest.
func (j *loadJob) applyBloomFilter(ctx context.Context, loads []*inflightLoad) (rest []*inflightLoad) {
	if !j.cache.Settings.Bloom || j.bindErr != nil {
		return loads
	}
	j.cache.refreshHeartbeat()
	requestedAt := readClock()
	if !j.cache.isCoveredByHeartbeat(requestedAt) || requestedAt-monotonicTime(j.cache.redisWatermark.Load()) > maxBloomLag {
		return loads
	}
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	isAbsent, err := j.cache.Client.Store.Keys.Bloom(j.cache.Settings.Name).CheckAbsent(ctx, fill.CollectKeys(collectRefs(loads)))
	if err != nil || !j.cache.isCoveredByHeartbeat(requestedAt) {
		return loads
	}
	for i, load := range loads {
		if isAbsent[i] && load.isStorable {
			j.completeLoad(load, outcome{source: fromBloomFilter, currentAt: requestedAt})
		} else {
			rest = append(rest, load)
		}
	}
	return rest
}

// claimAndLoad requests leases and loads the keys for which they are granted. It returns the loads that
// must be retried.
func (j *loadJob) claimAndLoad(ctx context.Context, loads []*inflightLoad) (pending []*inflightLoad) {
	if len(loads) == 0 {
		return nil
	}
	j.cache.refreshHeartbeat()
	if j.cache.getConflict() != nil {
		j.loadUnleased(ctx, loads)
		return nil
	}
	filler, requestedAt := j.cache.newFiller(), readClock()
	criteria := cachestore.ClaimCriteria{Hash: j.cache.Settings.Store == config.Hash, MaxAge: filler.RecentTTL, Corrupt: j.options.Corrupt}
	claimCtx, cancel := context.WithTimeout(ctx, redisTimeout)
	lease, claims, err := filler.Claim(claimCtx, criteria, collectRefs(loads))
	cancel()
	if err != nil {
		j.redisErr = err
		j.cache.recordRedisError(err)
		j.loadUnleased(ctx, loads)
		return nil
	}
	var granted, cached []*inflightLoad
	for i, load := range loads {
		switch claims[i] {
		case cachestore.Granted:
			load.signalLoading(false)
			granted = append(granted, load)
		case cachestore.Busy:
			load.signalLoading(true)
			pending = append(pending, load)
		case cachestore.Cached:
			cached = append(cached, load)
		case cachestore.NoSuchRow:
			if criteria.MaxAge > 0 || j.cache.isCoveredByHeartbeat(requestedAt) {
				j.completeLoad(load, outcome{source: fromMissingMarker, currentAt: requestedAt})
			} else { // the claim was the first command to reach a replacement server
				pending = append(pending, load)
			}
		}
	}
	j.options.Corrupt = false
	pending = append(pending, j.readFilledKeys(ctx, cached, criteria)...)
	j.loadLeased(ctx, filler, lease, criteria, granted)
	return pending
}

// readFilledKeys completes loads with the values that other processes have stored. It returns the loads
// whose values have since been evicted or are corrupt.
func (j *loadJob) readFilledKeys(ctx context.Context, loads []*inflightLoad, criteria cachestore.ClaimCriteria) (pending []*inflightLoad) {
	if len(loads) == 0 {
		return nil
	}
	requestedAt, reads := readClock(), make([]cachestore.ReadRequest, len(loads))
	for i, load := range loads {
		reads[i] = cachestore.ReadRequest{Key: load.Key, Hash: criteria.Hash, WithMarker: criteria.MaxAge > 0}
	}
	for i, reply := range j.readWithinBudget(ctx, reads) {
		if j.cache.isFresh(reads[i], reply, requestedAt) {
			if result := j.decodeResult(j.bound, reply.Text, reply.Fields); result.Found {
				j.completeLoad(loads[i], outcome{result: result, currentAt: requestedAt})
				continue
			}
			j.options.Corrupt = j.options.Corrupt || j.budgetErr == nil
		}
		j.options.Corrupt = j.options.Corrupt || reply.Err != nil
		pending = append(pending, loads[i])
	}
	if j.budgetErr != nil {
		j.failLoads(pending, j.budgetErr)
		return nil
	}
	return pending
}

func (j *loadJob) loadLeased(ctx context.Context, filler fill.Filler, lease cachestore.Lease, criteria cachestore.ClaimCriteria, loads []*inflightLoad) {
	if len(loads) == 0 {
		return
	}
	var (
		values              []loader.Value
		filled              fill.Outcome
		storeErr            error
		startedAt, loadedAt monotonicTime
	)
	queuedAt := readClock()
	err := j.cache.runGuardedLoad(ctx, func() (err error) {
		if readClock()-queuedAt > leaseRenewalThreshold {
			renewCtx, cancel := context.WithTimeout(ctx, redisTimeout)
			lease = filler.Renew(renewCtx, lease, criteria, collectRefs(loads))
			cancel()
		}
		startedAt = readClock()
		values, filled, err = filler.Complete(ctx, j.bound, lease, collectRefs(loads), func(ctx context.Context, refs []catalog.Ref) ([]loader.Value, error) {
			defer func() { loadedAt = readClock() }()
			return j.loadValues(ctx, refs)
		})
		if values != nil {
			storeErr, err = err, nil
		}
		return err
	})
	if err != nil {
		if startedAt == 0 {
			filler.Release(ctx, lease, collectRefs(loads))
		}
		j.handleLoadError(ctx, loads, err)
		return
	}
	if storeErr != nil {
		j.cache.recordRedisError(storeErr)
	}
	revoked := make(map[string]bool, len(filled.Revoked))
	for _, ref := range filled.Revoked {
		revoked[ref.Key] = true
	}
	for i, load := range loads {
		o := outcome{currentAt: startedAt}
		if storeErr == nil && !revoked[load.Key] && values[i].Storable && j.cache.Settings.WriteBack == nil {
			// The value is current until the end of the load, because a change would have revoked the
			// lease. The worker may be down, however, so max_staleness caps that time.
			o.currentAt = min(loadedAt, startedAt+j.cache.Client.Config.MaxStaleness)
		}
		o.result, o.err = j.cache.buildResult(j.bound, values[i])
		j.completeLoad(load, o)
	}
}

func (j *loadJob) loadUnleased(ctx context.Context, loads []*inflightLoad) {
	if len(loads) == 0 {
		return
	}
	var values []loader.Value
	var startedAt monotonicTime
	stale := j.cache.Settings.WriteBack != nil && j.redisErr != nil
	err := j.cache.runGuardedLoad(ctx, func() (err error) {
		startedAt = readClock()
		if j.cache.Settings.WriteBack != nil && !stale {
			values, err = j.cache.newFiller().LoadCurrent(ctx, j.bound, collectRefs(loads), j.loadValues)
		} else {
			values, err = j.loadValues(ctx, collectRefs(loads))
		}
		return err
	})
	if err != nil {
		j.handleLoadError(ctx, loads, err)
		return
	}
	for i, load := range loads {
		o := outcome{currentAt: startedAt} // without a lease, a change during the load is undetectable
		o.result, o.err = j.cache.buildResult(j.bound, values[i])
		o.result.Stale = stale && o.result.Found
		j.completeLoad(load, o)
	}
}

// handleLoadError fails loads, or retries each half of them if their total size was too large.
func (j *loadJob) handleLoadError(ctx context.Context, loads []*inflightLoad, err error) {
	if half := len(loads) / 2; half > 0 && errors.Is(err, loader.ErrTooLarge) {
		j.runLoads(ctx, loads[:half])
		j.runLoads(ctx, loads[half:])
		return
	}
	j.failLoads(loads, err)
}

func (j *loadJob) failLoads(loads []*inflightLoad, err error) {
	if !errors.Is(err, ErrClosed) && !errors.Is(err, loader.ErrTooLarge) && !isBudgetError(err) {
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	for _, load := range loads {
		j.completeLoad(load, outcome{err: err})
	}
}

func collectRefs(loads []*inflightLoad) []catalog.Ref {
	refs := make([]catalog.Ref, len(loads))
	for i, load := range loads {
		refs[i] = load.Ref
	}
	return refs
}
