package worker

import (
	"context"
	"slices"

	"github.com/freshet-cache/freshet/internal/audit"
	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/refresher"
	"github.com/freshet-cache/freshet/warmup"
)

// JobStatus is the state of the background jobs, which only the leader reports.
type JobStatus struct {
	Warmups   []warmup.Status       `json:"warmups,omitempty"`
	WarmPlan  string                `json:"warm_plan,omitempty"`
	Schedules []refresher.Status    `json:"schedules,omitempty"`
	Filters   []warmup.FilterStatus `json:"bloom_filters,omitempty"`
	Audit     *audit.Status         `json:"audit,omitempty"` // nil if audit.rate is 0
}

// addJobs adds the bulk jobs: warm-up, schedules, Bloom filters and audit. They share one runner, and therefore one
// quota of MySQL connections.
func (w *Worker) addJobs(context.Context) error {
	runner, settled := bulk.NewRunner(w.Config, w.Catalog, w.Store), w.Invalidator.Settled
	schedules, err := refresher.New(runner, settled, w.Log)
	if err != nil {
		return err
	}
	warmer, filters, sampler := warmup.New(runner, settled, w.Log), warmup.NewFilterBuilder(runner, settled, w.Log), audit.NewSampler(runner, w.Log)
	followLineage := func(ctx context.Context) error { return runner.MonitorRedisRestarts(ctx, w.Log) }
	w.leaderTasks = append(w.leaderTasks, followLineage, warmer.Run, schedules.Run, filters.Run, sampler.Run)
	w.readinessChecks = append(w.readinessChecks, func(ctx context.Context) error { return w.checkWarmedUp(ctx, warmer) })
	w.metrics.MustRegister(warmer, schedules, sampler)
	w.statusReporters = append(w.statusReporters, func(s *Status) {
		if !s.Leader {
			return
		}
		s.JobStatus = JobStatus{Warmups: warmer.Status(), WarmPlan: warmer.Fingerprint(), Schedules: schedules.Status(), Filters: filters.Status()}
		if w.Config.Audit.Rate > 0 {
			s.Audit = new(sampler.Status())
		}
	})
	return nil
}

// checkWarmedUp returns an error until the warm-up is complete. A standby skips the wait if the leader has different
// warm sets: that leader would never run this warm-up, and a rolling update does not stop it until this worker is
// ready.
func (w *Worker) checkWarmedUp(ctx context.Context, warmer *warmup.Warmer) error {
	err := warmer.CheckReady(ctx)
	if err == nil || w.isLeader.Load() {
		return err
	}
	statuses, _ := w.readAllStatuses(ctx) // after an error no leader is listed, so the worker stays unready
	if slices.ContainsFunc(statuses, func(s Status) bool { return s.Leader && s.WarmPlan != warmer.Fingerprint() }) {
		warmer.MarkReady()
		return nil
	}
	return err
}
