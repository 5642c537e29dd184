package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/fill"
)

// inflightLoad is this process's single attempt to get a missed key. Every caller that misses the key
// meanwhile waits for it. It uses no caller's cancellation, so one caller cannot fail the others.
type inflightLoad struct {
	target
	id string

	// loading is closed once the key is known to need a load. isLeasedElsewhere then tells whether another
	// process holds the lease.
	loading           chan struct{}
	isLoadingClosed   bool
	isLeasedElsewhere bool

	done chan struct{} // closed once outcome is set
	outcome
}

type outcome struct {
	result Result
	err    error
	source source
	// currentAt is a time at which result was still current. A caller that started later may know of a
	// change that result lacks.
	currentAt monotonicTime
}

// source is where an outcome came from.
type source uint8

const (
	fromLoad source = iota
	fromMissingMarker
	fromBloomFilter
)

// waiter links the requested key at resultIndex to the in-flight load that supplies its value.
type waiter struct {
	*inflightLoad
	resultIndex int  // an index into the caller's targets and results
	isInitiator bool // this caller started the load
}

// loadMisses returns the values of targets, which were not found in Redis. If a joined load panicked, or
// is older than this request, it loads that key again.
func (r *request) loadMisses(ctx context.Context, targets []target) ([]Result, error) {
	results, indexes := make([]Result, len(targets)), make([]int, len(targets))
	for i := range indexes {
		indexes[i] = i
	}
	var failed []waiter
	for len(indexes) > 0 {
		if err := cmp.Or(r.budgetErr, getContextError(ctx)); err != nil {
			return nil, err
		}
		waiters := r.joinOrStartLoads(ctx, targets, indexes)
		if r.options.AllowStale && r.cache.Settings.StaleTTL > 0 {
			waiters = r.serveStaleWhileLoading(ctx, waiters, results)
		}
		indexes = indexes[:0]
		for _, w := range waiters {
			select {
			case <-w.done:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			loaderPanic, panicked := errors.AsType[*LoaderPanic](w.err)
			switch {
			case panicked && w.isInitiator:
				return nil, loaderPanic
			case panicked, w.err == nil && !w.isInitiator && w.currentAt <= r.startedAt:
				indexes = append(indexes, w.resultIndex)
			case w.err != nil:
				failed = append(failed, w)
			case w.result.Stale && !r.options.AllowStale:
				return nil, fmt.Errorf("%w: Redis is down, and may hold writes to %s that MySQL lacks", ErrUnavailable, r.cache.Settings.Name)
			default:
				results[w.resultIndex] = w.result
				r.cache.counts.recordOutcome(w.outcome)
			}
		}
	}
	return results, r.serveStaleOnError(ctx, failed, results)
}

// joinOrStartLoads returns a waiter for the target at each of indexes, and starts the loads that are not
// already in flight.
func (r *request) joinOrStartLoads(ctx context.Context, targets []target, indexes []int) []waiter {
	waiters, started := make([]waiter, len(indexes)), make([]*inflightLoad, 0, len(indexes))
	isInitiated := map[*inflightLoad]bool{} // targets may contain duplicates
	r.cache.mu.Lock()
	for i, index := range indexes {
		id := targets[index].getLoadID()
		load, joined := r.cache.inflightLoads[id]
		if !joined {
			load = &inflightLoad{target: targets[index], id: id, loading: make(chan struct{}), done: make(chan struct{})}
			r.cache.inflightLoads[id], started, isInitiated[load] = load, append(started, load), true
		}
		waiters[i] = waiter{load, index, isInitiated[load]}
	}
	r.cache.mu.Unlock()
	for loads := range slices.Chunk(started, fill.MaxBatchSize(r.bound)) {
		j := &loadJob{request: *r, requestMemory: r.options.Memory}
		j.options.Memory = r.options.Memory.Fork()
		if !r.cache.Client.startDetachedTask(ctx, func(ctx context.Context) {
			defer j.options.Memory.Close()
			j.runLoads(ctx, loads)
		}) {
			j.failLoads(loads, ErrClosed)
		}
	}
	return waiters
}

// completeLoad sets the outcome of load and wakes its waiters.
func (c *Cache) completeLoad(load *inflightLoad, o outcome) {
	c.mu.Lock()
	if c.inflightLoads[load.id] == load {
		delete(c.inflightLoads, load.id)
	}
	c.mu.Unlock()
	load.outcome = o
	close(load.done)
}

func (load *inflightLoad) signalLoading(isLeasedElsewhere bool) {
	if !load.isLoadingClosed {
		load.isLoadingClosed, load.isLeasedElsewhere = true, isLeasedElsewhere
		close(load.loading)
	}
}

// serveStaleWhileLoading writes stale copies to results for the keys that another caller is loading, and
// returns the remaining waiters.
func (r *request) serveStaleWhileLoading(ctx context.Context, waiters []waiter, results []Result) []waiter {
	var waiting, others []waiter
	for _, w := range waiters {
		select {
		case <-w.loading:
			if !w.isInitiator || w.isLeasedElsewhere {
				waiting = append(waiting, w)
				continue
			}
		case <-w.done:
		case <-ctx.Done():
		}
		others = append(others, w)
	}
	return append(others, r.readStaleCopies(ctx, waiting, results)...)
}

// serveStaleOnError writes a stale copy or the fallback to results for each failed waiter. It returns the
// load error of the first waiter that has neither.
func (r *request) serveStaleOnError(ctx context.Context, failed []waiter, results []Result) error {
	if r.options.AllowStale && r.cache.Settings.StaleTTL > 0 && r.redisErr == nil {
		failed = r.readStaleCopies(ctx, failed, results)
	}
	for _, w := range failed {
		r.cache.counts.misses.Add(1)
		if !r.options.AllowStale || r.cache.Settings.Fallback == "" || !errors.Is(w.err, ErrUnavailable) {
			return w.err
		}
		results[w.resultIndex] = Result{Text: r.cache.Settings.Fallback, Found: true, Stale: true}
		r.cache.counts.stale.Add(1)
	}
	return nil
}

// readStaleCopies reads stale copies into results, and returns the waiters that have none.
func (r *request) readStaleCopies(ctx context.Context, waiters []waiter, results []Result) (unserved []waiter) {
	var reads []cachestore.ReadRequest
	var requested []waiter
	for _, w := range waiters {
		if w.usesRedis {
			reads, requested = append(reads, cachestore.ReadRequest{Key: w.Key, Hash: r.cache.Settings.Store == config.Hash, StaleCopy: true}), append(requested, w)
		} else {
			unserved = append(unserved, w)
		}
	}
	for i, reply := range r.readWithinBudget(ctx, reads) {
		var result Result
		if reply.Found {
			result = r.decodeResult(r.bound, reply.Text, reply.Fields)
		}
		if !result.Found {
			unserved = append(unserved, requested[i])
			continue
		}
		result.Stale = true
		results[requested[i].resultIndex] = result
		r.cache.counts.misses.Add(1)
		r.cache.counts.stale.Add(1)
	}
	return unserved
}
