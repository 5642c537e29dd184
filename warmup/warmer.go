// Package warmup loads the warm set of each cache before it is read: at the first start, and after a sweep or
// failover that may have removed keys. Progress is saved in Redis, so a restart resumes the warm-up and any worker
// can tell when it is complete. The package also builds Bloom filters.
package warmup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

const pollInterval = 250 * time.Millisecond

// Warmer keeps the warm set of every cache loaded. It is a Prometheus collector.
type Warmer struct {
	runner    *bulk.Runner
	isSettled func(cache string) bool
	log       *slog.Logger
	names     []string
	caches    []*cacheState // parallel to names
	ready     atomic.Bool
}

// cacheState is the warm-up state of a cache that has a warm set.
type cacheState struct {
	name, settings string

	mu           sync.Mutex
	status       Status
	running      bool
	lastJobState *workerstate.JobState // the last argument of applyJobState
	isWarm       bool                  // whether lastJobState shows a complete warm-up of the current generation
	// everWarmed stays true once any warm-up is known to have completed.
	everWarmed       bool
	loaded, failures int64
}

// New returns a warmer that loads a cache only while isSettled reports that it has no pending sweep.
func New(runner *bulk.Runner, isSettled func(cache string) bool, log *slog.Logger) *Warmer {
	w := &Warmer{runner: runner, isSettled: isSettled, log: log}
	for _, cache := range runner.Config.Caches {
		if _, ok := bulk.GetWarmSet(cache); ok {
			w.names = append(w.names, cache.Name)
			w.caches = append(w.caches, &cacheState{name: cache.Name, settings: hashSettings(cache), status: Status{Cache: cache.Name, State: stateWaiting}})
		}
	}
	return w
}

// Run warms each cold cache until ctx is cancelled. Only the leader calls it.
func (w *Warmer) Run(ctx context.Context) error {
	var group sync.WaitGroup
	defer group.Wait()
	for more := len(w.caches) > 0; more; more = idle.Sleep(ctx, idle.UntilNextTick(pollInterval)) {
		// List the idle caches first: a running warm-up may finish after the poll, and its cache would still
		// appear cold.
		var idleCaches []*cacheState
		for _, t := range w.caches {
			t.withLock(func() {
				if !t.running {
					idleCaches = append(idleCaches, t)
				}
			})
		}
		if w.pollProgress(ctx) != nil {
			continue // the invalidator logs outages
		}
		for _, t := range idleCaches {
			var cold bool
			t.withLock(func() { cold = !t.isWarm })
			if cold && w.isSettled(t.name) {
				t.withLock(func() { t.running = true })
				group.Go(func() { w.warmCache(ctx, t) })
			}
		}
	}
	return nil
}

func (w *Warmer) pollProgress(ctx context.Context) error {
	jobStates, err := w.runner.Store.State.ReadJobStates(ctx, jobName, w.names)
	if err != nil {
		return fmt.Errorf("reading the warm-up's progress from Redis: %w", err)
	}
	for i, t := range w.caches {
		t.withLock(func() { t.applyJobState(jobStates[i]) })
	}
	return nil
}

func (t *cacheState) withLock(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

func (t *cacheState) applyJobState(jobState workerstate.JobState) {
	if t.lastJobState != nil && *t.lastJobState == jobState {
		return
	}
	b, ok := decodeProgress(jobState.Bookmark, t.settings)
	finished := ok && !b.Finished.IsZero()
	t.isWarm = finished && b.Generation == jobState.Generation
	// A warm-up that finished between two polls counts even if its generation is outdated. Otherwise frequent
	// sweeps could prevent the worker from ever becoming ready.
	t.everWarmed = t.everWarmed || t.isWarm || finished && t.lastJobState != nil && t.lastJobState.Bookmark != jobState.Bookmark
	t.lastJobState = &jobState
	switch {
	case t.running:
	case t.isWarm:
		t.status = Status{Cache: t.name, State: stateDone, Progress: Progress{Counts: b.Counts}, Finished: b.Finished}
	default:
		t.status.State = stateWaiting
	}
}

// warmCache retries the warm-up of t until it succeeds or ctx is cancelled.
func (w *Warmer) warmCache(ctx context.Context, t *cacheState) {
	defer t.withLock(func() { t.running, t.status.State, t.status.Problem, t.lastJobState = false, stateWaiting, "", nil })
	startedAt, retries := time.Now(), bulk.NewBackoff()
	w.log.Info("warming", "cache", t.name)
	for {
		var last *Progress
		err := loadWarmSet(ctx, w.runner, w.runner.Catalog.Cache(t.name), func(p Progress) {
			t.withLock(func() {
				t.status.Progress = p
				if last != nil && p.Total() > last.Total() {
					t.loaded += p.Loaded - last.Loaded
					t.status.State, t.status.Problem = stateLoading, ""
				} else if t.status.State != stateRetrying {
					t.status.State = stateLoading
				}
			})
			last = &p
		}, func(ctx context.Context) error { return w.waitUntilSettled(ctx, t) })
		if err == nil {
			t.withLock(func() { t.everWarmed = true })
			w.log.Info("warmed", "cache", t.name, "loaded", last.Loaded, "kept", last.Kept, "skipped", last.Skipped, "took", time.Since(startedAt).Round(time.Millisecond))
		}
		if err == nil || ctx.Err() != nil {
			return
		}
		t.withLock(func() { t.failures, t.status.State, t.status.Problem = t.failures+1, stateRetrying, err.Error() })
		w.log.Warn("the warm-up failed, and will be tried again", "cache", t.name, "cause", err)
		if !idle.Sleep(ctx, retries.NextBackOff()) {
			return
		}
	}
}

// waitUntilSettled blocks while t has a pending sweep, which would evict the loaded keys.
func (w *Warmer) waitUntilSettled(ctx context.Context, t *cacheState) error {
	for !w.isSettled(t.name) {
		if !idle.Sleep(ctx, pollInterval) {
			return ctx.Err()
		}
	}
	return nil
}

// Fingerprint returns a string that is equal for warmers with the same warm sets.
func (w *Warmer) Fingerprint() string {
	var sets []string
	for _, t := range w.caches {
		sets = append(sets, t.name+"="+t.settings)
	}
	return strings.Join(sets, " ")
}

// MarkReady makes CheckReady return nil from now on, even if caches are cold.
func (w *Warmer) MarkReady() { w.ready.Store(true) }

// CheckReady returns nil once every cache has been warmed by any worker, and on all later calls. It ignores caches
// that do not match the schema.
func (w *Warmer) CheckReady(ctx context.Context) error {
	if w.ready.Load() || len(w.caches) == 0 {
		return nil
	}
	if err := w.pollProgress(ctx); err != nil {
		return err
	}
	var cold []string
	for _, t := range w.caches {
		t.withLock(func() {
			if !t.everWarmed && w.runner.Catalog.Cache(t.name).Err == nil {
				cold = append(cold, t.name)
			}
		})
	}
	if len(cold) > 0 {
		return errors.New("warming " + strings.Join(cold, ", "))
	}
	w.ready.Store(true)
	return nil
}
