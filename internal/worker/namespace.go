package worker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/freshet-cache/freshet/internal/idle"
)

const (
	// registrationInterval is how often a worker registers its key templates and checks for conflicts.
	registrationInterval = 5 * time.Second
	registrationTTL      = 3 * registrationInterval
)

// FindConflicts returns an error for each live worker that this one cannot share Redis with.
func (s *Setup) FindConflicts(ctx context.Context) error {
	collisions, _ := s.Store.State.FindCollisions(ctx) // the invalidator reports outages
	problems := []error{s.Store.State.CheckSameServer(ctx)}
	for _, name := range slices.Sorted(maps.Keys(collisions)) {
		problems = append(problems, errors.New(collisions[name].Cause))
	}
	return errors.Join(problems...)
}

// FindUncoveredCaches describes each configured cache that the running worker lacks or configures differently. Such a
// cache is not a conflict, because it occurs during every rolling update.
func (s *Setup) FindUncoveredCaches(ctx context.Context) (problems []string) {
	freshness, _ := s.Store.State.ReadFreshness(ctx) // the invalidator reports outages
	for _, name := range slices.Sorted(maps.Keys(freshness.Uncovered)) {
		if cause := freshness.Uncovered[name]; freshness.HasWorker && !cause.OtherServer {
			problems = append(problems, "the running worker does not keep cache "+name+" of this file fresh: "+cause.Cause)
		}
	}
	return problems
}

// addNamespace returns an error if a conflicting worker is running. It registers before it checks, so that at least
// one of two workers that start concurrently detects the other.
func (w *Worker) addNamespace(ctx context.Context) error {
	register := func(ctx context.Context, ttl time.Duration) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		return w.Store.State.RegisterWorker(ctx, w.id, ttl)
	}
	_ = register(ctx, registrationTTL) // retried every registrationInterval
	w.closers = append(w.closers, func() error { return register(ctx, 0) })
	if err := w.FindConflicts(ctx); err != nil {
		return err
	}

	type checkResult struct {
		conflict  error
		uncovered []string
	}
	var latest atomic.Pointer[checkResult]
	latest.Store(&checkResult{})
	w.readinessChecks = append(w.readinessChecks, func(context.Context) error { return latest.Load().conflict })
	w.statusReporters = append(w.statusReporters, func(s *Status) {
		s.addProblems("namespace", latest.Load().conflict)
		if !s.Leader {
			s.Problems = append(s.Problems, latest.Load().uncovered...)
		}
	})
	w.workerTasks = append(w.workerTasks, func(ctx context.Context) error {
		for idle.Sleep(ctx, registrationInterval) {
			_ = w.origins.refreshIdentities(ctx) // the binlog source and the client report outages
			_ = register(ctx, registrationTTL)
			next := &checkResult{w.FindConflicts(ctx), w.FindUncoveredCaches(ctx)}
			if previous := latest.Swap(next); next.conflict != nil && previous.conflict == nil && ctx.Err() == nil {
				w.Log.Error("this worker conflicts with another", "cause", next.conflict)
			}
		}
		return nil
	})
	return nil
}
