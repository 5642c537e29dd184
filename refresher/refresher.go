// Package refresher reloads caches on their cron schedules. A key keeps its old
// value until the new one replaces it, so readers see no gap, even if a run fails.
package refresher

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/idle"
)

const (
	jobName = "schedule"
	// pollInterval divides one second evenly, so that a poll coincides with each tick.
	pollInterval = 250 * time.Millisecond
	// minRunTimeout is the timeout of a run, unless the interval between its ticks is longer.
	minRunTimeout = 10 * time.Minute
)

// Refresher runs every schedule of a config. It is a Prometheus collector.
type Refresher struct {
	runner     *bulk.Runner
	isSettled  func(cache string) bool
	log        *slog.Logger
	id         string // identifies this refresher when it claims a tick
	names      []string
	schedulers []*scheduler // parallel to names

	// Tests replace these.
	now           func() time.Time
	minRunTimeout time.Duration
	reload        func(ctx context.Context, cache string) (keys int64, err error)
}

// New returns a refresher, or the error from CheckSchedules. isSettled reports whether a cache has no pending
// sweep.
func New(runner *bulk.Runner, isSettled func(cache string) bool, log *slog.Logger) (*Refresher, error) {
	if err := CheckSchedules(runner.Config); err != nil {
		return nil, err
	}
	r := &Refresher{runner: runner, isSettled: isSettled, log: log, id: rand.Text(), now: time.Now, minRunTimeout: minRunTimeout}
	r.reload = r.reloadKeys
	for _, cache := range runner.Config.Caches {
		if cache.Schedule != "" {
			schedule, _ := buildSchedule(cache) // checked above
			_, hasWarmSet := bulk.GetWarmSet(cache)
			r.names = append(r.names, cache.Name)
			r.schedulers = append(r.schedulers, &scheduler{schedule: schedule, hasWarmSet: hasWarmSet, status: Status{Cache: cache.Name, Schedule: cache.Schedule}})
		}
	}
	return r, nil
}

// Run runs the schedules until ctx is cancelled. Only the leader calls it, but concurrent refreshers would still
// run each tick once.
func (r *Refresher) Run(ctx context.Context) error {
	if len(r.schedulers) == 0 {
		return nil
	}
	var runs sync.WaitGroup
	defer runs.Wait()
	for started := false; ; {
		if jobStates, err := r.runner.Store.State.ReadJobStates(ctx, jobName, r.names); err == nil {
			for i, s := range r.schedulers {
				if !started {
					s.restoreState(jobStates[i], r.now())
				}
				if tick, due := s.tryBeginRun(jobStates[i].Generation, r.now(), r.isSettled); due {
					runs.Go(func() { r.executeRun(ctx, s, tick) })
				}
			}
			started = true
		}
		if !idle.Sleep(ctx, idle.UntilNextTick(pollInterval)) {
			return nil
		}
	}
}

// executeRun reloads the cache of s once. Unless tick is zero, it first claims tick in Redis.
func (r *Refresher) executeRun(ctx context.Context, s *scheduler, tick time.Time) {
	name, startedAt := s.getCacheName(), r.now()
	if !tick.IsZero() {
		if claimed, err := r.runner.Store.State.ClaimTick(ctx, name, tick, r.id); !claimed {
			s.abandonRun(tick, err != nil)
			return
		}
	}
	save := func(record string) {
		_ = r.runner.Store.State.SetBookmark(ctx, jobName+":"+name, record) // a failed save only repeats work
	}
	save(s.startRun(startedAt))
	timeout := max(s.schedule.Next(startedAt).Sub(startedAt), r.minRunTimeout)
	runCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var keys int64
	err := bulk.WithPanicRecovery(func() (err error) {
		keys, err = r.reload(runCtx, name)
		return err
	})()
	if ctx.Err() != nil {
		s.abandonRun(tick, false)
		return
	}
	if err != nil && runCtx.Err() != nil {
		err = fmt.Errorf("the run took longer than %v; space the ticks further apart, or reload fewer keys: %w", timeout.Round(time.Second), err)
	}
	if err != nil {
		r.log.Warn("a scheduled refresh failed; its keys keep their values until it is tried again", "cache", name, "cause", err)
	}
	save(s.finishRun(r.now(), keys, err))
}

// reloadKeys reloads the single key, or the warm set, or the keys now cached.
func (r *Refresher) reloadKeys(ctx context.Context, name string) (int64, error) {
	// No other component reloads the schema for a cache that has only a schedule.
	if r.runner.Catalog.Cache(name).Err != nil {
		if err := r.runner.Catalog.Reload(ctx); err != nil {
			return 0, err
		}
	}
	cache := r.runner.Catalog.Cache(name)
	if cache.Err != nil {
		return 0, cache.Err
	}
	source := r.runner.NewCachedSource(cache)
	if selection, ok := bulk.GetWarmSet(cache.Cache); ok || len(cache.Template.Placeholders()) == 0 {
		source = r.runner.NewListSource(cache, selection, "")
	}
	var loaded, skipped atomic.Int64
	err := r.runner.Walk(ctx, source, func(ctx context.Context, page bulk.Page) error {
		counts, err := r.runner.FillPage(ctx, cachestore.IfIdle, page)
		loaded.Add(counts.Loaded)
		skipped.Add(counts.Skipped)
		return err
	}, nil)
	if err == nil && loaded.Load() == 0 && skipped.Load() > 0 {
		err = errors.New("no key could be loaded: each is larger than 64 MiB, or changed during every attempt")
	}
	return loaded.Load(), err
}
