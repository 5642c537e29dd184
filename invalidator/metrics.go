package invalidator

import "github.com/prometheus/client_golang/prometheus"

var (
	changesDesc   = newMetricDesc("changes_total", "Changes applied.")
	restartsDesc  = newMetricDesc("replays_total", "Times that a source started over from the checkpoint after a fault of Redis.")
	stalledDesc   = newMetricDesc("stalled_sources", "Sources that a fault of Redis keeps from being applied.")
	lagDesc       = newMetricDesc("lag_seconds", "Upper bound on the age of a commit that is not yet applied.", "stream")
	evictionsDesc = newMetricDesc("evictions_total", "Keys evicted by name, whether or not they were cached.", "cache")
	refreshesDesc = newMetricDesc("refreshes_total", "Keys reloaded after a change.", "cache")
	failuresDesc  = newMetricDesc("refresh_failures_total", "Batches of keys evicted because reloading them failed.", "cache")
	sweptDesc     = newMetricDesc("swept_keys_total", "Keys evicted by sweeps.", "cache")
	brokenDesc    = newMetricDesc("cache_broken", "1 while a cache does not fit the schema.", "cache")
	sweepsDesc    = newMetricDesc("sweeps_total", "Sweeps begun.", "cache", "reason")

	finalEvictionsDesc = newMetricDesc("final_pass_evictions_total", "Keys evicted by the final pass, whether or not they were cached.", "cache")
	finalSkippedDesc   = newMetricDesc("final_pass_skipped_total", "Keys and key patterns that got no final pass.", "cache")
)

func newMetricDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("freshet_"+name, help, labels, nil)
}

// Describe implements [prometheus.Collector].
func (inv *Invalidator) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		changesDesc, restartsDesc, stalledDesc, lagDesc, evictionsDesc, refreshesDesc, failuresDesc, sweptDesc, brokenDesc, sweepsDesc,
		finalEvictionsDesc, finalSkippedDesc,
	} {
		out <- desc
	}
}

// Collect implements [prometheus.Collector].
func (inv *Invalidator) Collect(out chan<- prometheus.Metric) {
	counter := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	status := inv.Status()
	counter(changesDesc, status.Changes)
	counter(restartsDesc, status.Restarts)
	gauge(stalledDesc, float64(len(status.Problems)))
	for _, stream := range status.Streams {
		gauge(lagDesc, stream.Lag, stream.Name)
	}
	for _, c := range status.Caches {
		counter(evictionsDesc, c.Evictions, c.Name)
		counter(refreshesDesc, c.Refreshes, c.Name)
		counter(failuresDesc, c.RefreshFailures, c.Name)
		counter(sweptDesc, c.Swept, c.Name)
		counter(finalEvictionsDesc, c.FinalEvictions, c.Name)
		counter(finalSkippedDesc, c.FinalSkipped, c.Name)
		gauge(brokenDesc, float64(min(len(c.Broken), 1)), c.Name)
	}
	inv.stats.mu.Lock()
	defer inv.stats.mu.Unlock()
	for kind, count := range inv.stats.sweepCounts {
		counter(sweepsDesc, count.total, kind.cache, string(kind.reason))
	}
}
