package invalidator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/redisconn"
	"github.com/freshet-cache/freshet/internal/workerstate"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// drainTimeout bounds how long a stopping session spends completing pending work.
const drainTimeout = 4 * time.Second

var errDrained = errors.New("the session is drained")

// session applies one source's changes until any of its Redis connections fails. It does not
// recover: after a failure, a new session replays from the checkpoint.
type session struct {
	*Invalidator
	source     string
	redis      *redisconn.Session
	keyspace   cachestore.Keyspace        // uses the connections of redis
	finalQueue workerstate.FinalPassQueue // uses the connections of redis
	progress   *progressTracker
	// checkpointed is set once the session has saved a position for every stream.
	checkpointed atomic.Bool

	lookupRouter  routing.Router          // used only by runLookups
	initialSweeps map[string]initialSweep // by stream, until its first batch
	secondPass    *secondPass
	finalPass     *finalPass
	patternIndex  *patternIndex
	lookupQueue   *workQueue[lookupWork]
	refreshQueue  *workQueue[refreshWork]
	sweepQueue    *workQueue[routing.PatternSet]
	variantIndex  *variantIndex
	variantQueue  *workQueue[variantWork]
}

func (inv *Invalidator) runSession(ctx context.Context, name string, source cdc.Source) error {
	redis, err := inv.opts.Store.Pool.OpenPairedSession(ctx)
	if err != nil {
		return err
	}
	defer redis.Close()
	ownStreams, allStreams := source.Streams()
	writer, recovered, err := workerstate.OpenCheckpointWriter(ctx, redis, inv.buildSourceManifest(name, allStreams), ownStreams)
	if err != nil {
		return err
	}
	progress := newProgressTracker(ownStreams)
	s := &session{
		Invalidator: inv, source: name, redis: redis, progress: progress,
		keyspace: cachestore.NewKeyspace(redis.Executor), finalQueue: workerstate.NewFinalPassQueue(redis.Executor),
		initialSweeps: inv.planInitialSweeps(recovered, inv.markStarted(name) && inv.opts.TrustExisting),
		secondPass:    newSecondPass(progress), finalPass: newFinalPass(progress), patternIndex: newPatternIndex(inv, redis),
		lookupQueue: newWorkQueue[lookupWork](progress), refreshQueue: newWorkQueue[refreshWork](progress), sweepQueue: newWorkQueue[routing.PatternSet](progress),
	}
	s.variantIndex, s.variantQueue = newVariantIndex(s), newWorkQueue[variantWork](progress)
	if err := s.revokeCoverage(ctx, writer); err != nil {
		return err
	}
	runConfigSweeps := s.scheduleConfigSweeps(ctx)
	inv.setSourceState(name, &sourceState{session: s, since: time.Now(), problem: redis.OutageError()})
	if err := redis.OutageError(); err != nil {
		inv.opts.Log.Warn("continuing without an unavailable Redis shard", "source", name, "cause", err)
	}

	// Cancelling ctx stops only the source. The other goroutines run until the session is drained.
	drainCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(drainTimeout, stop) })()
	group, workCtx := errgroup.WithContext(drainCtx)
	readCtx, stopReading := context.WithCancel(workCtx)
	defer stopReading()
	defer context.AfterFunc(ctx, stopReading)()

	batches, routedBatches, applied := make(chan cdc.Batch), make(chan routedBatch), make(chan struct{})
	group.Go(func() error {
		defer close(batches)
		if err := source.Run(readCtx, getResumePositions(recovered), batches); readCtx.Err() == nil {
			return cmp.Or(err, errors.New("the source stopped"))
		}
		return nil
	})
	group.Go(func() error { return s.routeBatches(workCtx, batches, routedBatches) })
	group.Go(func() error { return s.applyBatches(workCtx, routedBatches, applied) })
	group.Go(func() error { return s.lookupQueue.run(workCtx, s.runLookups) })
	group.Go(func() error { return s.refreshQueue.run(workCtx, s.runRefreshes) })
	group.Go(func() error { return s.sweepQueue.run(workCtx, s.runSweeps) })
	group.Go(func() error { return s.patternIndex.run(workCtx) })
	group.Go(func() error { return s.variantIndex.run(workCtx) })
	group.Go(func() error { return s.variantQueue.run(workCtx, s.evictVariants) })
	group.Go(func() error { return s.finalPass.queue.run(workCtx, s.enqueueFinalPasses) })
	group.Go(func() error { return s.runFinalPasses(workCtx) })
	group.Go(func() error { return s.runCheckpointWriter(workCtx, writer, applied) })
	group.Go(func() error { return runConfigSweeps(workCtx) })
	group.Go(func() error { return s.followTopology(workCtx) })
	group.Go(func() error {
		inv.opts.Store.State.SubscribeHeartbeatRequests(readCtx, source.RequestHeartbeat)
		return nil
	})
	return group.Wait()
}

