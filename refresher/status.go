package refresher

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// The results of a run.
const (
	resultRunning     = "running"
	resultSucceeded   = "ok"
	resultFailed      = "failed"
	resultInterrupted = "interrupted" // its worker stopped
)

// Status describes one cache's schedule.
type Status struct {
	Cache    string `json:"cache"`
	Schedule string `json:"schedule"`
	Outcome
	NextRun time.Time `json:"next_run,omitzero"`
}

// Outcome describes the latest run, by any worker.
type Outcome struct {
	LastRun     time.Time `json:"last_run,omitzero"`
	Result      string    `json:"result,omitempty"` // running, ok, failed or interrupted
	Problem     string    `json:"problem,omitempty"`
	Keys        int64     `json:"keys"`
	Seconds     float64   `json:"seconds"`
	LastSuccess time.Time `json:"last_success,omitzero"`
}

type counts struct{ successes, failures, overruns, keys int64 }

// Status returns the last observed status of each schedule.
func (r *Refresher) Status() []Status {
	statuses := make([]Status, len(r.schedulers))
	for i, s := range r.schedulers {
		statuses[i], _ = s.getSnapshot()
	}
	return statuses
}

func (s *scheduler) getSnapshot() (Status, counts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status, s.counts
}

var (
	runsDesc = prometheus.NewDesc("freshet_schedule_runs_total",
		"Scheduled runs that ended, by result: ok or failed.", []string{"cache", "result"}, nil)
	overrunsDesc = prometheus.NewDesc("freshet_schedule_overruns_total",
		"Ticks dropped because the run before was still going.", []string{"cache"}, nil)
	keysDesc = prometheus.NewDesc("freshet_schedule_keys_total",
		"Keys that scheduled runs have reloaded.", []string{"cache"}, nil)
	successDesc = prometheus.NewDesc("freshet_schedule_last_success_timestamp_seconds",
		"When a scheduled run last succeeded, or 0 if this worker knows of none.", []string{"cache"}, nil)
)

// Describe implements prometheus.Collector.
func (r *Refresher) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(r, descs) }

// Collect implements prometheus.Collector.
func (r *Refresher) Collect(metrics chan<- prometheus.Metric) {
	for _, s := range r.schedulers {
		status, n := s.getSnapshot()
		metrics <- prometheus.MustNewConstMetric(runsDesc, prometheus.CounterValue, float64(n.successes), status.Cache, resultSucceeded)
		metrics <- prometheus.MustNewConstMetric(runsDesc, prometheus.CounterValue, float64(n.failures), status.Cache, resultFailed)
		metrics <- prometheus.MustNewConstMetric(overrunsDesc, prometheus.CounterValue, float64(n.overruns), status.Cache)
		metrics <- prometheus.MustNewConstMetric(keysDesc, prometheus.CounterValue, float64(n.keys), status.Cache)
		metrics <- prometheus.MustNewConstMetric(successDesc, prometheus.GaugeValue, float64(max(status.LastSuccess.Unix(), 0)), status.Cache)
	}
}
