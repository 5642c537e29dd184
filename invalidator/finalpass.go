package invalidator

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

const (
	// finalEnqueueInterval is the minimum time between two writes to the queue.
	finalEnqueueInterval = 100 * time.Millisecond
	// finalPollInterval is how often the queue is read while nothing in it is due.
	finalPollInterval = time.Second
	// finalClaimTimeout is the time after which a claimed entry is due again, in case its worker died
	// or an index was being built.
	finalClaimTimeout = 5 * time.Second
	finalClaimLimit   = 16
	// finalChunkSize is the maximum number of keys in one eviction. It bounds how long a first pass
	// waits behind a final pass on the connection.
	finalChunkSize = 512
	// maxFinalBacklogBytes bounds the work in memory that has yet to be queued.
	maxFinalBacklogBytes = 16 << 20
	// maxFinalDeferral is how long a due entry is deferred while first passes have a backlog.
	maxFinalDeferral = 30 * time.Second
)

var (
	errFinalQueueFull   = errors.New("the final-pass queue in Redis is at its limit of 256 MB or a tenth of maxmemory; lower final_pass or raise maxmemory")
	errFinalBacklogFull = errors.New("over 16 MB of keys are waiting to be written to the final-pass queue in Redis")
)

// finalPass invalidates keys once more, final_pass after their commits became visible, in case an
// application stored an old row later than second_pass.
//
// The keys wait in a Redis queue that all workers share. The checkpoint is held only until they
// are enqueued, and is saved on the same connections, so Redis cannot lose an entry without also
// losing the checkpoint that passed its changes. A final pass uses the indexes and never scans
// Redis.
type finalPass struct {
	queue   *workQueue[finalWork]
	limiter *rate.Limiter
	// lastBacklogTime is when a batch last arrived late, in Unix nanoseconds.
	lastBacklogTime atomic.Int64
}

// finalWork holds the keys and patterns of one cache that await a final pass.
type finalWork struct {
	keySet
	due time.Time // the latest of their due times
}

func newFinalPass(progress *progressTracker) *finalPass {
	return &finalPass{queue: newWorkQueue[finalWork](progress), limiter: rate.NewLimiter(rate.Every(finalEnqueueInterval), 1)}
}

// scheduleFinalPass must be called before the first pass of invalidations. It does no I/O.
func (s *session) scheduleFinalPass(invalidations []*routing.CacheInvalidation, checkpointHold *progressSnapshot, visibleAt time.Time) {
	now := time.Now()
	if len(invalidations) > 0 && now.Sub(visibleAt) > maxSecondPassDelay/2 {
		s.finalPass.lastBacklogTime.Store(now.UnixNano())
	}
	for _, invalidation := range invalidations {
		due := visibleAt.Add(invalidation.Cache.FinalPass)
		if invalidation.Cache.FinalPass == 0 || !due.After(now) {
			continue
		}
		var patterns []routing.Pattern
		for _, pattern := range invalidation.Patterns {
			if s.patternIndex.canResolve(invalidation.Cache, pattern) {
				patterns = append(patterns, pattern)
			}
		}
		count := invalidation.StaleKeys.Count + invalidation.MirroredKeys.Count + len(patterns)
		if count == 0 {
			continue
		}
		if s.finalPass.queue.hasBacklog(maxFinalBacklogBytes) {
			s.skipFinalPass(invalidation.Cache.Name, count, errFinalBacklogFull)
			continue
		}
		size := len(invalidation.StaleKeys.Data) + len(invalidation.MirroredKeys.Data) + routing.PatternBytes*len(patterns)
		s.finalPass.queue.enqueue(invalidation.Cache, progressHolds{checkpoint: checkpointHold}, size, func(w *finalWork) {
			w.add(&invalidation.StaleKeys, patterns)
			w.add(&invalidation.MirroredKeys, nil)
			if due.After(w.due) {
				w.due = due
			}
		})
	}
}

// canResolve reports whether the index resolves pattern, or will once it is rebuilt. The final
// pass never repeats a sweep of a whole cache, such as the one after a gap.
func (x *patternIndex) canResolve(c *routing.Cache, pattern routing.Pattern) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return pattern.MatchesTemplate() && (pattern.Reason == cdc.Unbound || pattern.Bound() != 0 && x.findPartition(c, pattern.Bound()) != nil)
}

// enqueueFinalPasses writes tasks to the Redis queue. It retries while the queue's shard is down,
// because returning an error would stop evictions on the other shards.
func (s *session) enqueueFinalPasses(ctx context.Context, tasks map[int]*task[finalWork]) error {
	if err := s.finalPass.limiter.Wait(ctx); err != nil {
		return err
	}
	for _, entry := range packFinalEntries(tasks) {
		encoded := entry.encode()
		queued, err := s.finalQueue.EnqueueFinalPass(ctx, encoded, time.Until(entry.due))
		for err != nil && !redisconn.IsDenied(err) {
			s.logFinalPassError(ctx, err)
			if !idle.Sleep(ctx, finalPollInterval) {
				return ctx.Err()
			}
			queued, err = s.finalQueue.EnqueueFinalPass(ctx, encoded, time.Until(entry.due))
		}
		if queued {
			continue
		}
		if err == nil {
			err = errFinalQueueFull
		}
		for _, part := range entry.Parts {
			s.skipFinalPass(part.Cache, part.countItems(), err)
		}
	}
	return nil
}