// routedBatch is a batch whose changes have been converted to invalidations.
type routedBatch struct {
	cdc.Batch
	changeCount   int
	invalidations []*routing.CacheInvalidation
}

// routeBatches runs in its own goroutine, to route the next batch while Redis applies the previous one.
func (s *session) routeBatches(ctx context.Context, batches <-chan cdc.Batch, routedBatches chan<- routedBatch) error {
	defer close(routedBatches)
	var r routing.Router
	for batch := range batches {
		rules := s.rules.Load()
		r.SetRules(rules)
		if sweep, ok := s.initialSweeps[batch.Stream]; ok {
			delete(s.initialSweeps, batch.Stream)
			sweep.addToRouter(&r, rules)
		}
		for i := range batch.Changes {
			r.RouteChange(&batch.Changes[i])
		}
		next := routedBatch{batch, len(batch.Changes), r.TakeInvalidations()}
		next.Changes = nil
		select {
		case <-ctx.Done():
			return ctx.Err()
		case routedBatches <- next:
		}
	}
	return nil
}

// applyBatches applies batches and second passes. To bound memory, it receives no batch while the
// refresh queue or the second pass is full. It closes applied after the last batch.
func (s *session) applyBatches(ctx context.Context, batches <-chan routedBatch, applied chan<- struct{}) error {
	for {
		next, due := batches, s.secondPass.getTimerChannel()
		var notFull <-chan struct{}
		if s.refreshQueue.hasBacklog(maxRefreshBacklog) {
			next, due, notFull = nil, nil, s.refreshQueue.dequeued
		} else if s.secondPass.isFull() {
			next = nil
		}
		var err error
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-notFull:
		case <-due:
			err = s.secondPass.dispatchDue(func(invalidations []*routing.CacheInvalidation, holds progressHolds) error {
				return s.dispatch(ctx, invalidations, holds, true)
			})
		case batch, ok := <-next:
			if ok {
				err = s.applyBatch(ctx, &batch)
			} else {
				batches = nil
				close(applied)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) applyBatch(ctx context.Context, batch *routedBatch) error {
	invalidations, previousProgress := batch.invalidations, s.progress.getSnapshot()
	visibleAt := cmp.Or(batch.Visible, time.Now())
	if slices.ContainsFunc(invalidations, func(invalidation *routing.CacheInvalidation) bool { return invalidation.EmptiesCache }) {
		visibleAt = time.Now() // a gap has no known end
	}
	s.secondPass.schedule(invalidations, previousProgress, visibleAt)
	s.scheduleFinalPass(invalidations, previousProgress, visibleAt)
	if err := s.dispatch(ctx, invalidations, progressHolds{checkpoint: previousProgress, heartbeat: previousProgress}, true); err != nil {
		return err
	}
	s.progress.recordBatch(&batch.Batch)
	s.stats.changes.Add(int64(batch.changeCount))
	return nil
}

func (s *session) followTopology(ctx context.Context) error {
	for idle.Sleep(ctx, idle.UntilNextTick(time.Second)) {
		if err := cmp.Or(s.redis.RefreshTopology(ctx), s.redis.CheckDownShards(ctx)); err != nil {
			return err
		}
	}
	return ctx.Err()
}
