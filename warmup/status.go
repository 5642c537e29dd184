package warmup

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// The states of a warm-up.
const (
	stateWaiting  = "waiting" // for a sweep to end
	stateLoading  = "loading"
	stateRetrying = "retrying"
	stateDone     = "done"
)

// Status describes the latest warm-up of one cache.
type Status struct {
	Cache string `json:"cache"`
	State string `json:"state"` // waiting, loading, retrying or done
	Progress
	Finished time.Time `json:"finished,omitzero"`
	Problem  string    `json:"problem,omitempty"`
}

// Status returns the last observed status of each cache that has a warm set.
func (w *Warmer) Status() []Status {
	statuses := make([]Status, len(w.caches))
	for i, t := range w.caches {
		t.withLock(func() { statuses[i] = t.status })
	}
	return statuses
}

var (
	loadedDesc   = prometheus.NewDesc("freshet_warmup_keys_total", "Keys that warm-ups have loaded.", []string{"cache"}, nil)
	failuresDesc = prometheus.NewDesc("freshet_warmup_failures_total", "Attempts at a warm-up that failed.", []string{"cache"}, nil)
	runningDesc  = prometheus.NewDesc("freshet_warmup_running", "1 while this worker is warming the cache.", []string{"cache"}, nil)
)

// Describe implements prometheus.Collector.
func (w *Warmer) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(w, descs) }

// Collect implements prometheus.Collector.
func (w *Warmer) Collect(metrics chan<- prometheus.Metric) {
	for _, t := range w.caches {
		var loaded, failures, running float64
		t.withLock(func() {
			loaded, failures = float64(t.loaded), float64(t.failures)
			if t.running {
				running = 1
			}
		})
		metrics <- prometheus.MustNewConstMetric(loadedDesc, prometheus.CounterValue, loaded, t.name)
		metrics <- prometheus.MustNewConstMetric(failuresDesc, prometheus.CounterValue, failures, t.name)
		metrics <- prometheus.MustNewConstMetric(runningDesc, prometheus.GaugeValue, running, t.name)
	}
}
