package worker

import (
	"context"
	"time"

	"github.com/freshet-cache/freshet/cdc/binlog"
	"github.com/freshet-cache/freshet/internal/idle"
)

// schemaRetryInterval is how often the schema is reloaded while a cache does not match it. Polling is needed because a
// GRANT can fix a cache without causing a schema change.
const schemaRetryInterval = 10 * time.Second

func (w *Worker) addInvalidator(context.Context) error {
	if err := w.Invalidator.Broken(nil); err != nil {
		w.Log.Error("some caches no longer fit the schema; their keys are evicted but not filled", "cause", err)
	}
	w.metrics.MustRegister(w.Invalidator)
	w.statusReporters = append(w.statusReporters, func(s *Status) {
		s.Status = w.Invalidator.Status()
		s.Problems = append(s.Problems, w.Invalidator.KeyProblems()...)
	})
	w.leaderTasks = append(w.leaderTasks, w.saveKeyTypes)
	w.workerTasks = append(w.workerTasks, func(ctx context.Context) error {
		for idle.Sleep(ctx, schemaRetryInterval) {
			if w.Invalidator.Broken(nil) != nil {
				_ = w.Invalidator.Reload(ctx) // retried after schemaRetryInterval
			}
		}
		return nil
	})
	return nil
}

func (w *Worker) addBinlog(context.Context) error {
	if !w.Config.MySQL.Binlog {
		return nil
	}
	source, err := binlog.New(w.Config.MySQL, w.Invalidator, w.Log)
	if err != nil {
		return err
	}
	w.closers = append(w.closers, source.Close)
	w.metrics.MustRegister(source)
	w.isStreaming, w.origins.binlog = source.IsStreaming, source
	w.statusReporters = append(w.statusReporters, func(s *Status) {
		if err := source.Problem(); err != nil && s.Leader {
			s.Problems = append(s.Problems, "binlog: "+err.Error())
		}
	})
	w.leaderTasks = append(w.leaderTasks, func(ctx context.Context) error {
		return w.Invalidator.Run(ctx, "binlog", source)
	})
	return nil
}