// runFinalPasses applies due entries until ctx is cancelled. If no cache has a final pass, it
// returns once the entries left by an earlier config are complete.
func (s *session) runFinalPasses(ctx context.Context) error {
	enabled := slices.ContainsFunc(s.opts.Config.Caches, func(c *config.Cache) bool { return c.FinalPass > 0 })
	for {
		var deferral time.Duration
		if time.Since(time.Unix(0, s.finalPass.lastBacklogTime.Load())) < finalPollInterval {
			deferral = maxFinalDeferral
		}
		entries, empty, err := s.finalQueue.ClaimFinalPasses(ctx, deferral, finalClaimLimit, finalClaimTimeout)
		if !enabled && (empty || err != nil) {
			return nil
		}
		if len(entries) > 0 {
			err = s.applyFinalEntries(ctx, entries)
		}
		s.logFinalPassError(ctx, err)
		if (err != nil || len(entries) < finalClaimLimit) && !idle.Sleep(ctx, idle.UntilNextTick(finalPollInterval)) {
			return nil
		}
	}
}

// applyFinalEntries removes the entries that it completes. The others are claimed
// again after finalClaimTimeout.
func (s *session) applyFinalEntries(ctx context.Context, entries []string) error {
	caches, work := s.rules.Load().Caches, map[*routing.Cache]*finalWork{}
	cacheNames := make([][]string, len(entries))
	for i, entry := range entries {
		cacheNames[i] = decodeFinalEntry(entry, caches, work)
	}
	index := s.patternIndex.newReader(ctx)
	index.maxKeys = math.MaxInt
	postponed := map[string]bool{}
	for c, w := range work {
		complete, err := s.applyFinalWork(ctx, c, w, index)
		if err != nil {
			return err
		}
		postponed[c.Name] = !complete
	}
	var completed []string
	for i, entry := range entries {
		if !slices.ContainsFunc(cacheNames[i], func(name string) bool { return postponed[name] }) {
			completed = append(completed, entry)
		}
	}
	return s.finalQueue.CompleteFinalPasses(ctx, completed)
}

// applyFinalWork reports false if part of the work needs an index that is being built.
func (s *session) applyFinalWork(ctx context.Context, c *routing.Cache, w *finalWork, index indexReader) (complete bool, err error) {
	evictions, unresolved := index.resolvePatterns(c, w.patterns, func(bool) bool { return false })
	complete = len(unresolved) == 0
	if failure := s.patternIndex.getFailure(); !complete && failure != nil {
		s.skipFinalPass(c.Name, len(unresolved), failure)
		complete = true
	}
	if c.Variants.Mask != 0 {
		switch g, _, err := s.variantIndex.acquireGeneration(ctx); {
		case err == nil:
			evictions = append(evictions, g.findVariants(c.Index, &variantWork{keySet: w.keySet})...)
		case errors.Is(err, errVariantsBuilding):
			complete = false
		default:
			s.skipFinalPass(c.Name, w.exactKeys.Count+len(w.patterns), err)
		}
	}
	if c.OnChange == config.Evict || c.SchemaError != nil {
		evictions = w.exactKeys.AppendKeys(evictions, c.Template)
	} else {
		var refresh refreshWork
		refresh.stale, evictions = c.ParseKeys(evictions)
		refresh.stale.Extend(&w.exactKeys)
		for mode, chunk := range refresh.splitChunks(c, &s.batchSizers[c.Index]) {
			if err := s.refreshChunk(ctx, c, mode, chunk, time.Now().Add(refreshTimeout)); err != nil {
				return false, err
			}
		}
	}
	for chunk := range slices.Chunk(evictions, finalChunkSize) {
		if err := s.keyspace.Evict(ctx, chunk); err != nil {
			return false, err
		}
		s.stats.caches[c.Index].finalEvictions.Add(int64(len(chunk)))
	}
	return complete, nil
}

// skipFinalPass records and logs that count keys and patterns of a cache get no final pass.
func (inv *Invalidator) skipFinalPass(cacheName string, count int, cause error) {
	stats := &inv.stats.caches[slices.IndexFunc(inv.opts.Config.Caches, func(c *config.Cache) bool { return c.Name == cacheName })]
	stats.finalSkipped.Add(int64(count))
	inv.stats.lastFinalSkip.Store(&finalSkip{cacheName, cause, time.Now()})
	inv.stats.finalSkipLog.Do(func() { inv.opts.Log.Warn("skipping the final pass of some keys", "cache", cacheName, "cause", cause) })
}

// finalSkip records why keys got no final pass.
type finalSkip struct {
	cacheName string
	cause     error
	time      time.Time
}

func (inv *Invalidator) logFinalPassError(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		inv.stats.finalErrorLog.Do(func() { inv.opts.Log.Warn("the final pass failed; retrying", "cause", err) })
	}
}
